// Times the allreduce of two builds of libtutti.so, for bench/compare. Their batches take turns in the same two
// processes, as in paired.c, whose output this has too.
//
//   two_builds LIBRARY BASELINE
#include <dlfcn.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>

#include "bench/forked.h"

namespace {

constexpr size_t kMostBytes = 32 << 20, kMostFloats = kMostBytes / sizeof(float);
constexpr int kPairs = 6;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OWN(name) reinterpret_cast<decltype(&name)>(dlsym(library_, #name))

class Build {
 public:
  explicit Build(const char* path) : library_(dlopen(path, RTLD_NOW)) {
    if (!library_) throw std::runtime_error(dlerror());
    check(OWN(tutti_init)(nullptr, &comm_));
    check(OWN(tutti_alloc)(2 * kMostBytes, &allocated_));
  }
  Build(const Build&) = delete;
  Build& operator=(const Build&) = delete;
  ~Build() { OWN(tutti_destroy)(comm_); }

  int rank() const { return OWN(tutti_rank)(comm_); }
  void* allocated() const { return allocated_; }

  // The slower rank's mean, in microseconds.
  double batch(void* buffers, size_t count, int calls) const {
    const auto allreduce = OWN(tutti_allreduce);
    const auto barrier = OWN(tutti_barrier);
    float *in = static_cast<float*>(buffers), *out = in + kMostFloats;
    double seconds = 0;
    for (int turn = -1 - calls / 8; turn < calls; ++turn) {
      std::fill_n(in, count, static_cast<float>(turn));
      check(barrier(comm_));
      const auto start = std::chrono::steady_clock::now();
      check(allreduce(comm_, in, out, count, TUTTI_FLOAT32, TUTTI_SUM));
      if (turn >= 0) seconds += bench::seconds_since(start);
      if (out[count - 1] != static_cast<float>(2 * turn)) throw std::runtime_error("a result is wrong");
    }
    check(allreduce(comm_, &seconds, &seconds, 1, TUTTI_FLOAT64, TUTTI_MAX));
    return seconds / calls * 1e6;
  }

 private:
  void check(tutti_status status) const {
    if (status != TUTTI_OK) throw std::runtime_error(OWN(tutti_last_error)());
  }

  void* library_;
  tutti_comm* comm_ = nullptr;
  void* allocated_ = nullptr;
};

void measure(const char* library, const char* baseline) {
  bench::bind_to_core(std::stoi(getenv("TUTTI_RANK")));
  const std::array<Build, 2> builds{Build(library), Build(baseline)};
  const std::unique_ptr<void, void (*)(void*)> ordinary(std::aligned_alloc(4096, 2 * kMostBytes), std::free);
  for (const bool plain : {true, false}) {
    for (size_t bytes = 8; bytes <= kMostBytes; bytes *= 4) {
      const int calls = bytes < 16 << 10 ? 3000 : bytes < 1 << 20 ? 100 : 6;
      for (int pair = 0; pair < kPairs; ++pair) {
        std::array<double, 2> times{};
        for (const int side : {pair % 2, 1 - pair % 2})
          times[side] =
              builds[side].batch(plain ? ordinary.get() : builds[side].allocated(), bytes / sizeof(float), calls);
        if (builds[0].rank() == 0)
          std::printf("%s,%zu,%.4f,%.4f\n", plain ? "plain" : "alloc", bytes, times[0], times[1]);
      }
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return std::fprintf(stderr, "usage: two_builds LIBRARY BASELINE\n"), 2;
  return !bench::run_ranks(2, [&] { measure(argv[1], argv[2]); });
}
