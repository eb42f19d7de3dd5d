// Large calls that only move data across hosts. A part has one reader, so it goes straight there.
#include "collectives/algorithms.h"

namespace tutti::plan {

// In round (d, i) a rank sends to the host d ahead, and there to the rank i places further on, so that no two hosts
// send to one port at once. A rank's sends lead its receives by a few rounds, which bounds what is queued.
void shifted_alltoall(Builder& plan, const Cluster& cluster, int rank) {
  const Level& hosts = cluster.hosts;
  const int count = cluster.host_count(), places = hosts.largest, rounds = (count - 1) * places;
  const auto partner = [&](int round, int direction) {
    const int host = (hosts.domain_of[rank] + count + direction * (1 + round % (count - 1))) % count;
    const int place = (hosts.place_of[rank] + places + direction * (round / (count - 1))) % places;
    return place < std::ssize(hosts.domains[host]) ? hosts.domains[host][place] : -1;
  };
  // In place, a part must have been sent before the one that replaces it is taken.
  const int lead = plan.call().in_place ? rounds : std::min(plan.cut().lead, rounds);
  const Group near(hosts.place_of[rank], hosts.domains[hosts.domain_of[rank]]);
  for (int round = 0; round < rounds + lead; ++round) {
    if (const int peer = round < rounds ? partner(round, 1) : -1; peer >= 0) plan.send({peer}, input, peer);
    if (round + 1 == lead) plan.in_chunks([&] { all_pairs_alltoall(plan, near); });
    const int due = round + 1 - lead;
    if (const int peer = due >= 0 && due < rounds ? partner(due, -1) : -1; peer >= 0) plan.receive({peer}, peer);
  }
}

namespace {

// Gives `move` each rank whose part passes through this one, the root's neighbours last.
template <class Move>
void with_root(Builder& plan, const Cluster& cluster, int rank, Move move) {
  const int root = plan.call().root;
  for (int other = 0; other < cluster.size; ++other)
    if ((rank == root || rank == other) && !cluster.near(other, root)) move(other);
  plan.in_chunks([&] {
    for (const int other : cluster.hosts.domains[cluster.hosts.domain_of[root]])
      if (other != root && (rank == root || rank == other)) move(other);
  });
  if (rank == root) plan.copy({root}, input, output);
}

}  // namespace

void sliced_gather(Builder& plan, const Cluster& cluster, int rank) {
  with_root(plan, cluster, rank, [&](int other) {
    other == rank ? plan.send({other}, input, plan.call().root) : plan.receive({other}, other);
  });
}

void sliced_scatter(Builder& plan, const Cluster& cluster, int rank) {
  with_root(plan, cluster, rank, [&](int other) {
    other == rank ? plan.receive({other}, plan.call().root) : plan.send({other}, input, other);
  });
}

}  // namespace tutti::plan
