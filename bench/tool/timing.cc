#include "bench/tool/timing.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

namespace tutti::bench {
namespace {

// Also the warm-up.
int count_iterations(Communicator& comm, const Options& options, const std::function<void()>& round) {
  constexpr double kBudget = 0.2;
  round();
  if (options.iterations) return options.iterations;
  for (int rounds = 1;; rounds *= 4) {
    const double start = now();
    for (int done = 0; done < rounds; ++done) round();
    std::array taken{now() - start};
    comm.allreduce(taken, TUTTI_MAX);
    if (taken[0] > kBudget / 20) return static_cast<int>(std::clamp(kBudget * rounds / taken[0], 5.0, 1e5));
  }
}

}  // namespace

Timing time_calls(Communicator& comm, const Options& options, const std::function<void()>& call,
                  const std::function<void()>& before) {
  const auto round = [&] {
    if (before) before();
    comm.barrier();
    const double start = now();
    call();
    return now() - start;
  };
  const int iterations = count_iterations(comm, options, round);
  std::vector<double> times(iterations);
  if (options.back_to_back) {
    comm.barrier();
    const double start = now();
    for (int done = 0; done < iterations; ++done) call();
    times = {(now() - start) / iterations};
  } else {
    std::ranges::generate(times, round);
  }
  const std::array mean{std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size())};
  std::vector<double> means(comm.size());
  comm.allgather(mean, means);
  comm.allreduce(times, TUTTI_MAX);
  std::ranges::sort(times);
  return {std::accumulate(means.begin(), means.end(), 0.0) / comm.size(), std::ranges::min(means),
          std::ranges::max(means), times[times.size() / 2], times[times.size() * 99 / 100]};
}

double overlap(Communicator& comm, const Options& options, Workload& workload) {
  const double alone = time_calls(comm, options, [&] { workload.start().wait(); }).average;
  // Real work, and not a wait on the clock, so that time taken by a progress thread on the same core counts.
  const auto compute = [](long steps) {
    for (long step = 0; step < steps; ++step) asm volatile("");
  };
  constexpr long kSample = 1 << 22;
  const double start = now();
  compute(kSample);
  const auto steps = static_cast<long>(kSample * alone / (now() - start));
  const double computing = time_calls(comm, options, [&] { compute(steps); }).average;
  const auto together = [&] {
    Request request = workload.start();
    compute(steps);
    request.wait();
  };
  return std::clamp(1 - (time_calls(comm, options, together).average - computing) / alone, 0.0, 1.0);
}

double ping_pong(Communicator& comm, int peer, std::byte* data, size_t bytes, int rounds) {
  double start = 0;
  for (int round = -1 - rounds / 10; round < rounds; ++round) {
    if (round == 0) start = now();
    if (comm.rank() < peer) comm.send(std::span(data, bytes), peer);
    comm.recv(std::span(data, bytes), peer);
    if (comm.rank() > peer) comm.send(std::span(data, bytes), peer);
  }
  return (now() - start) / rounds / 2;
}

double stream(Communicator& comm, int peer, std::byte* data, size_t bytes, int rounds) {
  ping_pong(comm, peer, data, bytes, 1);
  const double start = now();
  for (int round = 0; round < rounds; ++round)
    comm.rank() < peer ? comm.send(std::span(data, bytes), peer) : comm.recv(std::span(data, bytes), peer);
  comm.rank() < peer ? comm.recv(std::span(data, 0), peer) : comm.send(std::span(data, 0), peer);
  return (now() - start) / rounds;
}

std::string transports(const Communicator& comm) {
  std::set<std::string> all;
  for (int peer = 0; peer < comm.size(); ++peer)
    if (peer != comm.rank() || comm.size() == 1) all.insert(tutti_transport(comm.get(), peer));
  std::string list;
  for (const std::string& name : all) list += (list.empty() ? "" : "+") + name;
  return list;
}

}  // namespace tutti::bench
