#include "bench/replay.h"

#include <queue>

#include "bench/wiring.h"
#include "collectives/layout.h"

namespace tutti::plan {
namespace {

class Replay {
 public:
  Replay(const std::vector<Plan>& plans, const Call& call, const Cluster& cluster, const Choice& choice)
      : plans_(plans),
        call_(call),
        cluster_(cluster),
        link_(cluster.timed.value_or(cluster.remote)),
        window_(choice.window ? choice.window : kMostBlocksInFlight),
        wiring_(plans),
        ranks_(plans.size()),
        ports_(cluster.host_count()),
        arrived_(wiring_.transfers.size()) {
    const Segments none;
    for (size_t rank = 0; rank < plans.size(); ++rank) {
      const Layout layout(call, plans[rank].cut, choice.chunk, none, none, plans[rank].slots);
      for (const Step& step : plans[rank].steps) {
        Extent& extent = ranks_[rank].extents.emplace_back(layout.extent(step));
        if (layout.idle(step)) extent.blocks = 0;
        blocks_ = std::max(blocks_, extent.blocks);
      }
      ranks_[rank].done.resize(plans[rank].steps.size());
    }
  }

  double run() {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) advance(rank, 0, 0);
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      const auto [from, to] = wiring_.transfers[event.transfer];
      if (event.stage == Stage::arrived) {
        ++arrived_[event.transfer];
        advance(to.rank, to.step, event.time);
        continue;
      }
      const bool leaves = event.stage == Stage::leaving;
      double& free = ports_[cluster_.hosts.domain_of[leaves ? from.rank : to.rank]][leaves];
      const double start = std::max(event.time, free);
      free = start + event.port_time;
      push(leaves ? start + link_.latency - link_.overhead : free, leaves ? Stage::entering : Stage::arrived,
           event.transfer, event.port_time);
    }
    return std::ranges::max(ranks_, {}, &Rank::core_free).core_free;
  }

 private:
  struct Rank {
    std::vector<Extent> extents;
    std::vector<size_t> done;
    double core_free = 0;
  };
  enum class Stage { leaving, entering, arrived };
  struct Event {
    double time, port_time;
    size_t number;
    int transfer;
    Stage stage;
    bool operator<(const Event& other) const { return std::pair(time, number) > std::pair(other.time, other.number); }
  };

  void push(double time, Stage stage, int transfer, double port_time = 0) {
    events_.push({time, port_time, ++events_made_, transfer, stage});
  }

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
      const auto near = [&](Place place) { return place.remote() && cluster_.near(rank, place.peer); };
      const auto copies = std::ranges::count_if(step.sources, near) + std::ranges::any_of(step.sinks, near);
      me.core_free = std::max(me.core_free, now) + static_cast<double>(copies) * cluster_.local(0, 1, bytes) +
                     bytes * static_cast<double>(step.sources.size() - 1) * link_.per_reduced_byte;
      for (const int out : ports.out) {
        if (cluster_.near(rank, wiring_.transfers[out].to.rank))
          push(me.core_free + cluster_.local.latency, Stage::arrived, out);
        else
          push(me.core_free, Stage::leaving, out, std::max(link_.overhead, (bytes + kFraming) * link_.per_byte));
      }
    }
    ++me.done[index];
    return true;
  }

  const std::vector<Plan>& plans_;
  const Call& call_;
  const Cluster& cluster_;
  LinkCost link_;
  size_t window_, blocks_ = 1, events_made_ = 0;
  Wiring wiring_;
  std::vector<Rank> ranks_;
  std::vector<std::array<double, 2>> ports_;  // when each is free: in, out
  std::vector<size_t> arrived_;
  std::priority_queue<Event> events_;
};

}  // namespace

double replay(const Choice& choice, const Call& call, const Cluster& cluster) {
  std::vector<Plan> plans;
  plans.reserve(cluster.size);
  for (int rank = 0; rank < cluster.size; ++rank) plans.push_back(make_plan(choice, call, cluster, rank));
  return Replay(plans, call, cluster, choice).run();
}

double least_bytes(const Call& call, const Cluster& cluster) {
  using enum Collective;
  const auto part = static_cast<double>(call.count * call.width());
  const Level& hosts = cluster.hosts;
  double most = 0;
  for (const std::vector<int>& host : hosts.domains) {
    const auto here = static_cast<double>(host.size());
    const double elsewhere = cluster.size - here;
    switch (call.kind) {
      case allreduce: most = 2 - 2.0 / cluster.host_count(); break;
      case allgather:
      case reduce_scatter: most = std::max(most, elsewhere); break;
      case alltoall: most = std::max(most, here * elsewhere); break;
      case gather:
      case scatter: most = cluster.near(host[0], call.root) ? elsewhere : most; break;
      default: most = 1;
    }
  }
  return most * part;
}

}  // namespace tutti::plan
