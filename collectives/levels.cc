// At each level a rank belongs to a team, which has one rank from each member of its domain, or it has dropped out. Its
// team-mates have its own places at the levels below.
#include "collectives/levels.h"

namespace tutti::plan {
namespace {

using Path = std::vector<int>;  // a member's place in its domain, for each level

// The rank that a path leads to, from a member of a domain of `level`.
int follow(const Cluster& cluster, size_t level, int member, const Path& path) {
  while (level-- > 0) member = cluster.levels[level].domains[member][path[level]];
  return member;
}

// The inner levels have most of the work, so they are shared out first.
std::vector<int> owners_by_level(const Cluster& cluster, int lanes) {
  std::vector<int> owners;
  for (size_t level = 0; level + 1 < cluster.levels.size(); ++level) {
    owners.push_back(std::min(cluster.levels[level].smallest, lanes));
    lanes = (lanes + owners.back() - 1) / owners.back();
  }
  return owners;
}

}  // namespace

int lanes_for(const Cluster& cluster, int wanted) {
  int lanes = 1;
  for (const int owners : owners_by_level(cluster, wanted)) lanes *= owners;
  return lanes;
}

Levels::Levels(Builder& plan, const Cluster& cluster, int rank)
    : plan_(plan), cluster_(cluster), rank_(rank), owners_(owners_by_level(cluster, plan.cut().lanes)) {
  Path path;
  for (int member = rank; const Level& level : cluster.levels) {
    const std::vector<int>& domain = level.domains[level.domain_of[member]];
    std::vector<int> ranks;
    ranks.reserve(domain.size());
    for (const int other : domain) ranks.push_back(follow(cluster, path.size(), other, path));
    const size_t index = path.size();
    path.push_back(level.place_of[member]);
    teams_.emplace_back(path.back(), std::move(ranks));
    if (index == owners_.size() || path.back() >= owners_[index]) break;
    lane_ = lane_ * owners_[index] + path.back();
    member = level.domain_of[member];
  }
}

int Levels::root_domain() const {
  int member = plan_.call().root;
  for (size_t level = 0; level < owners_.size(); ++level) member = cluster_.levels[level].domain_of[member];
  return member;
}

int Levels::owner(int domain, int lane) const {
  for (size_t level = owners_.size(); level-- > 0; lane /= owners_[level])
    domain = cluster_.levels[level].domains[domain][lane % owners_[level]];
  return domain;
}

Cells Levels::stripes(int ownerless) const {
  const int lanes = plan_.cut().lanes;
  Cells cells;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int domain = 0, stripe = 0; domain < domains(); ++domain) {
      if (domain != ownerless) cells.parts.push_back(stripe++ * lanes + lane);
      cells.bounds.push_back(static_cast<int>(cells.parts.size()));
    }
  }
  return cells;
}

// A rank that has a lane keeps its own part there, and the others' parts go round the lanes.
Cells Levels::rank_parts(int first_host) const {
  const int lanes = plan_.cut().lanes;
  std::vector<std::vector<int>> lists(static_cast<size_t>(lanes) * domains());
  std::vector<bool> listed(cluster_.size);
  for (int host = 0; host < domains(); ++host) {
    for (int lane = 0; lane < lanes; ++lane) {
      lists[lane * domains() + host].push_back(owner(host, lane));
      listed[owner(host, lane)] = true;
    }
    for (int turn = 0; const int rank : cluster_.hosts.domains[host])
      if (!listed[rank]) lists[turn++ % lanes * domains() + host].push_back(rank);
  }
  std::rotate(lists.begin(), lists.begin() + first_host, lists.end());
  Cells cells;
  for (const std::vector<int>& list : lists) {
    cells.parts.insert(cells.parts.end(), list.begin(), list.end());
    cells.bounds.push_back(static_cast<int>(cells.parts.size()));
  }
  return cells;
}

