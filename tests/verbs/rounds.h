// Values of TUTTI_ALGORITHM that between them force every algorithm: the n-th forces the n-th of each call.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "collectives/select.h"
#include "tests/support/trial.h"

namespace support {

struct Round {
  std::string setting = "TUTTI_ALGORITHM=";
  std::map<Call, std::string> forced;
};

inline std::vector<Round> algorithm_rounds() {
  std::vector<Round> rounds;
  std::map<Call, size_t> seen;
  for (const auto& algorithm : tutti::plan::all_algorithms()) {
    if (algorithm.kind == tutti::plan::Collective::message) continue;
    const auto call = static_cast<Call>(algorithm.kind);
    const size_t index = seen[call]++;
    rounds.resize(std::max(rounds.size(), index + 1));
    rounds[index].setting += std::string(name(algorithm.kind)) + ":" + algorithm.name + ",";
    rounds[index].forced[call] = algorithm.name;
  }
  return rounds;
}

}  // namespace support
