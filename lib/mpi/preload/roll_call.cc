// Each rank greets rank 0 by a synchronous send. Once that is received, it knows that a verdict will come, and promises
// to wait for it. Rank 0 says yes if it has every promise. So nothing is sent to a rank without the preload, unless it
// is rank 0, and a rank that gives up has promised nothing.
#include "lib/mpi/preload/roll_call.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/options.h"

namespace tutti::preload {
namespace {

constexpr int kGreeting = 32749, kPromise = 32750, kVerdict = 32751;
constexpr Seconds kLeastPatience{2};  // ranks do not leave MPI_Init at once

class Deadline {
 public:
  // False if the request is still pending when nothing has completed for too long.
  bool await(Handle& request) {
    for (int done = 0;; std::this_thread::yield()) {
      host.Test(&request, &done, host.no_status());
      const auto now = std::chrono::steady_clock::now();
      passed_ = passed_ || (!done && now - last_ > std::max(options.patience, kLeastPatience));
      if (done) last_ = now;
      if (done || passed_) return done;
    }
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  bool passed_ = false;
};

void name_missing(const std::vector<int>& ranks) {
  constexpr size_t kMostNamed = 8;
  std::string names;
  for (size_t index = 0; index < std::min(ranks.size(), kMostNamed); ++index)
    names += (index ? ", rank " : "rank ") + std::to_string(ranks[index]);
  if (ranks.size() > kMostNamed) names += " and " + std::to_string(ranks.size() - kMostNamed) + " more";
  warn("leaving this job to MPI: " + names + " did not answer after MPI_Init; every rank needs the preload");
}

bool answer_rank_0() {
  Handle greeting = 0;
  host.Issend(nullptr, 0, host.byte, 0, kGreeting, host.world, &greeting);
  if (!Deadline().await(greeting)) {
    host.Request_free(&greeting);
    name_missing({0});
    return false;
  }
  char verdict = 0;
  host.Send(nullptr, 0, host.byte, 0, kPromise, host.world);
  host.Recv(&verdict, 1, host.byte, 0, kVerdict, host.world, host.no_status());
  return verdict;
}

// Gives the ranks among these whose message came.
std::vector<int> hear(const std::vector<int>& ranks, int tag) {
  std::vector<Handle> requests(ranks.size());
  for (size_t index = 0; index < ranks.size(); ++index)
    host.Irecv(nullptr, 0, host.byte, ranks[index], tag, host.world, &requests[index]);
  std::vector<int> heard;
  Deadline deadline;
  for (size_t index = 0; index < ranks.size(); ++index) {
    std::array<Word, 4> status{};
    int cancelled = 0;
    if (!deadline.await(requests[index])) {
      host.Cancel(&requests[index]);
      host.Wait(&requests[index], status.data());
      host.Test_cancelled(status.data(), &cancelled);
    }
    if (!cancelled) heard.push_back(ranks[index]);
  }
  return heard;
}

bool call_the_roll() {
  std::vector<int> others, missing;
  for (int rank = 1; rank < host.size; ++rank) others.push_back(rank);
  const std::vector<int> greeted = hear(others, kGreeting), promised = hear(greeted, kPromise);
  std::ranges::set_difference(others, promised, std::back_inserter(missing));
  const char verdict = missing.empty();
  if (!verdict) name_missing(missing);
  for (const int rank : greeted) host.Send(&verdict, 1, host.byte, rank, kVerdict, host.world);
  return verdict;
}

}  // namespace

bool all_ranks_answer() { return host.rank == 0 ? call_the_roll() : answer_rank_0(); }

}  // namespace tutti::preload
