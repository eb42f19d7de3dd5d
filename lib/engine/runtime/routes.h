// Which transport reaches each rank of the job. Transports are opened on first use.
#pragma once

#include <map>

#include "lib/bootstrap/job.h"
#include "lib/control/mesh.h"
#include "lib/engine/peers/peers.h"

namespace tutti::core {

class JobRoutes final : public Routes {
 public:
  JobRoutes(const Job& job, const VerbsSettings& verbs, Mesh& mesh, Counters& counters, Log log)
      : job_(job), verbs_(verbs), mesh_(mesh), counters_(counters), log_(log) {}

  const LinkTraits& traits(int rank) const override;
  Transport& transport(int rank) override;
  void dial(int rank) override { mesh_.request_link(rank, choice(rank) == TransportChoice::tcp); }

  const char* name(int rank) const { return rank == job_.roster.rank ? "self" : traits(rank).name; }
  // After their links.
  void close() { transports_.clear(); }

 private:
  TransportChoice choice(int rank) const {
    return job_.hosts[rank] == job_.hosts[job_.roster.rank] ? TransportChoice::shm : job_.between_hosts;
  }

  const Job& job_;
  const VerbsSettings& verbs_;
  Mesh& mesh_;
  Counters& counters_;
  const Log log_;
  std::map<TransportChoice, std::unique_ptr<Transport>> transports_;
};

}  // namespace tutti::core
