// The catalogue of algorithms, and the choice among them. Every rank makes the same choice.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "collectives/cost.h"
#include "collectives/plan.h"

namespace tutti::plan {

// A call on a cluster, with one setting of an algorithm's knob.
struct Problem {
  const Call& call;
  const Cluster& cluster;
  int radix;
};

struct Estimate {
  Cut cut;
  int rounds = 0;
  double seconds = 0;
  bool possible = true;
  bool canonical = true;  // reduces in the canonical order
  bool ordered = true;    // combines only neighbouring runs of ranks, the lower one first
  int peers = 0;          // links that a rank needs, where that grows faster than log p
  double stages = 0;      // for a one-way pipeline, the hops that its first block takes
};

struct Algorithm {
  Collective kind;
  const char* name;
  bool has_radix;
  Estimate (*estimate)(const Problem&);
  void (*build)(Builder&, const Problem&, const Group&);
};

std::span<const Algorithm> all_algorithms();
const Algorithm* find_algorithm(Collective kind, std::string_view name);

struct Preferences {
  std::array<const Algorithm*, kCollectiveNames.size()> forced{};  // each is used wherever it is possible
  int radix = 0;
  bool reproducible = false;
};

struct Choice {
  const Algorithm* algorithm = nullptr;
  int radix = 2;
  size_t chunk = 0;
  Estimate estimate;
};

// An element of the call must fit in a chunk.
Choice choose(const Call& call, const Cluster& cluster, const Preferences& preferences);
Plan make_plan(const Choice& choice, const Call& call, const Cluster& cluster, int rank);

}  // namespace tutti::plan
