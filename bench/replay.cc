#include "bench/replay.h"

#include <queue>

#include "bench/wiring.h"
#include "collectives/layout.h"

namespace tutti::plan {
namespace {

class Replay {
 public:
  Replay(const std::vector<Plan>& plans, const Call& call, size_t chunk, const LinkCost& link, size_t window)
      : plans_(plans),
        call_(call),
        link_(link),
        window_(window),
        wiring_(plans),
        ranks_(plans.size()),
        arrived_(wiring_.transfers.size()) {
    const Segments none;
    const Layout layout(call, plans[0].cut, chunk, none, none);
    for (size_t rank = 0; rank < plans.size(); ++rank) {
      for (const Step& step : plans[rank].steps) {
        ranks_[rank].extents.push_back(layout.extent(step));
        blocks_ = std::max(blocks_, ranks_[rank].extents.back().blocks);
      }
      ranks_[rank].done.resize(plans[rank].steps.size());
    }
  }

  double run() {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) advance(rank, 0, 0);
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      const Wiring::End to = wiring_.transfers[event.transfer].to;
      Rank& receiver = ranks_[to.rank];
      if (event.port_time > 0) {
        receiver.in_free = std::max(event.time, receiver.in_free) + event.port_time;
        events_.push({receiver.in_free, 0, event.transfer});
      } else {
        ++arrived_[event.transfer];
        advance(to.rank, to.step, event.time);
      }
    }
    return std::ranges::max(ranks_, {}, &Rank::core_free).core_free;
  }

 private:
  struct Rank {
    std::vector<Extent> extents;
    std::vector<size_t> done;
    double core_free = 0, out_free = 0, in_free = 0;
  };
  struct Event {  // a message's head reaches a port, or, with no port time left, its tail does
    double time, port_time;
    int transfer;
    bool operator<(const Event& other) const { return time > other.time; }
  };

  // Takes one block as far as it goes from `first`, then the next.
  void advance(int rank, size_t first, double now) {
    const size_t steps = ranks_[rank].done.size();
    for (bool moved = steps > 0; moved;) {
      size_t step = first;
      while (step < steps && fire(rank, step, now)) ++step;
      moved = step > first;
      if (step == steps && first > 0) advance(rank, 0, now);
    }
  }

  bool fire(int rank, size_t index, double now) {
    Rank& me = ranks_[rank];
    const size_t block = me.done[index];
    if (block >= (index ? me.done[index - 1] : std::min(blocks_, me.done.back() + window_))) return false;
    const Extent& extent = me.extents[index];
    const Wiring::Ports& ports = wiring_.ports[rank][index];
    if (block < extent.blocks) {
      if (std::ranges::any_of(ports.in, [&](int in) { return arrived_[in] <= block; })) return false;
      const Step& step = plans_[rank].steps[index];
      const auto bytes = static_cast<double>((block + 1 == extent.blocks ? extent.last : extent.length) *
                                             (step.sinks[0].partial ? call_.partial_width() : call_.width()));
      me.core_free =
          std::max(me.core_free, now) + bytes * static_cast<double>(step.sources.size() - 1) * link_.per_reduced_byte;
      for (const int out : ports.out) {
        const double start = std::max(me.core_free, me.out_free),
                     port_time = std::max(link_.overhead, bytes * link_.per_byte);
        me.out_free = start + port_time;
        events_.push({start + link_.latency - link_.overhead, port_time, out});
      }
    }
    ++me.done[index];
    return true;
  }

  const std::vector<Plan>& plans_;
  const Call& call_;
  LinkCost link_;
  size_t window_, blocks_ = 1;
  Wiring wiring_;
  std::vector<Rank> ranks_;
  std::vector<size_t> arrived_;
  std::priority_queue<Event> events_;
};

}  // namespace

double replay(const Choice& choice, const Call& call, const Cluster& cluster, int window) {
  std::vector<Plan> plans;
  plans.reserve(cluster.size);
  for (int rank = 0; rank < cluster.size; ++rank) plans.push_back(make_plan(choice, call, cluster, rank));
  return Replay(plans, call, choice.chunk, cluster.remote, window).run();
}

}  // namespace tutti::plan
