// Which transports may reach each rank of the job, and which one does. Transports are opened on first use.
#pragma once

#include <map>

#include "lib/bootstrap/job.h"
#include "lib/engine/connect/manager.h"

namespace tutti::core {

class JobRoutes final : public Routes, public TransportOptions {
 public:
  // A transport that was asked for by name has no fallback.
  JobRoutes(const Job& job, bool falls_back, Mesh& mesh, Peers& peers, Counters& counters);
  // Once the peers exist.
  void listen();

  const LinkTraits& traits(int rank) const override { return choices(rank).front()->traits; }
  void dial(int rank) override;

  unsigned count(int rank) const override { return choices(rank).size(); }
  Transport& transport(int rank, unsigned option) override;
  void dial(int rank, unsigned option) override;
  void use(int rank, unsigned option) override { in_use_[rank] = option; }
  // Needs no lock.
  const char* name(int rank) const override;

  // Whether any link may be over a network.
  bool networked() const { return transports_.size() > transports_.count(near_[0]); }
  bool nearby(int rank) const { return job_.hosts[rank] == job_.hosts[job_.roster.rank]; }
  // After their links.
  void close() { transports_.clear(); }

 private:
  using Choices = std::vector<const TransportRow*>;  // best first

  const Choices& choices(int rank) const { return nearby(rank) ? near_ : far_; }

  const Job& job_;
  Mesh& mesh_;
  Peers& peers_;
  Counters& counters_;
  Choices near_{&all_transports().front()}, far_;
  std::vector<std::atomic<uint8_t>> in_use_;  // by rank
  std::map<const TransportRow*, std::unique_ptr<Transport>> transports_;
};

}  // namespace tutti::core
