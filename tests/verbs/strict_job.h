// The real library on the strict device, with each rank on a host of its own. Once its links are up, one thread can
// drive every rank, which makes a run repeatable.
#pragma once

#include <array>
#include <deque>
#include <stdexcept>
#include <thread>

#include "tests/support/trial.h"
#include "tests/support/world.h"
#include "tests/verbs/strict/fabric.h"

namespace support {

struct JobSpec {
  int ranks = 2, cards = 1;
  std::optional<uint64_t> locked_limit;
  std::string settings;
  bool automatic = false;               // so that links may fall back to TCP
  std::vector<strict::HostSpec> hosts;  // in place of the usual ones
};

class StrictJob {
  // Pins on ordinary buffers follow malloc's addresses, which a seed does not fix.
  static constexpr const char* kUsualSettings = "TUTTI_TRANSPORT=verbs;TUTTI_LOG=error;TUTTI_VERBS_PIN_BUFFERS=0;";

 public:
  StrictJob(const strict::Profile& profile, const JobSpec& spec)
      : fabric(profile, 0, hosts(spec)),
        world(std::make_unique<World>(spec.ranks, kUsualSettings + spec.settings,
                                      [&](int rank, auto&, std::string& settings) {
                                        strict::Fabric::enter(rank);
                                        if (spec.automatic)
                                          settings += ";TUTTI_TRANSPORT=auto;TUTTI_HOST_ID=host" + std::to_string(rank);
                                      })) {}

  tutti_comm* comm(int rank) const {
    strict::Fabric::enter(rank);
    return world->comm(rank);
  }

  // With a thread for each rank, which sleep and wake as a real job's do.
  void in_threads(const std::function<void(tutti_comm*, int)>& body) const {
    world->run([&](tutti_comm* /*comm*/, int rank) { body(comm(rank), rank); });
  }

  void connect_all() {
    fabric.set_prompt(true);
    in_threads([&](tutti_comm* comm, int rank) {
      std::deque<tutti_request*> requests;
      for (int peer = 0; peer < world->size(); ++peer) {
        if (peer == rank) continue;
        tutti_irecv(comm, nullptr, 0, TUTTI_INT8, peer, 0, &requests.emplace_back());
        tutti_isend(comm, nullptr, 0, TUTTI_INT8, peer, 0, &requests.emplace_back());
      }
      for (tutti_request* request : requests) {
        if (tutti_wait(request) != TUTTI_OK) throw std::runtime_error(tutti_last_error());
        tutti_request_free(request);
      }
    });
    // What the threads happened to leave unpolled would make one run differ from the next.
    for (int rank = 0, sender = 0; rank < world->size(); ++rank) tutti_probe(comm(rank), 0, &sender);
    fabric.set_prompt(false);
  }

  // Makes the calls on every rank, overlapping, with the ranks taking turns at random. Returns what went wrong first on
  // each rank where anything did.
  std::map<int, std::string> run(const std::vector<Case>& calls, uint64_t seed) const {
    struct Rank {
      int number;
      std::deque<Trial> trials;
      size_t ended = 0;
    };
    std::deque<Rank> ranks;
    std::vector<Rank*> active(world->size());
    for (int rank = 0; rank < world->size(); ++rank) active[rank] = &ranks.emplace_back(Rank{rank});
    std::map<int, std::string> errors;
    uint64_t idle = 0;
    for (std::mt19937_64 random(seed); !active.empty();) {
      std::swap(active[random() % active.size()], active.back());
      Rank& rank = *active.back();
      tutti_comm* communicator = comm(rank.number);
      const size_t started = rank.trials.size();
      if (started < calls.size() && (started == rank.ended || random() % 2)) {
        rank.trials.emplace_back(communicator, calls[started])
            .start(random() % 2 ? Form::nonblocking : Form::persistent);
        continue;
      }
      const Trial& trial = rank.trials[rank.ended];
      int done = 0;
      tutti_status status = TUTTI_OK;
      for (auto turns = 1 << random() % 4; turns != 0 && !done && status == TUTTI_OK; --turns)
        status = tutti_test(trial.request(), &done);
      if (!done && status == TUTTI_OK) {
        if (++idle % 64 == 0) std::this_thread::yield();  // to the control threads, which make and heal links
        continue;
      }
      if (const std::string error = status == TUTTI_OK ? trial.verify() : tutti_last_error(); !error.empty())
        errors.emplace(rank.number, error);
      if (++rank.ended == calls.size()) active.pop_back();
    }
    return errors;
  }

  strict::Fabric fabric;
  std::unique_ptr<World> world;

 private:
  static std::vector<strict::HostSpec> hosts(const JobSpec& spec) {
    if (!spec.hosts.empty()) return spec.hosts;
    std::vector<strict::HostSpec> all(spec.ranks);
    for (int rank = 0; rank < spec.ranks; ++rank) {
      all[rank] = strict::roce_host(rank, spec.cards);
      all[rank].locked_limit = spec.locked_limit;
    }
    return all;
  }
};

}  // namespace support
