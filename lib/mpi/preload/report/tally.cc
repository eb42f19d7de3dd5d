#include "lib/mpi/preload/report/tally.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

namespace tutti::preload {
namespace {

constexpr double kShortestWait = 10e-6;  // after a quicker call, Tutti is not asked

struct Running {
  Category category;
  int peer;
  const Running* earlier;
  Published<uint64_t> calls{}, bytes{};
  Published<double> seconds{};
};

struct Tallies {
  std::mutex mutex;  // for writing
  std::map<std::pair<Category, int>, std::unique_ptr<Running>> all;
  std::atomic<const Running*> latest{nullptr};
  tutti_comm* context = nullptr;
  uint64_t bytes_before = 0, saved_before = 0;
  Published<uint64_t> network_bytes, saved_bytes;

  Running& of(Category category, int peer) {
    std::unique_ptr<Running>& entry = all[{category, peer}];
    if (!entry) entry.reset(new Running{category, peer, latest}), latest = entry.get();
    return *entry;
  }

  uint64_t counter(const char* name) const {
    uint64_t value = 0;
    return tutti_counter(context, name, &value), value;
  }
  uint64_t bytes_so_far() const { return counter("tcp_bytes_written") + counter("verbs_bytes_posted"); }
  void update_network_bytes() {
    if (!context) return;
    network_bytes = bytes_so_far() - bytes_before;
    saved_bytes = counter("tcp_bytes_saved") - saved_before;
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
  if (on) tallies.update_network_bytes();
  Running& total = tallies.of(sample.category, Total::kCalls);
  total.calls += 1;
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

void MessageStopwatch::start(ThreadCalls& thread, bool is_message) {
  if (thread.in_call()) return;
  thread_ = &thread;
  thread.messages += is_message;
  booked_ = seconds_in_collectives + thread.seconds.get();
  start_ = std::chrono::steady_clock::now();
}

void MessageStopwatch::stop() {
  const double booked_meanwhile = seconds_in_collectives + thread_->seconds.get() - booked_;
  thread_->seconds += Seconds(std::chrono::steady_clock::now() - start_).count() - booked_meanwhile;
}

void count_network_bytes(tutti_comm* context) {
  const std::lock_guard lock(tallies.mutex);
  tallies.update_network_bytes();
  tallies.context = context;
  if (!context) return;
  tallies.bytes_before = tallies.bytes_so_far();
  tallies.saved_before = tallies.counter("tcp_bytes_saved");
}

std::vector<Total> own_totals() {
  std::vector<Total> totals{{{}, host.rank, Total::kOthers, 0, tallies.network_bytes.get(), 0},
                            {{}, host.rank, Total::kSaved, 0, tallies.saved_bytes.get(), 0}};
  for (const ThreadEntry* entry = thread_entries(); entry; entry = entry->next) {
    totals[0].calls += entry->calls.messages.get();
    totals[0].seconds += entry->calls.seconds.get();
  }
  for (const Running* one = tallies.latest; one; one = one->earlier)
    totals.push_back({one->category, host.rank, one->peer, one->calls.get(), one->bytes.get(), one->seconds.get()});
  return totals;
}

}  // namespace tutti::preload
