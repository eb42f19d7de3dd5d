// For benchmarks whose ranks are child processes, and that watch their own memory.
#pragma once

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <string>

namespace bench {

// A field of a file in /proc/self, such as "VmRSS:".
inline double status_mib(const std::string& field, const std::string& file = "status") {
  std::ifstream status("/proc/self/" + file);
  double kib = 0;
  for (std::string word; status >> word && word != field;) continue;
  status >> kib;
  return kib / 1024;
}

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// To the n-th of those that this process may use.
inline void bind_to_core(int number) {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  for (int core = 0, seen = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &cores) && seen++ != number) CPU_CLR(core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

// Runs `rank` in that many processes, whose environment makes them one job. True if it threw in none.
inline bool run_ranks(int ranks, const std::function<void()>& rank) {
  setenv("TUTTI_SIZE", std::to_string(ranks).c_str(), 1);
  setenv("TUTTI_TIMEOUT", "2m", 0);
  std::fflush(stdout);
  for (int number = 0; number < ranks; ++number) {
    setenv("TUTTI_RANK", std::to_string(number).c_str(), 1);
    if (fork() != 0) continue;
    try {
      rank();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "rank %d: %s\n", number, error.what());
      std::exit(1);
    }
    std::exit(0);
  }
  bool passed = true;
  for (int status = 0; wait(&status) > 0;) passed &= status == 0;
  return passed;
}

}  // namespace bench
