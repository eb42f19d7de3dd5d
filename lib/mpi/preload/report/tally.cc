#include "lib/mpi/preload/report/tally.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

namespace tutti::preload {
namespace {

constexpr double kShortestWait = 10e-6;  // after a quicker call, Tutti is not asked
constexpr int kNoPeer = -1;

struct Tallies {
  std::mutex mutex;
  std::map<std::pair<Category, int>, Total> all;

  Total& of(Category category, int peer) {
    return all.try_emplace({category, peer}, Total{category, host.rank, peer}).first->second;
  }
};
Tallies& tallies = *new Tallies;

uint64_t bytes_in(const CallSide& side, int first, int end) {
  uint64_t total = 0, size = 0;
  Handle known = 0;
  for (int part = first; part < end; ++part) {
    if (side.count_of(part) <= 0) continue;
    if (side.type_of(part) != known) host.Type_size_x(known = side.type_of(part), &size);
    total += side.count_of(part) * size;
  }
  return total;
}

// This rank's own part, or all that it sends where it sends a part to each rank.
uint64_t bytes_of(const MpiCall& call) {
  int rank = 0, size = 0;
  host.Comm_rank(call.comm, &rank);
  host.Comm_size(call.comm, &size);
  const bool scatters = call.kind == CallKind::scatter || call.kind == CallKind::scatterv;
  const CallSide &own = scatters ? call.out : call.in, &other = scatters ? call.in : call.out;
  const CallSide& side = host.is_in_place(own.data) && !is_reduction(call.kind) ? other : own;
  if (!scatters && shape_of(call.kind, rank, call.root).in == Shape::all) return bytes_in(side, 0, size);
  return bytes_in(side, rank, rank + 1);
}

}  // namespace

Sample sample_of(const MpiCall& call, Reason reason) {
  Sample sample{{call.kind, call.form, reason, -1}};
  if (!options.reports) return sample;
  int inter = 0;
  if (reason != Reason::none) host.Comm_test_inter(call.comm, &inter);
  if (inter && reason == Reason::foreign_communicator) sample.category.reason = Reason::intercommunicator;
  if (inter || call.kind == CallKind::barrier || is_neighborhood(call.kind)) return sample;
  sample.bytes = bytes_of(call);
  for (sample.category.size_class = 1; sample.bytes > uint64_t{4} << 4 * sample.category.size_class;)
    ++sample.category.size_class;
  return sample;
}

void tally(const Sample& sample, CommRecord* on) {
  if (!options.reports) return;
  const std::lock_guard lock(tallies.mutex);
  Total& total = tallies.of(sample.category, kNoPeer);
  ++total.calls;
  total.bytes += sample.bytes;
  total.seconds += sample.seconds;
  if (!on || sample.seconds < kShortestWait) return;
  on->waited.resize(on->size);
  double left = sample.seconds;
  for (int peer = 0; peer < on->size; ++peer) {
    double seconds = 0;
    tutti_wait_time(on->tutti, peer, &seconds);
    const double waited = std::min(left, seconds - std::exchange(on->waited[peer], seconds));
    if (waited <= 0) continue;
    tallies.of(sample.category, (*on->members)[peer]).seconds += waited;
    left -= waited;
  }
}

std::vector<Total> own_totals() {
  std::vector<Total> totals;
  totals.reserve(tallies.all.size());
  for (const auto& entry : tallies.all) totals.push_back(entry.second);
  return totals;
}

}  // namespace tutti::preload
