// Trees that carry whole vectors.
#include <bit>

#include "collectives/algorithms.h"

namespace tutti::plan {
namespace {

// The canonical tree. The node that joins ranks [first, middle) and [middle, end) runs on rank `middle`, so no rank
// runs two, and none receives more than two vectors.
struct Node {
  int first, end;
  bool leaf() const { return end - first == 1; }
  int rank() const { return first + static_cast<int>(std::bit_floor(static_cast<unsigned>(end - first - 1))); }
  Node left() const { return {first, rank()}; }
  Node right() const { return {rank(), end}; }
};

// Writes this rank's steps for the subtree, whose value goes to rank `parent`.
void climb(Builder& plan, int me, Node node, int parent, Place result) {
  const auto operand = [&](Node child) { return child.rank() == me ? input : from(child.rank(), !child.leaf()); };
  if (!node.leaf()) climb(plan, me, me < node.rank() ? node.left() : node.right(), node.rank(), plan.accumulator());
  if (node.rank() != me) return;
  if (!node.leaf()) plan.reduce({}, {operand(node.left()), operand(node.right())}, result);
  if (parent != me) plan.send({}, node.leaf() ? input : result, parent);
}

}  // namespace

// ceil(log_k p) rounds. Counted from the root, a rank's parent is the rank itself without its lowest digit.
void knomial_broadcast(Builder& plan, const Group& group, int root, int radix, Parts parts) {
  const int me = group.wrap(group.me() - root);
  int64_t unit = 1;
  while (unit < group.size() && me / unit % radix == 0) unit *= radix;
  if (me != 0) plan.receive(parts, group.behind(static_cast<int>(me / unit % radix * unit)));
  while ((unit /= radix) > 0)
    for (int64_t distance = unit; distance < radix * unit && me + distance < group.size(); distance += unit)
      plan.send(parts, output, group.ahead(static_cast<int>(distance)));
}

// ceil(log_k p) rounds, in each of which teams of k neighbouring runs are reduced: by the root if it is in the team,
// and else by the team's first member. That is the canonical order if k is a power of two.
void knomial_reduce(Builder& plan, const Group& group, int root, int radix, Share share) {
  const int64_t size = group.size(), me = group.me();
  const auto holder = [&](int64_t first, int64_t span) { return first <= root && root < first + span ? root : first; };
  Place sum = share.own;
  for (int64_t unit = 1; unit < size; unit *= radix) {
    const int64_t span = unit * radix, first = me / span * span;
    if (holder(first, span) != me)
      return plan.send(share.of(0), sum, group.rank(static_cast<int>(holder(first, span))));
    std::vector<Place> operands;
    for (int64_t run = first; run < std::min(first + span, size); run += unit) {
      const bool partial = share.own.partial || (unit > 1 && run + 1 < size);
      operands.push_back(holder(run, unit) == me ? sum
                                                 : from(group.rank(static_cast<int>(holder(run, unit))), partial));
    }
    if (operands.size() == 1) continue;
    sum = span >= size ? share.result : plan.accumulator();
    plan.reduce(share.of(0), std::move(operands), sum);
  }
}

// q + 1 rounds.
void tree_reduce(Builder& plan, const Group& group, int root) {
  const Node top{0, group.size()};
  climb(plan, group.me(), top, root, top.rank() == root ? output : Place{Buffer::scratch});
  if (group.me() == root && top.rank() != root) plan.receive({}, top.rank());
}

}  // namespace tutti::plan
