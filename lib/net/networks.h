// Which networks some machines share, and which of those to use. Every rank comes to the same from the same facts.
#pragma once

#include <span>
#include <vector>

#include "lib/net/interfaces.h"

namespace tutti::core {

using SharedNetwork = std::vector<Interface>;  // one for each machine

// Each machine's first interface is known to work, and together they are the first network. Another has one subnet on
// all machines, or else one name, as where it is routed. No address may be on two machines, as docker0's is.
std::vector<SharedNetwork> shared_networks(std::span<const std::vector<Interface>> machines, size_t most);

// The fastest by `rates`, and those that are about as fast. One core cannot tell fast cards apart, so the speeds that
// they report decide among those. A rate of 0 rules a network out, and the first is the last resort.
std::vector<size_t> fastest_networks(std::span<const SharedNetwork> networks, std::span<const double> rates,
                                     size_t most);

// The nearest of 1, 1.6, 2.5, 4 and 6.3 times a power of ten. Usual rates are among those, so runs mostly agree.
double round_rate(double bits_per_second);
std::string rate_text(double bits_per_second);  // "400 Mbit/s"

}  // namespace tutti::core
