// Every rank talks to every other, in one round. Reduce-scatter and then allgather is the two-shot allreduce.
#include "collectives/algorithms.h"

namespace tutti::plan {

// One reduction over all operands in rank order: canonical, and it sends no partial result of its own making.
void all_pairs_reduce_scatter(Builder& plan, const Group& group, int owners, Share share) {
  for (int distance = 1; distance < group.size(); ++distance)
    if (const int owner = group.wrap(group.me() + distance); owner < owners)
      plan.send(share.of(owner), share.own, group.rank(owner));
  if (group.me() >= owners) return;
  std::vector<Place> operands(group.size());
  for (int member = 0; member < group.size(); ++member)
    operands[member] = member == group.me() ? share.own : from(group.rank(member), share.own.partial);
  plan.reduce(share.of(group.me()), std::move(operands), share.result);
}

void all_pairs_allgather(Builder& plan, const Group& group, int owners, Share share, int holder) {
  if (group.me() < owners) {
    for (int distance = 1; distance < group.size(); ++distance)
      if (group.ahead(distance) != holder) plan.send(share.of(group.me()), share.own, group.ahead(distance));
    plan.copy(share.of(group.me()), share.own, output);
  }
  if (group.ahead(0) == holder) return;
  for (int distance = 1; distance < group.size(); ++distance)
    if (const int owner = group.wrap(group.me() - distance); owner < owners)
      plan.receive(share.of(owner), group.rank(owner));
}

// Every send of a block comes before its receives, which makes it safe in place.
void all_pairs_alltoall(Builder& plan, const Group& group) {
  for (int distance = 1; distance < group.size(); ++distance)
    plan.send({group.ahead(distance)}, input, group.ahead(distance));
  plan.copy({group.ahead(0)}, input, output);
  for (int distance = 1; distance < group.size(); ++distance)
    plan.receive({group.behind(distance)}, group.behind(distance));
}

}  // namespace tutti::plan
