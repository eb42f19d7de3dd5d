// Times allreduce under two lists of settings, whose calls take turns in the same processes. Under any launcher:
//
//   two_settings SETTINGS BASELINE [LEAST_RATIO]        such as: two_settings '' TUTTI_COMPRESS=0 0.98
//
// A ratio is the median of the baseline's times over the others. The status is 1 if one is below LEAST_RATIO.
#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <bit>
#include <random>
#include <stdexcept>

#include "bench/forked.h"
#include "bench/median.h"

namespace {

using tutti::bench::median;

constexpr int kPairs = 31;
constexpr size_t kBatchBytes = 8 << 20;

struct Data {
  const char* name;
  tutti_dtype type;
  tutti_op op;
  std::vector<uint32_t> words;
};

void require(tutti_status status) {
  if (status != TUTTI_OK) throw std::runtime_error(tutti_last_error());
}

uint64_t saved_by(tutti_comm* comm) {
  uint64_t bytes = 0;
  return require(tutti_counter(comm, "tcp_bytes_saved", &bytes)), bytes;
}

// The slowest rank's mean, in microseconds.
double batch(tutti_comm* comm, const Data& data, std::vector<uint32_t>& out, size_t bytes) {
  const size_t count = bytes / sizeof(uint32_t), calls = std::min<size_t>(kBatchBytes / bytes, 32);
  require(tutti_barrier(comm));
  const auto start = std::chrono::steady_clock::now();
  for (size_t call = 0; call < calls; ++call)
    require(tutti_allreduce(comm, &data.words[call * count], out.data(), count, data.type, data.op));
  double seconds = bench::seconds_since(start);
  require(tutti_allreduce(comm, &seconds, &seconds, 1, TUTTI_FLOAT64, TUTTI_MAX));
  return seconds / static_cast<double>(calls) * 1e6;
}

bool race(const std::array<tutti_comm*, 2>& comms, double least) {
  const int rank = tutti_rank(comms[0]);
  bench::bind_to_core(rank);
  std::mt19937 dice(rank);
  std::normal_distribution<float> normal(0, 0.01F);
  std::array<std::vector<uint32_t>, 2> outs;
  outs.fill(std::vector<uint32_t>(kBatchBytes / sizeof(uint32_t)));
  std::array kinds{Data{"random bytes", TUTTI_UINT32, TUTTI_BXOR, outs[0]},
                   Data{"gradients", TUTTI_FLOAT32, TUTTI_SUM, outs[0]}};
  std::ranges::generate(kinds[0].words, dice);
  std::ranges::generate(kinds[1].words, [&] { return std::bit_cast<uint32_t>(normal(dice)); });

  if (rank == 0) std::puts("| Data | Bytes | us | Baseline, us | Ratio | Bytes saved |\n|---|---|---|---|---|---|");
  bool met = true;
  for (const Data& data : kinds) {
    for (const size_t bytes : {size_t{256}, size_t{64} << 10, kBatchBytes}) {
      std::array<std::vector<double>, 2> times;
      std::vector<double> ratios;
      const uint64_t before = saved_by(comms[0]);
      for (int pair = 0; pair < kPairs; ++pair) {
        for (const int side : {pair % 2, 1 - pair % 2})
          times.at(side).push_back(batch(comms.at(side), data, outs.at(side), bytes));
        ratios.push_back(times[1].back() / times[0].back());
      }
      if (outs[0] != outs[1]) throw std::runtime_error("the two results differ");
      met &= median(ratios) >= least;
      if (rank == 0)
        std::printf("| %s | %zu | %.1f | %.1f | %.3f | %zu |\n", data.name, bytes, median(times[0]), median(times[1]),
                    median(ratios), static_cast<size_t>(saved_by(comms[0]) - before));
    }
  }
  return met;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4) return std::fprintf(stderr, "usage: two_settings SETTINGS BASELINE [LEAST_RATIO]\n"), 2;
  std::array<tutti_comm*, 2> comms{};
  for (const int side : {0, 1}) {
    tutti_options options = TUTTI_OPTIONS_INIT;
    options.settings = argv[1 + side];
    require(tutti_init(&options, &comms.at(side)));
  }
  const bool met = race(comms, argc == 4 ? std::stod(argv[3]) : 0);
  for (tutti_comm* comm : comms) require(tutti_destroy(comm));
  return met ? 0 : 1;
} catch (const std::exception& error) {
  return std::fprintf(stderr, "two_settings: %s\n", error.what()), 2;
}
