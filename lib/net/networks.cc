#include "lib/net/networks.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

// Empty unless every machine has an interface that fits, with an address of its own.
template <class Fits>
SharedNetwork gather_interfaces(std::span<const std::vector<Interface>> machines, Fits fits) {
  SharedNetwork network;
  std::set<std::array<uint8_t, 16>> addresses;
  for (const std::vector<Interface>& machine : machines) {
    const auto found = std::ranges::find_if(machine, fits);
    if (found == machine.end() || !addresses.insert(found->address.bytes).second) return {};
    network.push_back(*found);
  }
  return network;
}

bool share_an_interface(const SharedNetwork& one, const SharedNetwork& other) {
  for (size_t machine = 0; machine < one.size(); ++machine)
    if (one[machine].name == other[machine].name) return true;
  return false;
}

}  // namespace

std::vector<SharedNetwork> shared_networks(std::span<const std::vector<Interface>> machines, size_t most) {
  std::vector<SharedNetwork> networks(1);
  for (const std::vector<Interface>& machine : machines) networks[0].push_back(machine[0]);
  for (const Interface& first : machines[0]) {
    SharedNetwork network = gather_interfaces(machines, [&](const Interface& one) { return first.holds(one.address); });
    if (network.empty())
      network = gather_interfaces(machines, [&](const Interface& one) {
        return one.name == first.name && one.address.family == first.address.family;
      });
    const auto overlaps = [&](const SharedNetwork& earlier) { return share_an_interface(network, earlier); };
    if (!network.empty() && networks.size() < most && std::ranges::none_of(networks, overlaps))
      networks.push_back(std::move(network));
  }
  return networks;
}

std::vector<size_t> fastest_networks(std::span<const SharedNetwork> networks, std::span<const double> rates,
                                     size_t most) {
  constexpr double kAboutAsFast = 1.5;  // stripes are equal, so a network of half the rate would add nothing
  const double best = std::ranges::max(rates);
  if (best == 0) return {0};
  const auto reported = [&](size_t at) { return std::ranges::min(networks[at], {}, &Interface::megabits).megabits; };
  std::vector<size_t> chosen;
  uint32_t highest = 0;
  for (size_t at = 0; at < networks.size(); ++at) {
    if (rates[at] * kAboutAsFast < best) continue;
    chosen.push_back(at);
    highest = std::max(highest, reported(at));
  }
  std::erase_if(chosen, [&](size_t at) { return reported(at) != 0 && reported(at) * kAboutAsFast < highest; });
  chosen.resize(std::min(chosen.size(), most));
  return chosen;
}

double round_rate(double bits_per_second) {
  constexpr std::array kSteps{1.0, 1.6, 2.5, 4.0, 6.3};
  const auto step = static_cast<size_t>(std::lround(kSteps.size() * std::log10(std::max(bits_per_second, 1.0))));
  double rounded = kSteps.at(step % kSteps.size());
  for (size_t power = 0; power < step / kSteps.size(); ++power) rounded *= 10;
  return rounded;
}

std::string rate_text(double bits_per_second) {
  return bits_per_second < 1e9 ? text(bits_per_second / 1e6, " Mbit/s") : text(bits_per_second / 1e9, " Gbit/s");
}

}  // namespace tutti::core
