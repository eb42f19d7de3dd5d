// The root talks to every other rank, in one round.
#include "collectives/algorithms.h"

namespace tutti::plan {

void direct_gather(Builder& plan, const Group& group, int root, Place own) {
  if (group.me() != root) return plan.send({group.me()}, own, root);
  plan.copy({root}, own, output);
  for (int distance = 1; distance < group.size(); ++distance)
    plan.receive({group.ahead(distance)}, group.ahead(distance));
}

void direct_scatter(Builder& plan, const Group& group, int root) {
  if (group.me() != root) return plan.receive({group.me()}, root);
  for (int distance = 1; distance < group.size(); ++distance)
    plan.send({group.ahead(distance)}, input, group.ahead(distance));
  plan.copy({root}, input, output);
}

void direct_reduce(Builder& plan, const Group& group, int root) {
  if (group.me() != root) return plan.send({}, input, root);
  std::vector<Place> operands(group.size());
  for (int member = 0; member < group.size(); ++member) operands[member] = member == root ? input : from(member);
  plan.reduce({}, std::move(operands), output);
}

}  // namespace tutti::plan
