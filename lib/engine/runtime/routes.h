// Which transports may reach each rank of the job, and which one does. Transports are opened on first use.
#pragma once

#include <map>

#include "lib/bootstrap/job.h"
#include "lib/engine/fault/linker.h"

namespace tutti::core {

class JobRoutes final : public Routes, public Options {
 public:
  JobRoutes(const Job& job, const Settings& settings, Mesh& mesh, Peers& peers, Counters& counters, Log log);
  // Once the peers exist.
  void listen();

  const LinkTraits& traits(int rank) const override;
  void dial(int rank) override;

  unsigned count(int rank) const override { return choices(rank).size(); }
  Transport& transport(int rank, unsigned option) override;
  void dial(int rank, unsigned option) override;
  void use(int rank, unsigned option) override { in_use_[rank] = option; }
  // Needs no lock.
  const char* name(int rank) const override;

  // Whether any link may be over a network.
  bool networked() const { return transports_.size() > transports_.count(TransportChoice::shm); }
  // After their links.
  void close() { transports_.clear(); }

 private:
  bool nearby(int rank) const { return job_.hosts[rank] == job_.hosts[job_.roster.rank]; }
  std::span<const TransportChoice> choices(int rank) const {
    static constexpr std::array kNear{TransportChoice::shm};
    return nearby(rank) ? std::span<const TransportChoice>(kNear) : far_;
  }

  const Job& job_;
  const VerbsSettings& verbs_;
  Mesh& mesh_;
  Peers& peers_;
  Counters& counters_;
  const Log log_;
  std::vector<TransportChoice> far_;
  std::vector<std::atomic<uint8_t>> in_use_;  // by rank
  std::map<TransportChoice, std::unique_ptr<Transport>> transports_;
};

}  // namespace tutti::core
