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

// q + 1 rounds.
void tree_reduce(Builder& plan, const Group& group, int root) {
  const Node top{0, group.size()};
  climb(plan, group.me(), top, root, top.rank() == root ? output : Place{Buffer::scratch});
  if (group.me() == root && top.rank() != root) plan.receive({}, top.rank());
}

}  // namespace tutti::plan
