// Prints the modelled times of docs/algorithms.md, by replaying Tutti's real plans.
//
//   bench/model [RANKS...]                              allreduce, against the bound and three classic algorithms
//   bench/model --hosts MBIT BYTES RANKS_OF_A_HOST...   every call on TCP at that rate, against the wire's time
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "bench/replay.h"

using namespace tutti::plan;

namespace {

constexpr size_t kChunk = 64 << 10;

void print_every_call(double megabits, size_t bytes, const std::vector<int>& hosts) {
  using enum Collective;
  std::vector<int> labels;
  for (int host = 0; const int ranks : hosts) labels.insert(labels.end(), ranks, host++);
  Cluster cluster(labels, Costs().shm, Costs().tcp, {kChunk, 8 * kChunk});
  cluster.timed = cluster.remote;
  cluster.timed->per_byte = 8e-6 / megabits;
  std::puts("| Call | Chosen | Lanes | Block | Modelled ms | ÷ the wire's |\n|---|---|---|---|---|---|");
  for (const Collective kind :
       {allreduce, broadcast, reduce, scan, allgather, reduce_scatter, alltoall, gather, scatter}) {
    Call call{.kind = kind, .dtype = TUTTI_FLOAT32, .in_place = kind == broadcast};
    call.count = std::max<size_t>(1, bytes / sizeof(float) / (call.segmented() ? labels.size() : 1));
    const Choice choice = choose(call, cluster, {});
    const double time = replay(choice, call, cluster);
    std::printf("| %s | `%s` | %d | %zu KiB | %.2f | %.2f |\n", name(kind), choice.algorithm->name,
                choice.estimate.cut.lanes, choice.chunk * choice.estimate.cut.slices >> 10, time * 1e3,
                time / (least_bytes(call, cluster) * cluster.timed->per_byte));
  }
}

void print_allreduce(const std::vector<int>& sizes) {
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

}  // namespace

int main(int argc, char** argv) {
  const bool hosts = argc > 1 && argv[1] == std::string_view("--hosts");
  std::vector<int> numbers;
  for (int i = hosts ? 4 : 1; i < argc; ++i) numbers.push_back(std::clamp(std::atoi(argv[i]), hosts ? 1 : 2, 1 << 16));
  if (!hosts) return print_allreduce(argc > 1 ? numbers : std::vector{6, 64, 100, 1000, 4096}), 0;
  if (numbers.size() < 2 || !(std::atof(argv[2]) > 0))
    return std::fputs("usage: bench/model --hosts MBIT BYTES RANKS_OF_A_HOST RANKS_OF_A_HOST...\n", stderr), 2;
  print_every_call(std::atof(argv[2]), std::strtoull(argv[3], nullptr, 10), numbers);
}
