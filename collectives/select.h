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
  std::span<const size_t> counts{};  // of a v form, where every rank knows them all
  bool reproducible = false;
  const LinkCost* remote = nullptr;  // in place of the cluster's
};

// What the order of a reduction depends on, unless it is canonical.
enum class Order : uint8_t {
  own,          // the algorithm and its radix
  by_levels,    // the cluster alone: it is canonical within each domain of each level
  by_position,  // also where in its block an element lies
};

struct Estimate {
  Cut cut;
  int rounds = 0;
  double seconds = 0;
  bool possible = true;
  bool canonical = true;  // reduces in the canonical order
  bool ordered = true;    // combines only neighbouring runs of ranks, the lower one first
  Order order = Order::own;
  bool pools = false;  // parts pass through the scratch of other ranks
  int peers = 0;       // links that a rank needs, where that grows faster than log p
  double stages = 0;   // for a one-way pipeline, the hops that its first block takes
  size_t chunk = 0;    // most bytes in a slice, where the algorithm has its own rule
  // Messages of one block that a host has under way at once: 0 for one from each rank to each of its peers, and -1 if
  // the link's own window is to stand.
  int streams = 0;
};

struct Terms;

struct Algorithm {
  Collective kind;
  const char* name;
  bool has_radix;
  Estimate (*estimate)(const Terms&);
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
  unsigned window = 0;  // blocks in flight on a network
  bool reproducible = false;
};

// The problem's own setting of an algorithm.
Choice fit(const Algorithm& algorithm, const Problem& problem);
// What was timed has a say only among algorithms that give the same bits. `counts` are as in Problem.
Choice choose(const Call& call, const Cluster& cluster, const Preferences& preferences,
              std::span<const size_t> counts = {});
Plan make_plan(const Choice& choice, const Call& call, const Cluster& cluster, int rank,
               std::span<const size_t> counts = {});

}  // namespace tutti::plan
