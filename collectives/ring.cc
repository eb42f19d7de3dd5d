// The ring: p - 1 rounds and n(p-1)/p bytes for each half, with two neighbours. A chain is a ring that is cut at the
// root: a pipeline of p - 1 hops, in which a member sends n bytes.
#include "collectives/algorithms.h"

namespace tutti::plan {

void ring_reduce_scatter(Builder& plan, const Group& group, Share share) {
  Place sum = share.own;
  for (int round = 1; round < group.size(); ++round) {
    plan.send(share.of(group.wrap(group.me() - round)), sum, group.ahead(1));
    const Place theirs = from(group.behind(1), sum.partial);
    sum = round + 1 == group.size() ? share.result : plan.accumulator();
    plan.reduce(share.of(group.wrap(group.me() - round - 1)), {theirs, share.own}, sum);
  }
}

// This rank's part is already in the output.
void ring_allgather(Builder& plan, const Group& group, Share share) {
  for (int round = 0; round + 1 < group.size(); ++round) {
    plan.send(share.of(group.wrap(group.me() - round)), output, group.ahead(1));
    plan.receive(share.of(group.wrap(group.me() - round - 1)), group.behind(1));
  }
}

void chain_broadcast(Builder& plan, const Group& group, int root, Parts parts) {
  if (group.me() != root) plan.receive(parts, group.behind(1));
  if (group.wrap(group.me() + 1) != root) plan.send(parts, output, group.ahead(1));
}

// It runs downwards, and so keeps the members' order if the root is the first.
void chain_reduce(Builder& plan, const Group& group, int root, Share share) {
  const int above = group.wrap(root - group.me() - 1);  // members that come before this one
  if (above == 0) return plan.send(share.of(0), share.own, group.behind(1));
  const Place theirs = from(group.ahead(1), share.own.partial || above > 1);
  plan.reduce(share.of(0), {share.own, theirs}, group.me() == root ? share.result : from(group.behind(1), true));
}

}  // namespace tutti::plan
