// Small calls that only move data. A host's ranks hand their parts to one of them in shared memory, so that the network
// carries one message for a pair of hosts, in ceil(log_k h) rounds among h hosts.
#include "collectives/algorithms.h"
#include "collectives/packer.h"

namespace tutti::plan {
namespace {

using Item = Packer::Item;
using Items = Packer::Items;

// The hosts, counted from one of them round the circle.
class Hosts {
 public:
  Hosts(const Cluster& cluster, int origin) : level_(cluster.hosts), origin_(level_.domain_of[origin]) {}

  int count() const { return static_cast<int>(level_.domains.size()); }
  int of(int rank) const { return wrap(level_.domain_of[rank] - origin_); }
  const std::vector<int>& ranks(int64_t host) const { return level_.domains[wrap(origin_ + host)]; }
  // An item for each rank of some hosts.
  template <class Make>
  Items items(int64_t first, int64_t hosts, Make make) const {
    Items all;
    for (int64_t host = first; host < first + hosts; ++host)
      for (const int rank : ranks(host)) all.push_back(make(rank));
    return all;
  }

 private:
  int wrap(int64_t host) const { return static_cast<int>((host % count() + count()) % count()); }

  const Level& level_;
  int origin_;
};

Item written_by(int rank) { return {rank, -1}; }

Packer packer_for(Builder& plan, const Cluster& cluster, int rank, std::span<const size_t> counts = {}) {
  return {plan, cluster, rank,
          [&plan, counts](Item item) { return counts.empty() ? plan.call().count : counts[item.writer]; }};
}

// The k-nomial tree of the hosts, in which the root leads its own host, and the first rank any other.
struct Tree {
  struct Branch {
    int peer;
    Items items;  // of the ranks below it
  };

  template <class Make>
  Tree(const Cluster& cluster, int rank, int root, int radix, Make make) {
    const Hosts hosts(cluster, root);
    const auto leader = [&](int64_t host) { return host == 0 ? root : hosts.ranks(host)[0]; };
    const int64_t me = hosts.of(rank), count = hosts.count();
    if (rank != leader(me)) {
      up = {leader(me), {make(rank)}};
      return;
    }
    for (const int other : hosts.ranks(me))
      if (other != rank) down.push_back({other, {make(other)}});
    int64_t unit = 1;
    for (; unit < count && me / unit % radix == 0; unit *= radix)
      for (int64_t child = me + unit; child < std::min(me + radix * unit, count); child += unit)
        down.push_back({leader(child), hosts.items(child, std::min(unit, count - child), make)});
    if (me != 0) up = {leader(me - me / unit % radix * unit), hosts.items(me, std::min(unit, count - me), make)};
  }

  std::optional<Branch> up;
  std::vector<Branch> down;  // the nearest first
};

}  // namespace

void pooled_gather(Builder& plan, const Cluster& cluster, int rank, int radix) {
  Packer packer = packer_for(plan, cluster, rank);
  const Tree tree(cluster, rank, plan.call().root, radix, written_by);
  for (const auto& [peer, items] : tree.down) packer.receive(items, peer);
  if (tree.up) return packer.send(tree.up->items, tree.up->peer);
  packer.deliver(Hosts(cluster, 0).items(0, cluster.host_count(), written_by));
}

void pooled_scatter(Builder& plan, const Cluster& cluster, int rank, int radix) {
  Packer packer = packer_for(plan, cluster, rank);
  const int root = plan.call().root;
  const Tree tree(cluster, rank, root, radix, [&](int reader) { return Item{root, reader}; });
  if (tree.up) packer.receive(tree.up->items, tree.up->peer);
  for (auto branch = tree.down.rbegin(); branch != tree.down.rend(); ++branch) packer.send(branch->items, branch->peer);
  packer.deliver({{root, rank}});
}

// Bruck's: a leader has the parts of some hosts from its own on, and each round makes them k times as many.
void pooled_allgather(Builder& plan, const Cluster& cluster, int rank, int radix, std::span<const size_t> counts) {
  Packer packer = packer_for(plan, cluster, rank, counts);
  const Hosts hosts(cluster, rank);
  const std::vector<int>& near = hosts.ranks(0);
  Items all;
  for (int writer = 0; writer < cluster.size; ++writer) all.push_back(written_by(writer));
  if (rank != near[0]) {
    packer.send({written_by(rank)}, near[0]);
    packer.receive(all, near[0]);
    return packer.deliver(all);
  }
  const auto others = std::span(near).subspan(1);
  packer.deliver({written_by(rank)});
  for (const int other : others) packer.receive({written_by(other)}, other);
  for (int64_t held = 1; held < hosts.count(); held *= radix) {
    const int64_t end = std::min<int64_t>(held * radix, hosts.count());
    for (int64_t distance = held; distance < end; distance += held)
      packer.send(hosts.items(0, std::min(held, end - distance), written_by), hosts.ranks(-distance)[0]);
    for (int64_t distance = held; distance < end; distance += held)
      packer.receive(hosts.items(distance, std::min(held, end - distance), written_by), hosts.ranks(distance)[0]);
  }
  packer.deliver(all);
  packer.send(all, others);
}

// Bruck's: what one host has for the host d ahead moves on by each digit of d in turn. Lane d mod Cut::lanes has it.
void pooled_alltoall(Builder& plan, const Cluster& cluster, int rank, int radix) {
  Packer packer = packer_for(plan, cluster, rank);
  const Hosts hosts(cluster, rank);
  const std::vector<int>& near = hosts.ranks(0);
  const int lanes = plan.cut().lanes, mine = cluster.hosts.place_of[rank];
  const auto inward = [&](int writer, int lane) {
    Items items;
    for (int reader = 0; reader < cluster.size; ++reader)
      if (hosts.of(reader) % lanes == lane) items.push_back({writer, reader});
    return items;
  };
  const auto outward = [&](int reader, int lane) {
    Items items;
    for (int writer = 0; writer < cluster.size; ++writer)
      if ((hosts.count() - hosts.of(writer)) % hosts.count() % lanes == lane) items.push_back({writer, reader});
    return items;
  };
  // What leaves `host` in a round, for the host `step` ahead.
  const auto passing = [&](int64_t host, int64_t unit, int64_t step) {
    Items items;
    for (int64_t distance = mine; distance < hosts.count(); distance += lanes) {
      if (distance / unit % radix * unit != step) continue;
      const int64_t origin = host - distance % unit;
      for (const int writer : hosts.ranks(origin))
        for (const int reader : hosts.ranks(origin + distance)) items.push_back({writer, reader});
    }
    return items;
  };

  for (int lane = 0; lane < lanes; ++lane)
    if (lane != mine) packer.send(inward(rank, lane), near[lane]);
  if (mine < lanes) {
    for (const int other : near)
      if (other != rank) packer.receive(inward(other, mine), other);
    for (int64_t unit = 1; unit < hosts.count(); unit *= radix) {
      const int64_t end = std::min<int64_t>(unit * radix, hosts.count());
      for (int64_t step = unit; step < end; step += unit) packer.send(passing(0, unit, step), hosts.ranks(step)[mine]);
      for (int64_t step = unit; step < end; step += unit)
        packer.receive(passing(-step, unit, step), hosts.ranks(-step)[mine]);
    }
    for (const int other : near)
      if (other != rank) packer.send(outward(other, mine), other);
  }
  for (int lane = 0; lane < lanes; ++lane)
    if (lane != mine) packer.receive(outward(rank, lane), near[lane]);
  for (int lane = 0; lane < lanes; ++lane) packer.deliver(outward(rank, lane));
}

}  // namespace tutti::plan
