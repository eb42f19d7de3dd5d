// Träff's pipelined broadcast on the circulant graph: m pieces reach any number of ranks in m + q rounds, in each of
// which a rank sends one piece and receives one.
//
// A block has q parts and takes 2q rounds, the last q of which overlap the first q of the next block. In rounds k and
// q + k a rank hears from the rank skip[k] behind it. In the first half it gets one part, its base part; in the second
// half it gets the others, each in a round whose sender is sure to have it by then.
#include <bit>

#include "collectives/algorithms.h"

namespace tutti::plan {
namespace {

// Ranks are counted from the root.
class Schedule {
 public:
  explicit Schedule(int size) : size_(size), skips_(circulant_skips(size)), rounds_(ceil_log(size)) {}

  int rounds() const { return rounds_; }
  int skip(int round) const { return skips_[round % rounds_]; }

  // The part that `rank` receives in each of the 2q rounds, or -1.
  std::vector<int> receipts(int rank) const {
    std::vector<int> parts(2 * static_cast<size_t>(rounds_), -1);
    if (rank == 0) return parts;
    unsigned missing = ((1U << rounds_) - 1) & ~bases(rank, rank);
    for (int k = 0, reach = 1; k < rounds_; reach += skips_[++k]) {
      if (skips_[k] <= rank && rank < skips_[k + 1]) {
        parts[k] = highest(bases(rank, rank));
        continue;
      }
      unsigned offered = k + 1 == rounds_ ? missing : missing & bases(rank - skips_[k + 1] + 1, rank - skips_[k]);
      if (offered == 0) offered = missing & bases(rank - reach, rank - skips_[k + 1]);
      parts[rounds_ + k] = highest(offered);
      missing &= ~std::bit_floor(offered);
    }
    return parts;
  }

 private:
  static int highest(unsigned set) { return static_cast<int>(std::bit_width(set)) - 1; }

  // The base parts of ranks first ... last, round the circle, as a set.
  unsigned bases(int first, int last) const {
    if (last < 0) return bases(first + size_, last + size_);
    if (first < 0) return bases(std::max(0, first + size_), size_ - 1) | bases(0, last);
    return bases_below(first, last, rounds_);
  }

  // Rank skip[k] has base part k, and the ranks after it repeat the pattern that follows the root.
  unsigned bases_below(int first, int last, int round) const {
    if (round == 0 || first > last) return 0;
    if (first <= 1 && last >= skips_[round - 1]) return (1U << round) - 1;
    const int skip = skips_[round - 1];
    const unsigned own = first <= skip && skip <= last ? 1U << (round - 1) : 0;
    return own | bases_below(first, std::min(last, skip - 1), round - 1) |
           bases_below(std::max(first - skip, 1), last - skip, round - 1);
  }

  int size_;
  std::vector<int> skips_;
  int rounds_;
};

}  // namespace

void circulant_broadcast(Builder& plan, const Group& group, int root) {
  const Schedule schedule(group.size());
  const int me = group.wrap(group.me() - root);
  const std::vector<int> mine = schedule.receipts(me);
  for (int round = 0; round < 2 * schedule.rounds(); ++round) {
    const int skip = schedule.skip(round), theirs = schedule.receipts(group.wrap(me + skip))[round];
    if (theirs >= 0) plan.send({theirs}, output, group.ahead(skip));
    if (mine[round] >= 0) plan.receive({mine[round]}, group.behind(skip));
  }
}

}  // namespace tutti::plan
