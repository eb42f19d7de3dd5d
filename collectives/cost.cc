#include "collectives/cost.h"

#include <map>

namespace tutti::plan {
namespace {

// Joins the members whose first ranks have equal keys, and leaves in `firsts` the first rank of each domain.
template <class Key>
Level join(std::vector<int>& firsts, Key key) {
  Level level;
  std::vector<int> leaders;
  std::map<decltype(key(0)), int> numbers;
  for (const int rank : firsts) {
    const auto [entry, fresh] = numbers.try_emplace(key(rank), level.domains.size());
    if (fresh) level.domains.emplace_back(), leaders.push_back(rank);
    std::vector<int>& domain = level.domains[entry->second];
    level.place_of.push_back(static_cast<int>(domain.size()));
    domain.push_back(static_cast<int>(level.domain_of.size()));
    level.domain_of.push_back(entry->second);
  }
  const auto [least, most] = std::ranges::minmax_element(level.domains, {}, &std::vector<int>::size);
  level.smallest = static_cast<int>(least->size());
  level.largest = static_cast<int>(most->size());
  firsts = std::move(leaders);
  return level;
}

}  // namespace

Cluster::Cluster(const std::vector<int>& labels, LinkCost local, LinkCost remote, size_t chunk,
                 const std::vector<Locality>& localities)
    : size(static_cast<int>(labels.size())), local(local), remote(remote), chunk(chunk) {
  std::map<int, int> ranks_by_host;
  for (const int label : labels) largest_host = std::max(largest_host, ++ranks_by_host[label]);
  hosts = static_cast<int>(ranks_by_host.size());

  std::vector<int> firsts(size);
  for (int rank = 0; rank < size; ++rank) firsts[rank] = rank;
  const auto add = [&](Level level) {
    if (level.largest > 1) levels.push_back(std::move(level));
  };
  for (int depth = localities.empty() ? 0 : static_cast<int>(Locality().size()); depth >= 0; --depth) {
    add(join(firsts, [&](int rank) {
      Locality within{};
      if (depth > 0) std::copy_n(localities[rank].begin(), depth, within.begin());
      return std::pair(labels[rank], within);
    }));
  }
  add(join(firsts, [](int /*rank*/) { return 0; }));
}

}  // namespace tutti::plan
