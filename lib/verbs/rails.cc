#include "lib/verbs/rails.h"

#include <algorithm>
#include <tuple>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr size_t kUnaskedRails = 2;

// Lower is better, and the same at both ends. Ports that a user named are taken as equally fast and near.
auto merit(const Rail& rail) {
  const bool named = rail.local.named || rail.remote.named;
  const auto distance = [](const PortOffer& port) { return port.named ? 0 : port.distance; };
  return std::tuple(named ? 0 : -int64_t{std::min(rail.local.megabits, rail.remote.megabits)}, !rail.path.same_subnet,
                    distance(rail.local) + distance(rail.remote), rail.path.source.kind());
}

std::string end_text(const PortOffer& port, const verbs::Gid& gid) {
  const bool lid = port.address.link_layer == verbs::LinkLayer::infiniband;
  return text(port.name(), lid ? text(" LID ", port.address.lid) : "", " ", gid.text());
}

}  // namespace

std::string Rail::text() const {
  return core::text(end_text(local, path.source), " here and ", end_text(remote, path.destination), " there, MTU ",
                    path.mtu);
}

std::vector<Rail> choose_rails(std::span<const PortOffer> local, std::span<const PortOffer> remote, bool first) {
  std::vector<Rail> pairs;
  for (const PortOffer& one : first ? local : remote) {
    for (const PortOffer& other : first ? remote : local) {
      const PortOffer &here = first ? one : other, &there = first ? other : one;
      if (const auto path = verbs::find_path(here.address, there.address)) pairs.push_back({here, there, *path});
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
  return rails;
}

}  // namespace tutti::core
