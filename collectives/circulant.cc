// Träff's circulant reduce-scatter and allgather: q rounds and n(p-1)/p bytes each, for any p.
//
// A rank numbers the parts by how far their owner is ahead of it. When the skip shrinks from s' to s, it sends parts
// s ... s'-1 to the rank s ahead, and folds what the rank s behind sends into parts 0 ... s'-s-1.
#include "collectives/algorithms.h"

namespace tutti::plan {
namespace {

// Visits the parts of `count` owners from `first` on, in two runs if they pass the end of the buffer.
template <class Visit>
void for_runs(const Group& group, Share share, int first, int count, Visit visit) {
  first = group.wrap(first);
  const int before_end = std::min(count, group.size() - first);
  if (before_end > 0) visit(share.of(first, before_end));
  if (count > before_end) visit(share.of(0, count - before_end));
}

}  // namespace

std::vector<int> circulant_skips(int size) {
  std::vector<int> skips{size};
  while (skips.front() > 1) skips.insert(skips.begin(), (skips.front() + 1) / 2);
  return skips;
}

void circulant_reduce_scatter(Builder& plan, const Group& group, Share share) {
  const std::vector<int> skips = circulant_skips(group.size());
  const int me = group.me();
  int folded = 0;  // parts below this are in the accumulator, and the others still where they began
  for (size_t round = skips.size() - 1; round > 0; --round) {
    const int skip = skips[round - 1], count = skips[round] - skip;
    const Place sum = plan.accumulator(), mine = folded ? sum : share.own, result = skip == 1 ? share.result : sum;
    // Of those sent, how many come from the accumulator.
    const int warm = share.own == sum ? count : std::clamp(folded - skip, 0, count);
    const auto send = [&](int first, int parts, Place source) {
      for_runs(group, share, me + skip + first, parts, [&](Parts run) { plan.send(run, source, group.ahead(skip)); });
    };
    const auto fold = [&](int first, int parts, Place source) {
      const Place theirs = from(group.behind(skip), source.partial);
      for_runs(group, share, me + first, parts, [&](Parts run) { plan.reduce(run, {mine, theirs}, result); });
    };
    send(0, warm, sum);
    send(warm, count - warm, share.own);
    fold(0, warm, sum);
    fold(warm, count - warm, share.own);
    folded = std::max(folded, count);
  }
}

// The same pattern backwards. This rank's part is already in the output.
void circulant_allgather(Builder& plan, const Group& group, Share share) {
  const std::vector<int> skips = circulant_skips(group.size());
  for (size_t round = 1; round < skips.size(); ++round) {
    const int skip = skips[round - 1], count = skips[round] - skip;
    for_runs(group, share, group.me(), count, [&](Parts run) { plan.send(run, output, group.behind(skip)); });
    for_runs(group, share, group.me() + skip, count, [&](Parts run) { plan.receive(run, group.ahead(skip)); });
  }
}

}  // namespace tutti::plan
