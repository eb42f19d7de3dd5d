// Runs every rank's plan symbolically, and proves of it:
//   - the two ends of each transfer agree on its size and its width;
//   - each output holds each input that it should, exactly once, reduced in the same order on every rank;
//   - for a scan or an op that does not commute, only neighbouring runs of ranks are combined, the lower one first;
//   - for a scaled sum, each input is scaled once, by its own rank;
//   - there is no deadlock, even with one credit for each transfer;
//   - whatever peers may read or write is safe from every other access, by happens-before.
#pragma once

#include <string>
#include <vector>

#include "collectives/plan.h"

namespace checker {

// What is wrong, or "". `canonical` demands the canonical order. Races are not looked for in the largest all-pairs and
// ring plans, whose vector clocks would not fit in memory.
std::string check(const std::vector<tutti::plan::Plan>& plans, const tutti::plan::Call& call, bool canonical);

// A hash of the order in which one part of a rank's result is reduced.
uint64_t order_of(const std::vector<tutti::plan::Plan>& plans, const tutti::plan::Call& call, int rank, int part);

}  // namespace checker
