// Measures each transport between rank 0 and the first rank that it reaches that way.
#include <algorithm>
#include <array>

#include "bench/tool/commands.h"
#include "lib/reduce/kernels.h"
#include "lib/settings/tuning.h"

namespace tutti::bench {
namespace {

template <class Measure>
double best_of_five(bool shown, const char* what, double scale, const char* unit, Measure measure) {
  if (shown) std::printf("  %-10s", what);
  double best = 1e9;
  for (int attempt = 0; attempt < 5; ++attempt) {
    best = std::min(best, measure());
    if (shown) std::printf("."), std::fflush(stdout);
  }
  if (shown) std::printf(" %.3g %s\n", scale > 0 ? best * scale : 1e-9 / best, unit);
  return best;
}

double time_per_reduced_byte() {
  constexpr size_t kCount = 8192, kRounds = 2000;
  std::vector<std::byte> a(kCount * sizeof(float)), b = a;
  const core::Binary sum = core::find_kernels(TUTTI_FLOAT32, TUTTI_SUM).binary;
  const double start = now();
  for (size_t round = 0; round < kRounds; ++round) sum(a.data(), nullptr, a.data(), b.data(), kCount, false);
  return (now() - start) / kRounds / static_cast<double>(a.size());
}

plan::LinkCost measure(Communicator& comm, int peer, const Options& options) {
  constexpr size_t kBytes = 4 << 20;
  const Storage storage(kBytes, options.memory);
  const bool shown = comm.rank() == 0;
  const int rounds = options.iterations ? options.iterations : 2000;
  return {best_of_five(shown, "latency", 1e6, "us", [&] { return ping_pong(comm, peer, storage.data(), 8, rounds); }),
          best_of_five(shown, "overhead", 1e6, "us", [&] { return stream(comm, peer, storage.data(), 8, rounds); }),
          best_of_five(shown, "bandwidth", 0, "GB/s",
                       [&] { return stream(comm, peer, storage.data(), kBytes, 1 + rounds / 100) / kBytes; }),
          best_of_five(shown, "reduction", 0, "GB/s", time_per_reduced_byte)};
}

}  // namespace

void tune(Communicator& comm, const Options& options) {
  if (comm.size() < 2)
    throw std::runtime_error("tune needs two ranks or more; put some on another host to measure the network");
  NewFile file(comm, options.output.empty() ? "tutti.tuning" : options.output);
  plan::Costs costs;
  std::vector<std::string> measured;
  for (const auto& [name, cost] :
       {std::pair<std::string, plan::LinkCost*>("shm", &costs.shm), {"verbs", &costs.verbs}, {"tcp", &costs.tcp}}) {
    std::array peer{1};
    while (peer[0] < comm.size() && tutti_transport(comm.get(), peer[0]) != name) ++peer[0];
    comm.broadcast(peer, 0);
    if (peer[0] == comm.size()) continue;
    if (comm.rank() == 0) std::printf("%s, between rank 0 and rank %d\n", name.c_str(), peer[0]);
    if (comm.rank() == 0 || comm.rank() == peer[0]) *cost = measure(comm, peer[0] - comm.rank(), options);
    measured.push_back(name);
    comm.barrier();
  }
  file.finish(
      "# Tutti's cost model, from tutti-bench tune. Load it on every rank with TUTTI_TUNING.\n"
      "# What is left out keeps its built-in value.\n" +
      core::tuning_text(costs, measured));
}

}  // namespace tutti::bench
