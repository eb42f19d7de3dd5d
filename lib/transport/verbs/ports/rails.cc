#include "lib/transport/verbs/ports/rails.h"

#include <algorithm>
#include <tuple>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr size_t kUnaskedRails = 2;
constexpr unsigned kRounds = 3;  // each may take 2 s

// Lower is better, and the same at both ends. Ports that a user named are taken as equally fast and near.
auto merit(const Rail& rail) {
  const bool named = rail.local.named || rail.remote.named;
  const auto distance = [](const PortOffer& port) { return port.named ? 0 : port.distance; };
  return std::tuple(named ? 0 : -int64_t{std::min(rail.local.megabits, rail.remote.megabits)}, !rail.path.same_subnet,
                    distance(rail.local) + distance(rail.remote), rail.path.source.kind());
}

// The local entry. Both ends come to the same partition: one of two full members if there is one, early in both tables.
std::optional<Partition> common_partition(const PortOffer& local, const PortOffer& remote) {
  std::optional<Partition> best;
  std::tuple<int, int, int> best_order;
  for (const Partition& here : local.partitions) {
    for (const Partition& there : remote.partitions) {
      const int limited = !here.full_member() + !there.full_member();
      if (!here.number() || here.number() != there.number() || limited == 2) continue;
      const std::tuple order(limited, here.index + there.index, here.number());
      if (best && best_order <= order) continue;
      best = here;
      best_order = order;
    }
  }
  return best;
}

std::string end_text(const PortOffer& port, const verbs::Gid& gid) {
  const bool lid = port.address.link_layer == verbs::LinkLayer::infiniband;
  return text(port.name(), lid ? text(" LID ", port.address.lid) : "", " ", gid.text());
}

}  // namespace

std::string Rail::text() const {
  return core::text(end_text(local, path.source), " here and ", end_text(remote, path.destination), " there, MTU ",
                    path.mtu, partition.key == 0xffff ? "" : core::text(", P_Key 0x", std::hex, partition.key));
}

std::vector<Rail> choose_rails(std::span<const PortOffer> local, std::span<const PortOffer> remote, bool first,
                               unsigned round) {
  std::vector<Rail> pairs;
  for (const PortOffer& one : first ? local : remote) {
    for (const PortOffer& other : first ? remote : local) {
      const PortOffer &here = first ? one : other, &there = first ? other : one;
      const auto path = verbs::find_path(here.address, there.address);
      const auto partition = common_partition(here, there);
      if (path && partition) pairs.push_back({here, there, *path, *partition});
    }
  }
  // Where a cluster has separate networks that look alike, ports of one name are on the same one.
  const auto order = [](const Rail& rail) {
    return std::tuple(merit(rail), !(rail.local.named && rail.remote.named) && rail.local.name() != rail.remote.name());
  };
  std::stable_sort(pairs.begin(), pairs.end(), [&](auto& one, auto& other) { return order(one) < order(other); });

  std::vector<Rail> rails;
  for (const Rail& pair : pairs) {
    const bool named = pair.local.named || pair.remote.named;
    if (rails.size() == (named ? kMaxRails : kUnaskedRails) || (!named && merit(pair) != merit(pairs.front()))) break;
    const auto shares_a_port = [&](const Rail& rail) {
      return rail.local.name() == pair.local.name() || rail.remote.name() == pair.remote.name();
    };
    if (std::none_of(rails.begin(), rails.end(), shares_a_port)) rails.push_back(pair);
  }
  if (round == 0) return rails;

  std::erase_if(pairs, [&](const Rail& pair) {
    return std::ranges::any_of(rails, [&](const Rail& tried) {
      return tried.local.name() == pair.local.name() && tried.remote.name() == pair.remote.name();
    });
  });
  std::stable_partition(pairs.begin(), pairs.end(),
                        [](const Rail& pair) { return pair.local.name() == pair.remote.name(); });
  const size_t begin = round < kRounds ? std::min(pairs.size(), (round - 1) * kMaxRails) : pairs.size();
  const auto batch = std::span(pairs).subspan(begin, std::min(kMaxRails, pairs.size() - begin));
  return {batch.begin(), batch.end()};
}

}  // namespace tutti::core
