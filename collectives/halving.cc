// Recursive halving and doubling that follows the canonical order for any p.
//
// The canonical tree is a chain of full binary trees, one for each bit of p, largest first. Each such team halves among
// itself, nearest partners first. The smallest then hands its sums to the next larger, and so on; the result flows
// back.
#include <bit>
#include <utility>

#include "collectives/algorithms.h"

namespace tutti::plan {
namespace {

struct Team {
  int first = 0, size = 0;
};

// The parts that a member holds once it has halved with partners nearer than `distance`.
Parts held(Parts mine, int position, int distance) {
  for (int bit = 1; bit < distance; bit *= 2) {
    mine.count /= 2;
    if (position & bit) mine.first += mine.count;
  }
  return mine;
}

}  // namespace

void halving_allreduce(Builder& plan, const Group& group, Share share) {
  const auto team_at = [&](int first) {
    return Team{first, static_cast<int>(std::bit_floor(static_cast<unsigned>(group.size() - first)))};
  };
  Team larger, team = team_at(0);
  const Parts parts = share.of(0, team.size);
  while (group.me() >= team.first + team.size) larger = std::exchange(team, team_at(team.first + team.size));
  const Team smaller = team_at(team.first + team.size);
  const int position = group.me() - team.first;
  const Parts mine = held(parts, position, team.size);

  Place sum = share.own;
  const auto fold = [&](Parts run, Place theirs, bool lower, bool last) {
    const Place result = last && !larger.size ? output : plan.accumulator();
    plan.reduce(run, lower ? std::vector{theirs, sum} : std::vector{sum, theirs}, result);
    sum = result;
  };
  for (int distance = 1; distance < team.size; distance *= 2) {
    const int partner = group.rank(team.first + (position ^ distance));
    plan.send(held(parts, position ^ distance, 2 * distance), sum, partner);
    fold(held(parts, position, 2 * distance), from(partner, sum.partial), position & distance,
         2 * distance == team.size && !smaller.size);
  }

  const int below = smaller.size ? group.rank(smaller.first + position % smaller.size) : -1;
  if (below >= 0) fold(mine, from(below, smaller.size > 1 || share.own.partial), false, true);
  for (int above = position; above < larger.size; above += team.size)
    plan.send(held(parts, above, larger.size), sum, group.rank(larger.first + above));
  for (int above = position; above < larger.size; above += team.size)
    plan.receive(held(parts, above, larger.size), group.rank(larger.first + above));
  if (below >= 0) plan.send(mine, output, below);

  for (int distance = team.size / 2; distance > 0; distance /= 2) {
    const int partner = group.rank(team.first + (position ^ distance));
    plan.send(held(parts, position, 2 * distance), output, partner);
    plan.receive(held(parts, position ^ distance, 2 * distance), partner);
  }
}

}  // namespace tutti::plan
