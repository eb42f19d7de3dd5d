// Prefix reductions. A rank's operand from below always comes first, so both algorithms keep rank order.
#include "collectives/algorithms.h"

namespace tutti::plan {
namespace {

// The scan of `own` over the members from `first` on. After the round at some distance, a member holds the reduction of
// twice that many members, or of all up to itself.
void double_from(Builder& plan, const Group& group, int first, Place own) {
  const int me = group.me() - first, size = group.size() - first;
  // What a member sends in a round: partial, unless that is its operand or can serve as its result.
  const auto partial = [&](int member, int distance) {
    return member > 0 && distance > 1 && (member >= distance || plan.must_finish());
  };
  Place sum = own;
  for (int distance = 1; distance < size; distance *= 2) {
    if (me + distance < size) plan.send({}, sum, group.ahead(distance));
    if (me < distance) continue;
    const bool last_use = me < 2 * distance && me + 2 * distance >= size;
    const Place result = last_use || !partial(me, 2 * distance) ? output : plan.accumulator();
    plan.reduce({}, {from(group.behind(distance), partial(me - distance, distance)), sum}, result);
    sum = result;
  }
  if (sum.partial)
    plan.reduce({}, {sum}, output);
  else
    plan.copy({}, sum, output);
}

}  // namespace

// Hillis and Steele's: q rounds of n bytes.
void doubling_scan(Builder& plan, const Group& group) { double_from(plan, group, 0, input); }

// One more round, which hands each input to the next member.
void doubling_exscan(Builder& plan, const Group& group) {
  if (group.me() + 1 < group.size()) plan.send({}, input, group.ahead(1));
  if (group.me() == 0) return;
  plan.receive({}, group.behind(1));
  double_from(plan, group, 1, output);
}

// A pipeline of p - 1 hops, in which a member sends n bytes.
void chain_scan(Builder& plan, const Group& group) {
  if (group.me() == 0) {
    plan.send({}, input, group.ahead(1));
    return plan.copy({}, input, output);
  }
  const bool last = group.me() + 1 == group.size();
  const Place sum = plan.must_finish() && !last ? plan.accumulator() : output;
  plan.reduce({}, {from(group.behind(1), plan.must_finish() && group.me() > 1), input}, sum);
  if (!last) plan.send({}, sum, group.ahead(1));
  if (sum.partial) plan.reduce({}, {sum}, output);
}

// What arrives is used twice, and in place the output is not free until the input has been read, so it waits in
// scratch.
void chain_exscan(Builder& plan, const Group& group) {
  if (group.me() == 0) return plan.send({}, input, group.ahead(1));
  Place below = from(group.behind(1), group.me() > 1);
  if (group.me() + 1 < group.size()) {
    const Place kept{Buffer::scratch, below.partial};
    plan.reduce({}, {below}, kept);
    plan.reduce({}, {kept, input}, from(group.ahead(1), true));
    below = kept;
  }
  plan.reduce({}, {below}, output);
}

// The first rank of each run on a host scans the run's inputs, and doubles with the other runs' first ranks. Each rank
// finishes its own result, as an average's divisor is its own.
void leader_scan(Builder& plan, const Cluster& cluster, int rank) {
  const std::vector<int>& starts = cluster.runs;
  const auto run = static_cast<int>(std::ranges::upper_bound(starts, rank) - starts.begin()) - 1;
  const int first = starts[run], members = starts[run + 1] - first, runs = static_cast<int>(starts.size()) - 1;
  if (rank != first) {
    plan.send({}, input, first);
    return plan.reduce({}, {from(first, true)}, output);
  }
  const auto prefix = [&](int member) { return at(plan.accumulator(), member); };
  const Place below = prefix(members), sum = prefix(members + 1), heard = prefix(members + 2);
  plan.reduce({}, {input}, prefix(0));
  for (int member = 1; member < members; ++member)
    plan.reduce({}, {prefix(member - 1), from(first + member)}, prefix(member));

  Place passed = prefix(members - 1);
  for (int distance = 1; distance < runs; distance *= 2) {
    if (run + distance < runs) plan.send({}, passed, starts[run + distance]);
    if (run < distance) continue;
    plan.reduce({}, {from(starts[run - distance], true)}, distance == 1 ? below : heard);
    if (distance > 1) plan.reduce({}, {heard, below}, below);
    if (run + 2 * distance < runs) plan.reduce({}, {below, prefix(members - 1)}, passed = sum);
  }

  for (int member = members - 1; member >= 0; --member) {
    std::vector<Place> operands;
    if (run > 0) operands.push_back(below);
    if (const int own = plan.call().contributors(member, members); own > 0) operands.push_back(prefix(own - 1));
    if (first + member == 0 && !operands.empty())
      plan.copy({}, input, output);
    else if (!operands.empty())
      plan.reduce({}, std::move(operands), member ? from(first + member, true) : output);
  }
}

}  // namespace tutti::plan
