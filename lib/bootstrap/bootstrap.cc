#include "lib/bootstrap/bootstrap.h"

#include <unistd.h>

#include "lib/bootstrap/invitation.h"
#include "lib/bootstrap/launcher.h"
#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

class Callback : public Bootstrap {
 public:
  Callback(int rank, int size, const tutti_options& options)
      : Bootstrap(rank, size), gather_(options.allgather), context_(options.allgather_context) {}

  std::string allgather(std::string_view mine) override {
    if (size() == 1) return std::string(mine);
    std::string all(mine.size() * size(), 0);
    if (const int result = gather_(mine.data(), all.data(), mine.size(), context_))
      fail(TUTTI_ERR_PEER, "the allgather callback returned ", result);
    return all;
  }

 private:
  decltype(tutti_options::allgather) gather_;
  void* context_;
};

// The launcher's own port is taken, and its neighbours may be other jobs'. So a job has a few ports of its own, above
// those that Linux hands out.
void meet_at(RendezvousConfig& config, const Launch::Root& root, const std::string& job) {
  constexpr int kFirstPort = 61000, kChoices = 8, kBlocks = 563;
  config.host = parse_host(root.source, root.host);
  for (int choice = 0; choice < kChoices; ++choice)
    config.ports.push_back(kFirstPort + root.number % kBlocks * kChoices + choice);
  config.key = digest(text(job, "\n", root.number, "\n", config.settings.secret));
  config.advice = text("check that it has started, and ", root.source, ", or set TUTTI_RENDEZVOUS");
}

// An address from the user comes first. On one host the launcher is left alone, as it may serve only one program.
void choose_place(RendezvousConfig& config, const Launch& launch) {
  const Settings& settings = config.settings;
  const bool whole_job = launch.rank == config.rank && launch.size == config.size;
  config.key = digest(text(launch.job, "\n", settings.secret));
  config.advice = "check that it has started, and TUTTI_RENDEZVOUS";
  if (!settings.rendezvous.empty()) {
    const Endpoint place = parse_endpoint("TUTTI_RENDEZVOUS", settings.rendezvous);
    config.host = place.host;
    config.ports = {place.port};
  } else if (launch.master) {
    meet_at(config, *launch.master, launch.job);
  } else if (whole_job && launch.store && launch.hosts != Launch::Hosts::one) {
    invite(config, launch.store(config.deadline));
  } else if (launch.hosts != Launch::Hosts::several) {
    static std::atomic<int> inits{0};
    config.addresses.emplace_back(text("tutti-", geteuid(), "-", short_digest(launch.local_job), "-", inits++));
  } else if (whole_job && launch.first_node) {
    meet_at(config, *launch.first_node, launch.job);
  } else {
    fail(TUTTI_ERR_SETTING, "the job spans hosts; set TUTTI_RENDEZVOUS to host:port of rank 0, or use tutti_init_mpi");
  }
}

}  // namespace

std::unique_ptr<Bootstrap> make_bootstrap(const tutti_options& options, const Settings& settings, const Hooks& hooks) {
  InitDeadline deadline{hooks, settings.timeout, settings.stall_warning, {settings.log}};
  const bool placed = options.size || (settings.size && (settings.rank || settings.size == 1));
  const Launch launch = options.size && options.allgather ? Launch{} : read_launch(placed, deadline);
  const auto given_rank = options.size ? options.rank : settings.rank ? settings.rank : launch.rank;
  const auto given_size = options.size ? options.size : settings.size ? settings.size : launch.size;
  const int rank = given_rank.value_or(0), size = given_size.value_or(1);
  if (options.allgather && size == -1)
    fail(TUTTI_ERR_ARGUMENT, "the size is -1; tutti_init_mpi needs MPI to be running, and an intracommunicator");
  if (size > 1 && !given_rank) fail(TUTTI_ERR_SETTING, "TUTTI_SIZE is ", size, ", but TUTTI_RANK is not set");
  if (size < 1 || size > kMostRanks || rank < 0 || rank >= size)
    fail(options.size ? TUTTI_ERR_ARGUMENT : TUTTI_ERR_SETTING, "there is no rank ", rank, " in a job of size ", size,
         options.size ? "" : "; check TUTTI_RANK and TUTTI_SIZE");
  if (options.allgather || size == 1) return std::make_unique<Callback>(rank, size, options);

  deadline.log.rank = rank;
  RendezvousConfig config{rank, size, deadline, settings};
  choose_place(config, launch);
  return meet(std::move(config));
}

}  // namespace tutti::core
