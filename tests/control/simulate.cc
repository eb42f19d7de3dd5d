// simulate FIRST_SEED COUNT [RANKS]: fails at the first seed that breaks a promise. A single seed prints its history.
#include <iostream>
#include <span>

#include "tests/control/simulator.h"

int main(int argc, char** argv) {
  const std::span arguments(argv, argc);
  if (argc < 3) return std::cerr << "usage: simulate FIRST_SEED COUNT [RANKS]\n", 2;
  const uint64_t first = std::stoull(arguments[1]), count = std::stoull(arguments[2]);
  size_t removals = 0, descents = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const auto scenario = simulation::Scenario::draw(seed, argc > 3 ? std::stoi(arguments[3]) : 0);
    const simulation::History history = simulate(scenario, count == 1);
    const std::string what = violation(scenario, history);
    if (count == 1 || !what.empty()) std::cout << scenario.describe() << "\n";
    if (!what.empty()) return std::cout << what << "\n", 1;
    removals += !history.removals.empty();
    descents += !history.descents.empty();
  }
  std::cout << count << " seeds kept every promise; " << removals << " removed a live rank, " << descents
            << " agreed\n";
}