// A reduce-scatter in each team on the way up. Gives what this rank has at the top.
Share Levels::gather(int each, Place own) {
  Share mine{0, plan_.cut().lanes * each, own, plan_.accumulator()};
  for (size_t level = 0; level < inner_levels(); ++level) {
    mine.each /= owners_[level];
    // A host of one rank still makes a partial result, since the others take what it sends for one.
    if (teams_[level].size() > 1 || mine.own != mine.result)
      plan_.in_slices([&] { all_pairs_reduce_scatter(plan_, teams_[level], owners_[level], mine); });
    mine.first = mine.of(teams_[level].me()).first;
    mine.own = mine.result;
  }
  return {mine.first, 1, mine.own};
}

// An allgather in each team on the way down.
void Levels::spread(int each, int holder) {
  std::vector<Share> shares;
  Share mine{0, plan_.cut().lanes * each, output};
  for (size_t level = 0; level < inner_levels(); ++level) {
    mine.each /= owners_[level];
    shares.push_back(mine);
    mine.first = mine.of(teams_[level].me()).first;
  }
  for (size_t level = shares.size(); level-- > 0;)
    plan_.in_slices([&] { all_pairs_allgather(plan_, teams_[level], owners_[level], shares[level], holder); });
}

void Levels::hand_out(const Cells& cells, int first_host) {
  const int host = cluster_.hosts.domain_of[rank_];
  plan_.in_slices([&] {
    for (int lane = 0; lane < plan_.cut().lanes; ++lane) {
      const int cell = lane * domains() + host - first_host, holder = owner(host, lane);
      for (int index = cells.bounds[cell + 1]; index-- > cells.bounds[cell];) {
        const int part = cells.parts[index];
        if (holder == rank_)
          plan_.reduce({part}, {at(plan_.accumulator(), cells.packed ? index : part)},
                       part == rank_ ? output : from(part));
        else if (part == rank_)
          plan_.receive({part}, holder);
      }
    }
  });
}

// Unless the cut allows wider messages, each has one part.
template <class Steps>
void Levels::on_vector(Steps steps) {
  const Cut& cut = plan_.cut();
  if (cut.widest > 1 || cut.parts == 1) return steps();
  Cells cells;
  for (int part = 0; part < cut.parts; ++part) {
    cells.parts.push_back(part % cut.stripes * (cut.parts / cut.stripes) + part / cut.stripes);
    cells.bounds.push_back(part + 1);
  }
  plan_.in_cells(cells, steps);
}

void Levels::allreduce(const Across& across) {
  const int each = plan_.cut().parts / plan_.cut().lanes;
  on_vector([&] {
    const Share share = gather(each, input);
    if (top()) across(*top(), share);
    spread(each);
  });
}

void Levels::reduce(const Across& across) {
  const int root = plan_.call().root, domain = root_domain();
  const Place result = rank_ == root ? output : Place{Buffer::scratch};
  on_vector([&] {
    Share share = gather(1, input);
    share.result = result;
    if (top()) across(*top(), share);
  });
  plan_.in_slices([&] {
    for (int lane = 0; lane < plan_.cut().lanes; ++lane) {
      const int holder = owner(domain, lane);
      if (holder == rank_ && rank_ != root) plan_.send({lane}, result, root);
      if (holder != rank_ && rank_ == root) plan_.receive({lane}, holder);
    }
  });
}

void Levels::broadcast(const Across& across) {
  const int root = plan_.call().root, domain = root_domain();
  plan_.in_slices([&] {
    for (int lane = 0; lane < plan_.cut().lanes; ++lane) {
      const int holder = owner(domain, lane);
      if (holder != rank_ && rank_ == root) plan_.send({lane}, output, holder);
      if (holder == rank_ && rank_ != root) plan_.receive({lane}, root);
    }
  });
  if (top()) across(*top(), {lane_, 1, output});
  on_vector([&] { spread(1, root); });
}

