// What the heap does to a program's own work. Run it with and without LD_PRELOAD=libtutti-heap.so: it prints the
// milliseconds that each case takes. docs/memory.md has the method.
#include <sys/wait.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

namespace {

constexpr size_t kMiB = 1 << 20;

// So that the compiler cannot drop the work on it.
template <class T>
T* kept(T* data) {
  asm volatile("" : : "r"(data) : "memory");
  return data;
}

void* touched(size_t bytes) { return kept(std::memset(kept(malloc(bytes)), 1, bytes)); }

template <class Body>
void measure(const char* name, int repeats, Body body) {
  const auto start = std::chrono::steady_clock::now();
  for (int repeat = 0; repeat < repeats; ++repeat) body();
  std::printf("%s,%.2f\n", name,
              std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
}

void on_long_lived_arrays() {
  constexpr size_t kCount = 64 * kMiB / sizeof(double);
  std::array<std::vector<double>, 3> arrays;
  auto& [a, b, c] = arrays;
  measure("first touch of 192 MiB", 1, [&] {
    arrays = {std::vector(kCount, 0.0), std::vector(kCount, 1.0), std::vector(kCount, 2.0)};
  });
  const auto triad = [&a = a, &b = b, &c = c] {
    for (size_t at = 0; at < kCount; ++at) a[at] = b[at] + 3 * c[at];
    kept(a.data());
  };
  const auto gather = [&a = a, &b = b] {
    for (size_t at = 0, from = 0; at < kCount / 4; ++at, from = (5 * from + 12345) % kCount) a[at] = b[from];
    kept(a.data());
  };
  measure("random reads at once", 3, gather);
  std::this_thread::sleep_for(std::chrono::milliseconds(800));
  measure("random reads a second later", 3, gather);
  measure("triad a second later", 5, triad);
  measure("system", 5, [] { kept(reinterpret_cast<void*>(system(":") ? 1 : 0)); });  // NOLINT
  for (const char* name : {"fork", "fork again"})
    measure(name, 1, [] {
      if (fork() == 0) _exit(0);
      wait(nullptr);
    });
}

void on_passing_blocks() {
  measure("small blocks", 10'000'000, [] { free(kept(malloc(48))); });
  std::minstd_rand random(1);  // NOLINT(cert-msc*)
  std::array<void*, 32> blocks{};
  measure("mixed blocks of 64 KiB to 2 MiB", 4000, [&] {
    void*& block = blocks[random() % blocks.size()];
    free(block);
    block = touched(kMiB / 16 + random() % (kMiB / 16 << random() % 6));
  });
  for (void* block : blocks) free(block);
  measure("a temporary of 64 MiB, 20 times", 20, [] { free(touched(64 * kMiB)); });
  char* grown = nullptr;
  size_t bytes = 0;
  measure("realloc to 128 MiB in steps of 1", 128, [&] {
    grown = static_cast<char*>(realloc(grown, bytes += kMiB));  // NOLINT(bugprone-suspicious-realloc-usage)
    kept(std::memset(grown + bytes - kMiB, 1, kMiB));
  });
  free(grown);
}

}  // namespace

int main() {
  tutti_options options = TUTTI_OPTIONS_INIT;
  options.settings = "TUTTI_HEAP_LIMIT=1G";  // a rank that is alone would share nothing
  tutti_comm* comm = nullptr;
  if (tutti_init(&options, &comm)) return std::fprintf(stderr, "%s\n", tutti_last_error()), 1;
  on_long_lived_arrays();
  on_passing_blocks();
  return tutti_destroy(comm);
}
