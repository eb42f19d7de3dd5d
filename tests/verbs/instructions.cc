// Calls on the strict device, for instructions.sh to count.
//
//   instructions CALLS          warm 8-byte allreduces between two ranks
//   instructions CALLS LINKS    polls of a rank that has so many idle links
#include <iostream>

#include "tests/verbs/strict_job.h"

namespace {

// One thread drives both, and rank 1 goes first, so that rank 0's blocking call sends once and finds its peer's message
// at the first poll.
void allreduces(int calls) {
  support::StrictJob job(strict::kProfiles[0], {});
  job.connect_all();
  job.fabric.set_prompt(true);
  const std::array<float, 2> first{1, 2}, second{10, 20};
  for (int call = 0; call < calls; ++call) {
    std::array<std::array<float, 2>, 2> sums{};
    tutti_request* request = nullptr;
    tutti_iallreduce(job.comm(1), second.data(), sums[1].data(), 2, TUTTI_FLOAT32, TUTTI_SUM, &request);
    tutti_allreduce(job.comm(0), first.data(), sums[0].data(), 2, TUTTI_FLOAT32, TUTTI_SUM);
    tutti_request_free(request);
    if (sums[0] != std::array<float, 2>{11, 22} || sums[1] != sums[0]) throw std::runtime_error("a sum is wrong");
  }
}

void idle_polls(int calls, int links) {
  support::StrictJob job(strict::kProfiles[0], {links + 1});
  job.fabric.set_prompt(true);
  job.in_threads([&](tutti_comm* comm, int rank) {
    if (rank != 0) tutti_send(comm, nullptr, 0, TUTTI_INT8, 0, 0);
    for (int peer = 1; rank == 0 && peer <= links; ++peer) tutti_recv(comm, nullptr, 0, TUTTI_INT8, peer, 0);
  });
  tutti_comm* hub = job.comm(0);
  if (support::counter(hub, "links") != static_cast<uint64_t>(links)) throw std::runtime_error("a link is missing");
  for (int call = 0, sender = 0; call < calls; ++call) tutti_probe(hub, 0, &sender);
}

}  // namespace

int main(int count, char** arguments) try {
  const int calls = count > 1 ? std::stoi(arguments[1]) : 1000;
  count > 2 ? idle_polls(calls, std::stoi(arguments[2])) : allreduces(calls);
} catch (const std::exception& error) {
  std::cerr << "instructions: " << error.what() << "\n";
  return 1;
}
