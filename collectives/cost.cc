#include "collectives/cost.h"

#include <map>

namespace tutti::plan {

Cluster::Cluster(const std::vector<int>& labels, LinkCost local, LinkCost remote, size_t chunk)
    : size(static_cast<int>(labels.size())), local(local), remote(remote), chunk(chunk), smallest_host(size) {
  std::map<int, size_t> index;
  for (int rank = 0; rank < size; ++rank) {
    const auto [entry, fresh] = index.try_emplace(labels[rank], hosts.size());
    if (fresh) hosts.emplace_back();
    hosts[entry->second].push_back(rank);
  }
  for (const auto& host : hosts) {
    smallest_host = std::min(smallest_host, static_cast<int>(host.size()));
    largest_host = std::max(largest_host, static_cast<int>(host.size()));
  }
}

}  // namespace tutti::plan
