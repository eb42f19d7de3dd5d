#include "collectives/cost.h"

#include <bit>
#include <map>
#include <numeric>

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

// Where the runs of `length` ranks start, or with no length those that lie on one host; and then the size.
std::vector<int> run_starts(const Level& hosts, int length, int& most_on_a_host) {
  const int size = static_cast<int>(hosts.domain_of.size());
  std::vector<int> starts, on_host(hosts.domains.size());
  for (int rank = 0; rank < size; ++rank) {
    if (length ? rank % length != 0 : rank > 0 && hosts.domain_of[rank] == hosts.domain_of[rank - 1]) continue;
    starts.push_back(rank);
    most_on_a_host = std::max(most_on_a_host, ++on_host[hosts.domain_of[rank]]);
  }
  starts.push_back(size);
  return starts;
}

bool has_subtrees(const Level& level) {
  const auto full = [&](const std::vector<int>& domain) { return std::ssize(domain) == level.largest; };
  return level.domains.size() == 1 || (std::has_single_bit(static_cast<unsigned>(level.largest)) &&
                                       std::all_of(level.domains.begin(), level.domains.end() - 1, full));
}

}  // namespace

size_t network_block(const LinkCost& link, size_t most) {
  constexpr double kOverheads = 24;
  const double bytes = std::max(kOverheads * link.overhead / link.per_byte, window_bytes(link) / kMostBlocksInFlight);
  if (!(bytes < static_cast<double>(most))) return most;
  return std::min(most, std::bit_ceil(std::max(static_cast<size_t>(bytes), kLeastChunk)));
}

Cluster::Cluster(const std::vector<int>& labels, LinkCost local, LinkCost remote, Chunks chunks,
                 const std::vector<Locality>& localities)
    : size(static_cast<int>(labels.size())), local(local), remote(remote), chunks(chunks) {
  std::vector<int> firsts(size);
  std::iota(firsts.begin(), firsts.end(), 0);
  std::vector<int> ranks = firsts;
  hosts = join(ranks, [&](int rank) { return labels[rank]; });
  if (hosts.largest == 1 && size > 1) this->chunks.local = chunks.remote;

  const auto add = [&](Level level) {
    if (level.largest == 1) return;
    consecutive &= std::ranges::is_sorted(level.domain_of);
    aligned &= consecutive && has_subtrees(level);
    levels.push_back(std::move(level));
  };
  for (int depth = localities.empty() ? 0 : static_cast<int>(Locality().size()); depth >= 0; --depth) {
    add(join(firsts, [&](int rank) {
      Locality within{};
      if (depth > 0) std::copy_n(localities[rank].begin(), depth, within.begin());
      return std::pair(labels[rank], within);
    }));
  }
  add(join(firsts, [](int /*rank*/) { return 0; }));

  runs = run_starts(hosts, 0, most_runs);
  unsigned bits = std::bit_ceil(static_cast<unsigned>(size));
  for (size_t run = 1; run + 1 < runs.size(); ++run) bits |= runs[run];
  subtrees = run_starts(hosts, 1 << std::countr_zero(bits), most_subtrees);
}

}  // namespace tutti::plan