void Levels::barrier(const Across& across) {
  const auto led = std::span(teams_).first(teams_.size() - 1);
  for (const Group& team : led)
    for (int member = 1; member < team.size(); ++member) plan_.await(team.rank(member));
  if (top()) {
    across(*top(), {});
  } else {
    plan_.signal(teams_.back().rank(0));
    plan_.await(teams_.back().rank(0));
  }
  for (auto team = led.rbegin(); team != led.rend(); ++team)
    for (int member = 1; member < team->size(); ++member) plan_.signal(team->rank(member));
}

void Levels::reduce_scatter(const Across& across) {
  const Cells cells = rank_parts();
  plan_.in_cells(cells, [&] {
    Share share = gather(domains(), input);
    share.result = plan_.accumulator();
    if (top()) across(*top(), share);
  });
  hand_out(cells);
}

// Each rank first lays its input out in scratch, host by host.
void Levels::pooled_reduce_scatter(std::span<const size_t> counts, bool rotated, const Across& across) {
  const int first_host = rotated ? cluster_.hosts.domain_of[rank_] : 0;
  Cells cells = rank_parts(first_host);
  cells.packed = true;
  const Place sum = plan_.accumulator();
  for (const int part : cells.parts) plan_.add_slot(counts.empty() ? plan_.call().count : counts[part]);
  for (int first = 0, end = 1; first < cluster_.size; first = end++) {
    while (counts.empty() && end < cluster_.size && cells.parts[end] == cells.parts[end - 1] + 1) ++end;
    plan_.reduce({cells.parts[first], end - first}, {input}, at(sum, first));
  }
  plan_.in_cells(cells, [&] {
    Share share = gather(domains(), sum);
    share.result = sum;
    if (!top()) return;
    std::vector<int> leaders(domains());
    for (int host = 0; host < domains(); ++host) leaders[host] = top()->rank(first_host + host);
    across(Group(top()->me() - first_host, std::move(leaders)), share);
  });
  hand_out(cells, first_host);
}

void Levels::allgather(const Across& across) {
  const Cells cells = rank_parts();
  const int host = cluster_.hosts.domain_of[rank_];
  if (top()) plan_.copy({rank_}, input, output);
  plan_.in_slices([&] {
    for (int lane = 0; lane < plan_.cut().lanes; ++lane) {
      const int cell = lane * domains() + host, holder = owner(host, lane);
      for (int index = cells.bounds[cell] + 1; index < cells.bounds[cell + 1]; ++index) {
        if (holder == rank_) plan_.receive({cells.parts[index]}, cells.parts[index]);
        if (cells.parts[index] == rank_) plan_.send({rank_}, input, holder);
      }
    }
  });
  plan_.in_cells(cells, [&] {
    if (top()) across(*top(), {lane_ * domains(), 1, output});
    spread(domains());
  });
}

// A domain's leader is its first rank, but the root leads those that it is in. Each leader's sends are one step, so
// that on a host it writes a block once for all who follow it.
void broadcast_from_root(Builder& plan, const Cluster& cluster, int rank,
                         const std::function<void(const Group&, int)>& across) {
  const int root = plan.call().root;
  std::vector<std::pair<Group, int>> teams;  // with the place of the leader
  const Path firsts(cluster.levels.size());
  for (int member = rank, origin = root; const Level& level : cluster.levels) {
    const int domain = level.domain_of[member];
    std::vector<int> ranks;
    for (const int other : level.domains[domain])
      ranks.push_back(other == origin ? root : follow(cluster, teams.size(), other, firsts));
    const int leader = domain == level.domain_of[origin] ? level.place_of[origin] : 0;
    teams.emplace_back(Group(level.place_of[member], std::move(ranks)), leader);
    if (level.place_of[member] != leader) break;
    member = domain, origin = level.domain_of[origin];
  }
  if (teams.size() == cluster.levels.size()) {
    across(teams.back().first, teams.back().second);
    teams.pop_back();
  }
  plan.in_slices([&] {
    for (int part = 0; part < plan.cut().parts; ++part)
      for (auto team = teams.rbegin(); team != teams.rend(); ++team)
        knomial_broadcast(plan, team->first, team->second, kFanOut, {part});
  });
}

}  // namespace tutti::plan
