// Times each call of two builds of libtutti.so, for bench/compare. Their batches take turns in the same two
// processes, as in paired.c, whose output this has too.
//
//   two_builds LIBRARY BASELINE
#include <dlfcn.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <stdexcept>

#include "bench/forked.h"

namespace {

constexpr size_t kMostBytes = 16 << 20, kMostFloats = kMostBytes / sizeof(float);
constexpr int kPairs = 6;
enum Call { barrier, allreduce, reduce, reduce_scatter, broadcast, scatter, gather, allgather, alltoall };
constexpr std::array kCalls{"barrier", "allreduce", "reduce",    "reduce_scatter", "broadcast",
                            "scatter", "gather",    "allgather", "alltoall"};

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
  double batch(Call call, void* buffers, size_t count, int calls) const {
    float *in = static_cast<float*>(buffers), *out = call == broadcast ? in : in + kMostFloats;
    const auto run = bind(call, in, out, count), meet = bind(barrier, in, out, 0);
    const int me = rank();
    const float& last = out[(call == reduce_scatter || call == scatter ? count / 2 : count) - 1];
    double seconds = 0;
    for (int turn = -1 - calls / 8; turn < calls; ++turn) {
      std::fill_n(in, count, static_cast<float>(turn + me));
      check(meet());
      const auto start = std::chrono::steady_clock::now();
      check(run());
      if (turn >= 0) seconds += bench::seconds_since(start);
      if (me == 0 && call != barrier && last != static_cast<float>(turn + 1 + (call < broadcast ? turn : 0)))
        throw std::runtime_error("a result is wrong");
    }
    check(OWN(tutti_allreduce)(comm_, &seconds, &seconds, 1, TUTTI_FLOAT64, TUTTI_MAX));
    return seconds / calls * 1e6;
  }

 private:
  // Data goes from rank 1 to rank 0.
  std::function<tutti_status()> bind(Call call, float* in, float* out, size_t count) const {
    constexpr tutti_dtype kFloat = TUTTI_FLOAT32;
    const size_t half = count / 2;
    switch (call) {
      case barrier: return std::bind_front(OWN(tutti_barrier), comm_);
      case allreduce: return std::bind_front(OWN(tutti_allreduce), comm_, in, out, count, kFloat, TUTTI_SUM);
      case reduce: return std::bind_front(OWN(tutti_reduce), comm_, in, out, count, kFloat, TUTTI_SUM, 0);
      case reduce_scatter: return std::bind_front(OWN(tutti_reduce_scatter), comm_, in, out, half, kFloat, TUTTI_SUM);
      case broadcast: return std::bind_front(OWN(tutti_broadcast), comm_, in, count, kFloat, 1);
      case scatter: return std::bind_front(OWN(tutti_scatter), comm_, in, out, half, kFloat, 1);
      case gather: return std::bind_front(OWN(tutti_gather), comm_, in, out, half, kFloat, 0);
      case allgather: return std::bind_front(OWN(tutti_allgather), comm_, in, out, half, kFloat);
      default: return std::bind_front(OWN(tutti_alltoall), comm_, in, out, half, kFloat);
    }
  }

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
  const auto race = [&](Call call, bool plain, size_t bytes) {
    const int calls = bytes < 16 << 10 ? 3000 : bytes < 1 << 20 ? 100 : 6;
    for (int pair = 0; pair < kPairs; ++pair) {
      std::array<double, 2> times{};
      for (const int side : {pair % 2, 1 - pair % 2})
        times[side] =
            builds[side].batch(call, plain ? ordinary.get() : builds[side].allocated(), bytes / sizeof(float), calls);
      if (builds[0].rank() == 0)
        std::printf("%s %s,%zu,%.4f,%.4f\n", kCalls.at(call), plain ? "plain" : "alloc", bytes, times[0], times[1]);
    }
  };
  race(barrier, true, 8);
  for (int call = allreduce; call <= alltoall; ++call)
    for (const bool plain : {true, false})
      for (size_t bytes = 8; bytes <= kMostBytes; bytes *= 8) race(static_cast<Call>(call), plain, bytes);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return std::fprintf(stderr, "usage: two_builds LIBRARY BASELINE\n"), 2;
  return !bench::run_ranks(2, [&] { measure(argv[1], argv[2]); });
}
