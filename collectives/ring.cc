// The ring: p - 1 rounds and n(p-1)/p bytes for each half, with two neighbours and no scratch.
#include "collectives/algorithms.h"

namespace tutti::plan {

void ring_reduce_scatter(Builder& plan, const Group& group) {
  Place sum = input;
  for (int round = 1; round < group.size(); ++round) {
    plan.send({group.behind(round)}, sum, group.ahead(1));
    const Place theirs = from(group.behind(1), sum.partial);
    sum = round + 1 == group.size() ? output : plan.accumulator();
    plan.reduce({group.behind(round + 1)}, {theirs, input}, sum);
  }
}

// This rank's part is already in the output.
void ring_allgather(Builder& plan, const Group& group) {
  for (int round = 0; round + 1 < group.size(); ++round) {
    plan.send({group.behind(round)}, output, group.ahead(1));
    plan.receive({group.behind(round + 1)}, group.behind(1));
  }
}

}  // namespace tutti::plan
