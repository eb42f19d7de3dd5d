// The machines form a ring, in which each dials the next on every network. So every machine is dialled once, and the
// time does not grow with their number. They then time streams in pairs.
#include "lib/bootstrap/network_choice.h"

#include <cmath>
#include <thread>

#include "lib/net/networks.h"
#include "lib/net/rate_probe.h"

namespace tutti::core {
namespace {

constexpr std::array<Duration, 3> kProbeTimes{kLeastProbeTime, 20ms, 150ms};  // each only if the last was disturbed

// Gives each machine's records, from its first rank.
template <class Record>
std::vector<std::vector<Record>> gather_by_machine(Bootstrap& bootstrap, std::span<const NetworkMachine> machines,
                                                   const std::vector<Record>& mine) {
  const size_t bytes = mine.size() * sizeof(Record);
  const std::string all = bootstrap.allgather({reinterpret_cast<const char*>(mine.data()), bytes});
  std::vector<std::vector<Record>> records(machines.size(), mine);
  for (size_t at = 0; at < machines.size(); ++at)
    all.copy(reinterpret_cast<char*>(records[at].data()), bytes, machines[at].first() * bytes);
  return records;
}

// No machine has two streams, as the requests for one would queue behind the other. Machines that share a kernel share
// its cores, of which a stream needs two.
bool times_a_stream(std::span<const NetworkMachine> machines, size_t own) {
  uint32_t streams = 0;
  for (size_t at = 0; at < own; at += 2) streams += machines[at].kernel == machines[own].kernel;
  return own % 2 == 0 && own + 1 < machines.size() && streams < std::max(machines[own].cores / 2, 1U);
}

class NetworkSurvey {
 public:
  NetworkSurvey(Bootstrap& bootstrap, const Roster& roster, std::span<const NetworkMachine> machines)
      : bootstrap_(bootstrap), roster_(roster), machines_(machines), key_(digest(text("probe", bytes_of(roster.key)))) {
    while (!std::ranges::binary_search(machines_[own_].ranks, roster.rank)) ++own_;
  }

  // The port of a machine's first interface is its listener's, or 0.
  void exchange(std::vector<Interface> own, size_t most) {
    own.resize(most);
    if (machines_[own_].first() == roster_.rank) {
      Descriptor socket = most > 1 ? listen_anywhere(0) : listen_at(Address(own[0].address));
      own[0].address.port = local_address(socket).port;
      if (socket) listener_.emplace(std::move(socket), key_, Identity{Purpose::link}, 0);
    }
    networks_ = shared_networks(gather_by_machine(bootstrap_, machines_, own), kMostNetworks);
    rates_.resize(networks_.size());
  }

  bool has_choice() const { return networks_.size() > 1; }

  void measure() {
    if (std::ranges::any_of(networks_[0], [](const Interface& one) { return one.address.port == 0; })) return;
    for (const Duration time : kProbeTimes) {
      results_.clear();
      for (const auto& one : gather_by_machine(bootstrap_, machines_, std::vector{probe(time)}))
        results_.push_back(one[0]);
      if (rate_of(0, true) > 0) break;
    }
    const bool calm = rate_of(0, true) > 0;
    for (size_t network = 0; network < networks_.size(); ++network) rates_[network] = rate_of(network, calm);
  }

