// Radix-k exchange: in each round, teams of up to k members swap whole vectors and all reduce them in the same order.
// With k = p it is the one-shot allreduce, and with k = 2 recursive doubling.
#include "collectives/algorithms.h"

namespace tutti::plan {

// As many members as possible, in a number that has no prime factor above the radix.
Rounds radix_rounds(int size, int radix) {
  for (int members = size;; --members) {
    Rounds rounds{{}, members};
    int left = members;
    for (int factor = std::min(radix, left); factor > 1; --factor)
      for (; left % factor == 0; left /= factor) rounds.radices.push_back(factor);
    if (left == 1) return rounds;
  }
}

// Members left over hand their vector to a partner before the first round, and get the result after the last.
void radix_allreduce(Builder& plan, const Group& group, int radix, Parts parts, Place own) {
  const auto [radices, members] = radix_rounds(group.size(), radix);
  const int me = group.me(), spare = group.size() - members;
  if (me >= members) {
    plan.send(parts, own, group.rank(me - members));
    return plan.receive(parts, group.rank(me - members));
  }
  const bool first_partial = own.partial;
  if (me < spare) {
    plan.reduce(parts, {own, from(group.rank(me + members), own.partial)}, plan.accumulator());
    own = plan.accumulator();
  }
  int stride = 1;
  for (const int team : radices) {
    const int position = me / stride % team, first = me - position * stride;
    for (int other = 1; other < team; ++other)
      plan.send(parts, own, group.rank(first + (position + other) % team * stride));
    std::vector<Place> operands;
    for (int member = first; member < first + team * stride; member += stride)
      operands.push_back(member == me ? own : from(group.rank(member), first_partial || stride > 1 || member < spare));
    stride *= team;
    own = stride == members ? output : plan.accumulator();
    plan.reduce(parts, std::move(operands), own);
  }
  if (me < spare) plan.send(parts, output, group.rank(me + members));
}

}  // namespace tutti::plan
