// simulate FIRST_SEED COUNT [RANKS]: lists the first seeds that break a promise. A single seed prints its history.
#include <iostream>
#include <span>

#include "tests/control/simulator.h"

int main(int argc, char** argv) {
  const std::span arguments(argv, argc);
  if (argc < 3) return std::cerr << "usage: simulate FIRST_SEED COUNT [RANKS]\n", 2;
  const uint64_t first = std::stoull(arguments[1]), count = std::stoull(arguments[2]);
  constexpr size_t kMostBroken = 10;
  size_t removals = 0, descents = 0, broken = 0;
  for (uint64_t seed = first; seed < first + count && broken < kMostBroken; ++seed) {
    const auto scenario = simulation::Scenario::draw(seed, argc > 3 ? std::stoi(arguments[3]) : 0);
    const simulation::History history = simulate(scenario, count == 1);
    const std::string what = violation(scenario, history);
    if (count == 1 || !what.empty()) std::cout << scenario.describe() << "\n";
    if (!what.empty()) std::cout << what << std::endl, ++broken;
    removals += !history.removals.empty();
    descents += !history.descents.empty();
  }
  if (broken) return 1;
  std::cout << count << " seeds kept every promise; " << removals << " removed a live rank, " << descents
            << " agreed\n";
}
