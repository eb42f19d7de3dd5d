// Prints the modelled times of docs/algorithms.md: Tutti's real plans, replayed, against the lower bound and against
// the textbook costs of three classic algorithms. Usage: bench/model [RANKS...]
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "bench/replay.h"

using namespace tutti::plan;

int main(int argc, char** argv) {
  constexpr size_t kChunk = 64 << 10;
  std::vector<int> sizes{6, 64, 100, 1000, 4096};
  if (argc > 1) sizes.clear();
  for (int i = 1; i < argc; ++i) sizes.push_back(std::clamp(std::atoi(argv[i]), 2, 1 << 16));
  const LinkCost link = Costs().verbs;
  std::puts(
      "| Ranks | Bytes | Chosen | Modelled µs | ÷ bound | Recursive doubling | Rabenseifner | Ring "
      "|\n|---|---|---|---|---|---|---|---|");
  for (const int p : sizes) {
    std::vector<int> hosts(p);
    std::iota(hosts.begin(), hosts.end(), 0);
    const Cluster cluster(hosts, link, link, {kChunk});
    for (const auto& [bytes, label] :
         {std::pair(8, "8 B"), {64 << 10, "64 KiB"}, {1 << 20, "1 MiB"}, {16 << 20, "16 MiB"}, {64 << 20, "64 MiB"}}) {
      const Call call{.count = bytes / sizeof(float), .kind = Collective::allreduce, .dtype = TUTTI_FLOAT32};
      const Choice choice = choose(call, cluster, {});
      const double time = replay(choice, call, cluster), n = bytes, share = 1 - 1.0 / p;
      // A rank can send latency / overhead messages while the first is on its way, which bounds how fast news spreads.
      const double bound = std::max(ceil_log(p, static_cast<int>(link.latency / link.overhead) + 1) * link.latency,
                                    2 * n * share * link.per_byte);
      // The classics first fold the ranks beyond a power of two into others.
      const int whole = static_cast<int>(std::bit_floor(static_cast<unsigned>(p))), q = ceil_log(whole);
      const double fold = whole == p ? 0 : link(2, 2, 2 * n, n), kept = n * (1 - 1.0 / whole);
      std::printf("| %d | %s | %s | %.1f | %.2f | %.2f | %.2f | %.2f |\n", p, label, choice.algorithm->name, time * 1e6,
                  time / bound, (fold + link(q, q, q * n, q * n)) / bound,
                  (fold + link(2 * q, 2 * q, 2 * kept, kept)) / bound,
                  link(2 * (p - 1), 2 * (p - 1), 2 * n * share, n * share) / bound);
      std::fflush(stdout);
    }
  }
}
