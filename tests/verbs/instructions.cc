// Warm 8-byte allreduces between two ranks on the strict device, for instructions.sh to count. One thread drives both,
// and rank 1 goes first, so that rank 0's blocking call sends once and finds its peer's message at the first poll.
#include <iostream>

#include "tests/verbs/strict_job.h"

int main(int count, char** arguments) try {
  const int calls = count > 1 ? std::stoi(arguments[1]) : 1000;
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
} catch (const std::exception& error) {
  std::cerr << "instructions: " << error.what() << "\n";
  return 1;
}
