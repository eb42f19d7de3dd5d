// The dissemination barrier: ceil(log_k p) rounds of k - 1 empty messages.
#include "collectives/algorithms.h"

namespace tutti::plan {

void dissemination_barrier(Builder& plan, const Group& group, int radix) {
  for (int unit = 1; unit < group.size(); unit *= radix) {
    const int end = std::min(unit * radix, group.size());
    for (int distance = unit; distance < end; distance += unit) plan.signal(group.ahead(distance));
    for (int distance = unit; distance < end; distance += unit) plan.await(group.behind(distance));
  }
}

}  // namespace tutti::plan
