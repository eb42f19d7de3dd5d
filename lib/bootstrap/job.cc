#include "lib/bootstrap/job.h"

#include <bit>
#include <map>

#include "lib/bootstrap/addresses.h"
#include "lib/bootstrap/network_choice.h"
#include "lib/bootstrap/reach.h"
#include "lib/net/key_exchange.h"
#include "lib/settings/tuning.h"
#include "lib/topology/topology.h"
#include "lib/transport/shm/segment.h"

namespace tutti::core {
namespace {

using Scope = TransportRow::Scope;
using Obstacles = std::array<std::string, kMostTransports>;  // why this rank cannot use each

bool names(const Settings& settings, Scope scope) { return settings.transport && settings.transport->scope == scope; }

struct Port {
  int32_t status;
  std::array<Ability, kMostTransports> abilities;  // by row
  IpAddress address;
  uint16_t interfaces, names_interface;
};

// Runs the probe of a transport that may be needed. Gives why it failed, unless the transport was asked for by name.
template <class Probe>
std::string probe(const Settings& settings, const TransportRow& transport, Probe work) {
  try {
    if (settings.transport == &transport || !settings.transport) work();
    return "";
  } catch (const Error& error) {
    if (settings.transport == &transport) throw;
    return error.what();
  }
}

// The key itself never travels, as others may be able to read what carries the rounds.
Key agree_on_key(Rounds& rounds, RingKeyAgreement& agreement, const std::vector<Profile>& profiles, size_t rank) {
  const size_t size = profiles.size();
  const Key &left = profiles[(rank + size - 1) % size].public_key, &right = profiles[(rank + 1) % size].public_key;
  return size == 1 ? random_key() : agreement.finish(rounds.gather(agreement.difference(left, right)), rank);
}

// Labels the ranks that share memory, and returns the most that do.
int label_hosts(Job& job, const Settings& settings, const std::vector<Profile>& profiles) {
  const bool shares = !settings.transport || names(settings, Scope::host);
  std::map<uint64_t, std::vector<int>> hosts;
  for (size_t rank = 0; rank < profiles.size(); ++rank) {
    auto& host = hosts[profiles[rank].host];
    if (shares && profiles[rank].has_shm) host.push_back(static_cast<int>(rank));
    job.hosts.push_back(shares && profiles[rank].has_shm ? host[0] : static_cast<int>(rank));
    if (names(settings, Scope::host) && job.hosts.back() != 0)
      fail(TUTTI_ERR_SETTING, "TUTTI_TRANSPORT is shm, but ", job.roster.describe(0), " and ",
           job.roster.describe(static_cast<int>(rank)), " are on different hosts, or cannot share memory");
  }
  size_t most = 1;
  for (const auto& host : hosts) most = std::max(most, host.second.size());
  return static_cast<int>(most);
}

std::vector<int> ranks_sharing_memory(const Job& job) {
  std::vector<int> ranks;
  for (int member = 0; member < job.roster.size(); ++member)
    if (job.hosts[member] == job.hosts[job.roster.rank]) ranks.push_back(member);
  return ranks;
}

// A host's first rank makes the file, empty, and leaves it with each of the others. After the next round they all have
// it.
Descriptor hand_out_segment(const Job& job, const std::vector<Profile>& profiles, const shm::FdChannel& fd_channel) {
  const std::vector<int> ranks = ranks_sharing_memory(job);
  if (ranks.size() == 1 || ranks[0] != job.roster.rank) return {};
  Descriptor file = make_shared_file(0);
  for (const int member : std::span(ranks).subspan(1))
    fd_channel.send(local_listener_address(profiles[member].public_key), shm::FdChannel::FdKind::segment, file.get());
  return file;
}

void share_segment(Rounds& rounds, Job& job, Descriptor file, shm::FdChannel fd_channel) {
  struct Ready {
    int32_t status;
  };
  rounds.attempt([&] {
    std::vector<int> ranks = ranks_sharing_memory(job);
    if (ranks.size() == 1) return;
    if (!file) file = fd_channel.take(ranks[0], shm::FdChannel::FdKind::segment);
    job.transports.segment = std::make_shared<shm::Segment>(std::move(file), std::move(ranks), job.roster.rank,
                                                            job.chunks.local, std::move(fd_channel));
  });
  rounds.unless_failed(rounds.gather_status(Ready{}));
}

std::vector<NetworkMachine> list_machines(const std::vector<Profile>& profiles) {
  std::vector<NetworkMachine> machines;
  std::map<uint64_t, size_t> places;
  for (int rank = 0; rank < std::ssize(profiles); ++rank) {
    const Profile& profile = profiles[rank];
    const auto [place, fresh] = places.emplace(profile.machine, machines.size());
    if (fresh) machines.push_back({{}, profile.cores.kernel, profile.kernel_cores});
    machines[place->second].ranks.push_back(rank);
  }
  return machines;
}

void share_machine(Job& job, const std::vector<Profile>& profiles) {
  std::vector<Cores> cores;
  for (const Profile& profile : profiles) {
    cores.push_back(profile.cores);
    job.localities.push_back(profile.locality);
  }
  job.sharing = share_cores(cores, job.roster.rank);
  job.transports.crowded = job.sharing.crowded;
  job.cache_share = cache_sizes().last_level / job.sharing.ranks;
  // Where ranks take turns on a core, every round costs a switch between processes.
  if (job.sharing.any_crowded()) job.costs.shm.latency *= 10;
}

// Takes the best that every rank can use, and gives what they all can do with it.
Ability choose_transport(Job& job, const std::vector<Port>& ports, const Obstacles& obstacles, const Log& log) {
  std::string passed_over;
  bool others_could = false;
  for (size_t row = 0; row < all_transports().size(); ++row) {
    const auto payload = [&](const Port& port) { return port.abilities[row].payload; };
    const auto megabits = [&](const Port& port) { return port.abilities[row].megabits; };
    const auto weakest = std::ranges::min_element(ports, {}, payload);
    if (payload(*weakest)) {
      job.network = &all_transports()[row];
      const std::string line = text("using ", job.network->scope == Scope::ip ? "TCP" : job.network->traits.name,
                                    " between hosts: ", passed_over);
      if (!passed_over.empty()) others_could ? log.warn(line) : log.info(line);
      return {payload(*weakest), megabits(std::ranges::min(ports, {}, megabits))};
    }
    if (!passed_over.empty() || weakest - ports.begin() != job.roster.rank) continue;
    passed_over = obstacles[row];
    others_could = std::ranges::any_of(ports, payload);
  }
  return {};
}

}  // namespace

plan::Chunks default_chunks(size_t level2_cache, int ranks_sharing_memory, size_t remote_limit) {
  constexpr size_t kMostSlices = 8;
  if (ranks_sharing_memory < 2 && remote_limit) return {remote_limit};
  // The slots in flight should take half of a core's own cache. A rank has one for each of its peers, so they shrink as
  // the host fills.
  size_t chunk = std::bit_floor(std::clamp<size_t>(level2_cache / 8, 16 << 10, 128 << 10));
  if (remote_limit) chunk = std::min<size_t>(remote_limit, 64 << 10);
  while (chunk > 8 << 10 && chunk * ranks_sharing_memory > 1 << 20) chunk /= 2;
  return {chunk, std::max(chunk, std::min(remote_limit, kMostSlices * chunk))};
}

plan::Cluster Job::cluster(const std::vector<int>& members) const {
  std::vector<int> labels;
  std::vector<plan::Locality> bound;
  for (const int member : members) {
    labels.push_back(hosts[member]);
    if (!localities.empty()) bound.push_back(localities[member]);
  }
  plan::Cluster cluster(labels, costs.shm, costs.*network->cost, chunks, bound);
  cluster.crowded = sharing.any_crowded();
  if (network->scope != Scope::ip) return cluster;
  cluster.timed = measured.value_or(cluster.remote);
  // Where ranks take turns on a core, the work at a message's two ends does not overlap.
  if (cluster.crowded) cluster.timed->overhead *= 2, cluster.remote.overhead *= 2;
  return cluster;
}

Job agree_on_job(Bootstrap& bootstrap, const Settings& settings, const Log& log, std::optional<Error> trouble) {
  const int rank = bootstrap.rank(), size = bootstrap.size();
  Rounds rounds(bootstrap, std::move(trouble));
  Job job{.transports = {size, log, settings.verbs}};
  const bool piped = is_pipe(settings.tuning);
  plan::Costs tuned = kNoCosts;
  rounds.attempt([&] {
    if (!piped || rank == 0) tuned = load_tuning(settings.tuning, settings.timeout, kNoCosts);
    if (!settings.interface.empty()) interface_address(settings.interface);
  });
  compare_versions_and_settings(rounds, settings, tuned, piped);
  if (piped) tuned = rounds.gather(tuned)[0];
  job.costs = {fill_in(tuned.shm, job.costs.shm), fill_in(tuned.verbs, job.costs.verbs),
               fill_in(tuned.tcp, job.costs.tcp)};

  RingKeyAgreement agreement;
  Profile mine{};
  std::string no_shm;
  Descriptor local_listener;
  rounds.attempt([&] {
    mine = describe_self(settings, bootstrap, agreement.public_key());
    no_shm = probe(settings, all_transports().front(), [&] {
      if (size > 1) try_sharing_memory();
      mine.has_shm = 1;
    });
    if (size == 1) return;
    local_listener = listen_at(local_listener_address(mine.public_key));
    if (!local_listener && (errno == EMFILE || errno == ENFILE)) fail_system("listen on a Unix socket");
  });
  auto profiles = rounds.unless_failed(rounds.gather_status(mine));
  const std::string parting = confirm_local_peers(rounds, profiles, rank, bool(local_listener));
  find_routes(rounds, profiles, settings, rank);

  job.roster = {rank, digest(text(bytes_of(agree_on_key(rounds, agreement, profiles, rank)), settings.secret)),
                settings.keepalive};
  job.roster.minority = settings.minority;
  for (const Profile& profile : profiles)
    job.roster.members.push_back({unfixed(profile.name), profile.pid, profile.host});
  for (int member = 0; member < size; ++member)
    job.transports.tcp.in_clear.push_back(!settings.encrypt.value_or(!job.roster.nearby(member)));
  job.transports.tcp.compress = settings.compress;
  const int sharing = label_hosts(job, settings, profiles);
  const bool one_host = sharing == size && !names(settings, Scope::fabric);
  const bool needs_tcp = names(settings, Scope::ip) || sharing < size;

  shm::FdChannel fd_channel(std::move(local_listener), local_listener_address(mine.public_key), job.roster.key, rank);
  Descriptor segment;
  std::array<Ability, kMostTransports> abilities{};
  Obstacles obstacles;
  const std::vector<NetworkMachine> machines = list_machines(profiles);
  std::vector<Interface> interfaces;
  // Listeners are open before their addresses are out.
  rounds.attempt([&] {
    for (size_t at = 0; const TransportRow& row : all_transports()) {
      if (row.probe && !one_host)
        obstacles[at] = probe(settings, row, [&] { abilities[at] = row.probe(job.transports); });
      ++at;
    }
    if (size == 1) return;
    segment = hand_out_segment(job, profiles, fd_channel);
    if (std::ranges::count(profiles, profiles[rank].host, &Profile::host) > 1) {
      job.listeners.local = listen_at(job.roster.local_address(rank));
      if (!job.listeners.local) fail_system("listen on a Unix socket");
    }
    if (!needs_tcp) return;
    const Address address(choose_address(settings, profiles, rank).with_port(0));
    job.listeners.remote = listen_at(address);
    if (!job.listeners.remote) fail_system("listen at " + address.text());
    if (std::ranges::count(machines, rank, &NetworkMachine::first) && machines.size() > 1)
      interfaces = list_interfaces(local_address(job.listeners.remote));
  });
  const auto ports = rounds.unless_failed(
      rounds.gather_status(Port{0, abilities, local_address(job.listeners.remote),
                                static_cast<uint16_t>(interfaces.size()), !settings.interface.empty()}));
  for (int member = 0; member < size; ++member) job.roster.members[member].address = ports[member].address;
  if (bootstrap.newcomers() > 0 && needs_tcp) try_newcomers_routes(rounds, job.roster, size - bootstrap.newcomers());

  const auto [payload, megabits] = choose_transport(job, ports, obstacles, log);
  const TransportRow& network = *job.network;
  if (megabits && (tuned.*network.cost).per_byte < 0) (job.costs.*network.cost).per_byte = 8e-6 / megabits;
  share_machine(job, profiles);
  const size_t level2 =
      std::ranges::min(profiles, {}, &Profile::level2_cache).level2_cache / job.sharing.most_on_a_core;
  job.chunks = settings.chunk ? plan::Chunks{settings.chunk} : default_chunks(level2, sharing, payload);
  if (network.scope == Scope::fabric && job.chunks.remote > payload) job.chunks = {std::bit_floor(payload)};
  if (network.prepare) network.prepare(job.transports, job.chunks.remote);
  if (sharing > 1) share_segment(rounds, job, std::move(segment), std::move(fd_channel));
  if (machines.size() > 1 && network.scope == Scope::ip) {
    const bool named = std::ranges::any_of(ports, &Port::names_interface), wants_cost = tuned.tcp.per_byte < 0;
    const size_t most = named ? 1 : std::ranges::max(ports, {}, &Port::interfaces).interfaces;
    const NetworkChoice choice = choose_network(bootstrap, job.roster, machines, interfaces, most, wants_cost);
    job.transports.tcp.rails = choice.rails;
    if (choice.cost && wants_cost) job.measured = fill_in(tuned.tcp, *choice.cost);
    if (rank == 0) log.info("the network between hosts is ", choice.rails.name, choice.others);
  }

  const auto first_without_shm = std::ranges::find(profiles, 0U, &Profile::has_shm) - profiles.begin();
  if (!no_shm.empty() && first_without_shm == rank) log.warn("not using shared memory on this rank: ", no_shm);
  if (!parting.empty() && first_without_shm == size) log.warn(parting);
  return job;
}

}  // namespace tutti::core