  NetworkChoice choose() const {
    const std::vector<size_t> chosen = fastest_networks(networks_, rates_, kMostTcpRails);
    NetworkChoice choice{.rails = {.keepalive = roster_.keepalive}};
    std::string& names = choice.rails.name;
    double slowest = HUGE_VAL;
    for (size_t network = 0; network < networks_.size(); ++network) {
      const Interface& own = networks_[network][own_];
      if (std::ranges::count(chosen, network)) {
        names += text(names.empty() ? "" : " and ", own.name.data());
        if (chosen.back() != 0) choice.rails.addresses.push_back(network ? own.address : IpAddress{});
        slowest = std::min(slowest, rates_[network]);
      } else {
        choice.others += text("; ", own.name.data(), rates_[network] > 0 ? " has " : " does not join all hosts",
                              rates_[network] > 0 ? rate_text(round_rate(8 * rates_[network])) : "");
      }
    }
    if (slowest == 0) return choice;
    const double bits = round_rate(8 * slowest) * static_cast<double>(chosen.size());
    names += text(" at ", rate_text(bits), chosen.size() > 1 ? " together" : "");
    choice.cost = plan::Costs{}.tcp;
    choice.cost->per_byte = 8 / bits;
    // The built-in latency is that of the software at both ends. Doubling it hides the noise in what the wire adds.
    choice.cost->latency *= std::exp2(std::floor(std::log2(1 + round_trip() / 2 / choice.cost->latency)));
    return choice;
  }

 private:
  size_t next(size_t machine) const { return (machine + 1) % machines_.size(); }

  // The other ranks sleep, as in MPI's allgather they would spin on cores that the probe may need.
  ProbeResult probe(Duration time) {
    const Time end = Clock::now() + std::min(time, kProbeTimes[1]);
    ProbeResult result;
    if (listener_) {
      std::vector<IpAddress> peer;
      for (const SharedNetwork& network : networks_) {
        const IpAddress address = network[next(own_)].address.with_port(networks_[0][next(own_)].address.port);
        peer.push_back(peer.empty() || network[own_].holds(source_for(address)) ? address : IpAddress{});
      }
      result = probe_rates(*listener_, key_, peer, times_a_stream(machines_, own_) ? time : 0s);
    }
    std::this_thread::sleep_until(end);
    return result;
  }

  // That of the slowest calm pair, but for the few among many that something has held up. A disturbed pair gives only
  // a lower bound, so of those the fastest counts. 0 unless all were reached.
  double rate_of(size_t network, bool only_calm) const {
    constexpr size_t kPairsForAnOutlier = 16;
    std::vector<double> rates;
    for (size_t machine = 0; machine < machines_.size(); ++machine) {
      const ProbeResult& result = results_[machine];
      double rate = result.rates.at(network);
      if (rate == 0) return 0;
      if (std::isinf(rate) || (only_calm && (result.disturbed || results_[next(machine)].disturbed))) continue;
      if (result.latency_bound >> network & 1) {
        const uint32_t reported =
            std::min(networks_[network][machine].megabits, networks_[network][next(machine)].megabits);
        rate = std::max(rate, std::min(reported ? reported * 1e6 / 8 : HUGE_VAL, 1 / plan::Costs{}.tcp.per_byte));
      }
      rates.push_back(rate);
    }
    std::ranges::sort(rates);
    return rates.empty() ? 0 : only_calm ? rates[rates.size() / kPairsForAnOutlier] : rates.back();
  }

  double round_trip() const {
    std::vector<double> times;
    for (const ProbeResult& result : results_)
      if (!std::isinf(result.rates[0])) times.push_back(result.round_trip);
    std::ranges::sort(times);
    return times[(times.size() - 1) / 2];
  }

  Bootstrap& bootstrap_;
  const Roster& roster_;
  const std::span<const NetworkMachine> machines_;
  const Key key_;
  size_t own_ = 0;
  std::optional<Acceptor> listener_;
  std::vector<SharedNetwork> networks_;
  std::vector<ProbeResult> results_;  // by machine
  std::vector<double> rates_;         // by network, in bytes per second
};

}  // namespace

NetworkChoice choose_network(Bootstrap& bootstrap, const Roster& roster, std::span<const NetworkMachine> machines,
                             std::vector<Interface> own, size_t most, bool wants_cost) {
  NetworkSurvey survey(bootstrap, roster, machines);
  survey.exchange(std::move(own), most);
  if (wants_cost || survey.has_choice()) survey.measure();
  return survey.choose();
}

}  // namespace tutti::core
