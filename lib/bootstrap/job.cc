#include "lib/bootstrap/job.h"

#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <fstream>
#include <map>
#include <thread>

#include "lib/base/names.h"
#include "lib/bootstrap/network_choice.h"
#include "lib/bootstrap/reach.h"
#include "lib/net/interfaces.h"
#include "lib/settings/tuning.h"
#include "lib/settings/values.h"
#include "lib/topology/topology.h"
#include "lib/transport/shm/segment.h"
#include "lib/transport/verbs/transport.h"

namespace tutti::core {
namespace {

// Every release starts with this round, at this size, so that a difference of version can always be named.
struct Hello {
  std::array<char, 20> version{};
  int32_t status = TUTTI_OK;
  uint64_t settings = 0;  // a digest of those that must agree
};

// What a rank tells the others about itself and its machine.
struct Profile {
  int32_t status, pid;
  uint64_t machine, host;  // digests: shares loopback and Unix sockets; counts as one host
  std::array<char, 32> name;
  Key nonce;
  Cores cores;
  plan::Locality locality;
  IpAddress own, root;
  uint32_t level2_cache, has_shm, kernel_cores;
};

// The lowest other ranks that a rank has found on its machine and its host, or -1.
struct Company {
  int32_t status, machine = -1, host = -1;
};

struct Route {
  IpAddress own, root;
};

struct Port {
  int32_t status;
  uint32_t verbs_payload, verbs_megabits;  // 0 without a usable card
  IpAddress address;
  uint16_t interfaces, names_interface;
};

template <size_t kSize>
std::array<char, kSize> fixed(std::string_view value) {
  std::array<char, kSize> result{};
  value.copy(result.data(), kSize - 1);
  return result;
}

template <size_t kSize>
std::string unfixed(const std::array<char, kSize>& value) {
  return {value.data(), strnlen(value.data(), kSize)};
}

// Rounds of the bootstrap in which a failure of one rank becomes a failure of all.
class Rounds {
 public:
  Rounds(Bootstrap& bootstrap, std::optional<Error> trouble) : bootstrap_(bootstrap), trouble_(std::move(trouble)) {}

  template <class Work>
  void attempt(Work work) {
    try {
      if (!trouble_) work();
    } catch (const std::exception&) {
      trouble_ = current_error();
    }
  }

  template <class Record>
  std::vector<Record> gather(const Record& mine) {
    std::vector<Record> all(bootstrap_.size());
    try {
      bootstrap_.allgather(bytes_of(mine)).copy(reinterpret_cast<char*>(all.data()), all.size() * sizeof mine);
    } catch (const Error&) {
      if (trouble_) throw Error(*trouble_);
      throw;
    }
    return all;
  }

  std::string text_of(int rank, const std::string& mine) { return unfixed(gather(fixed<1024>(mine))[rank]); }

  template <class Record>
  std::vector<Record> gather_status(Record mine) {
    mine.status = trouble_ ? trouble_->status() : TUTTI_OK;
    return gather(mine);
  }

  template <class Record>
  std::vector<Record> unless_failed(std::vector<Record> all) {
    const auto first = std::ranges::find_if(all, [](const Record& one) { return one.status != TUTTI_OK; });
    if (first == all.end()) return all;
    const auto rank = static_cast<int>(first - all.begin());
    const std::string why = text_of(rank, trouble_ ? trouble_->what() : "");
    if (trouble_) throw Error(*trouble_);
    fail(first->status, "rank ", rank, " cannot start: ", why);
  }

 private:
  Bootstrap& bootstrap_;
  std::optional<Error> trouble_;
};

void compare_versions_and_settings(Rounds& rounds, const Settings& settings, const plan::Costs& costs, bool piped) {
  std::string agreed;
  for (const Setting& setting : all_settings())
    if (setting.agreed) agreed += text(setting.name, " is ", setting.agreed(settings), "\n");
  agreed += piped ? "TUTTI_TUNING is a pipe\n"
                  : text("TUTTI_TUNING is a file with fingerprint ", short_digest(tuning_text(costs)) % 1000000, "\n");

  auto hellos = rounds.gather_status(Hello{.version = fixed<20>(version()), .settings = short_digest(agreed)});
  for (size_t rank = 1; rank < hellos.size(); ++rank)
    if (hellos[rank].version != hellos[0].version)
      fail(TUTTI_ERR_SETTING, "the library version is ", unfixed(hellos[0].version), " on rank 0 and ",
           unfixed(hellos[rank].version), " on rank ", rank, "; install the same one everywhere");
  hellos = rounds.unless_failed(std::move(hellos));
  for (size_t rank = 1; rank < hellos.size(); ++rank) {
    if (hellos[rank].settings == hellos[0].settings) continue;
    const std::string first = rounds.text_of(0, agreed), other = rounds.text_of(static_cast<int>(rank), agreed);
    const auto ours = split(first, '\n'), theirs = split(other, '\n');
    const auto [a, b] = std::ranges::mismatch(ours, theirs);
    if (a == ours.end() || b == theirs.end())
      fail(TUTTI_ERR_SETTING, "rank 0 and rank ", rank, " have different settings");
    fail(TUTTI_ERR_SETTING, *a, " on rank 0, but ", *b, " on rank ", rank, "; it must be the same on every rank");
  }
}

Profile describe_self(const Settings& settings, const Bootstrap& bootstrap) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network {};
  stat("/proc/self/ns/net", &network);

  Profile profile{};
  profile.pid = getpid();
  profile.cores = Cores::of_this_thread(short_digest(boot.empty() ? name.data() : boot));
  profile.machine = short_digest(text(profile.cores.kernel, " ", network.st_ino));
  profile.host = short_digest(text(profile.machine, " ", geteuid(), " ", settings.host_id));
  profile.name = fixed<32>(settings.host_id.empty() ? name.data() : settings.host_id);
  profile.nonce = random_key();
  profile.locality = thread_locality();
  profile.own = bootstrap.own_address();
  profile.root = bootstrap.root_address();
  profile.level2_cache = static_cast<uint32_t>(cache_sizes().level2);
  profile.kernel_cores = std::max(1U, std::thread::hardware_concurrency());
  return profile;
}

// Runs the probe of a transport that may be needed. Gives why it failed, unless the transport was asked for by name.
template <class Probe>
std::string probe(const Settings& settings, TransportChoice transport, Probe work) {
  try {
    if (settings.transport == transport || settings.transport == TransportChoice::automatic) work();
    return "";
  } catch (const Error& error) {
    if (settings.transport == transport) throw;
    return error.what();
  }
}

Company find_company(const std::vector<Profile>& profiles, int rank, std::string& why) {
  Company company{};
  for (int other = 0; other < std::ssize(profiles) && company.host < 0; ++other) {
    const bool same_host = profiles[other].host == profiles[rank].host;
    if (other == rank || profiles[other].machine != profiles[rank].machine || (!same_host && company.machine >= 0))
      continue;
    std::string obstacle;
    const Reach reach = reach_of(profiles[other].nonce, obstacle);
    if (reach != Reach::none && company.machine < 0) company.machine = other;
    if (same_host && reach == Reach::user) company.host = other;
    if (same_host && reach != Reach::user && why.empty()) why = text("rank ", other, ": ", obstacle);
  }
  return company;
}

// Replaces the digests of machine and host by what the ranks find when they try. Gives a warning on one rank, if ranks
// that looked alike have had to part.
std::string confirm_company(Rounds& rounds, std::vector<Profile>& profiles, int rank, bool listening) {
  std::map<uint64_t, int> machines, hosts;  // each one's first rank
  for (int member = 0; member < std::ssize(profiles); ++member) {
    machines.emplace(profiles[member].machine, member);
    hosts.emplace(profiles[member].host, member);
  }
  if (machines.size() == profiles.size()) return "";
  Company mine{};
  std::string why;
  rounds.attempt([&] {
    if (listening) mine = find_company(profiles, rank, why);
  });
  const auto companies = rounds.unless_failed(rounds.gather_status(mine));
  // A rank that can dial nobody is alone, even if others can dial it.
  const auto label = [](int member, int lowest) { return lowest < 0 ? ~uint64_t(member) : std::min(member, lowest); };
  std::optional<std::pair<int, int>> parted;
  for (int member = 0; member < std::ssize(profiles); ++member) {
    Profile& profile = profiles[member];
    const int first = hosts[profile.host];
    profile.machine = label(member, companies[member].machine);
    profile.host = label(member, companies[member].host);
    if (!parted && profile.host != profiles[first].host) parted = {member, first};
  }
  if (!parted || parted->first != rank) return "";
  return text("not using shared memory with ",
              why.empty() ? text("rank ", parted->second, ": no Unix socket joins the two") : why);
}

// After MPI or a callback, no connection has shown which addresses work. So one rank of each machine dials rank 0's.
void find_routes(Rounds& rounds, std::vector<Profile>& profiles, const Settings& settings, int rank) {
  constexpr Duration kTimeToAnswer = 3s;
  std::map<uint64_t, int> scouts;
  for (int member = 0; member < std::ssize(profiles); ++member) scouts.emplace(profiles[member].machine, member);
  if (scouts.size() == 1 || std::ranges::any_of(profiles, [](const Profile& one) { return bool(one.own); })) return;
  Descriptor listener;
  Routes routes{};
  rounds.attempt([&] {
    if (rank == 0 && (listener = listen_anywhere(0))) routes = routes_to(listener, settings.interface);
  });
  routes = rounds.gather(routes)[0];
  Descriptor socket;
  if (rank != 0 && scouts[profiles[rank].machine] == rank) socket = first_to_answer(routes, kTimeToAnswer);
  const auto found = rounds.gather(Route{local_address(socket), remote_address(socket)});
  for (Profile& profile : profiles) {
    profile.own = found[scouts[profile.machine]].own;
    profile.root = found[scouts[profile.machine]].root;
  }
}

IpAddress choose_address(const Settings& settings, const std::vector<Profile>& profiles, int rank) {
  if (!settings.interface.empty()) return interface_address(settings.interface);
  const Profile& mine = profiles[rank];
  if (std::ranges::count(profiles, mine.machine, &Profile::machine) == std::ssize(profiles))
    return mine.own && mine.own.loopback() ? mine.own : loopback_address();
  if (mine.machine != profiles[0].machine && !mine.own.loopback()) return mine.own ? mine.own : default_address();
  // Beside rank 0, take the address by which another machine reached it.
  IpAddress seen;
  for (const Profile& other : profiles)
    if (other.machine != profiles[0].machine && other.root && (!seen || seen.loopback())) seen = other.root;
  return seen ? seen : default_address();
}

// Labels the ranks that share memory, and returns the most that do.
int label_hosts(Job& job, const Settings& settings, const std::vector<Profile>& profiles) {
  const bool shares = settings.transport == TransportChoice::automatic || settings.transport == TransportChoice::shm;
  std::map<uint64_t, std::vector<int>> hosts;
  for (size_t rank = 0; rank < profiles.size(); ++rank) {
    auto& host = hosts[profiles[rank].host];
    if (shares && profiles[rank].has_shm) host.push_back(static_cast<int>(rank));
    job.hosts.push_back(shares && profiles[rank].has_shm ? host[0] : static_cast<int>(rank));
    if (settings.transport == TransportChoice::shm && job.hosts.back() != 0)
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
Descriptor hand_out_segment(const Job& job, const std::vector<Profile>& profiles, const shm::Courier& courier) {
  const std::vector<int> ranks = ranks_sharing_memory(job);
  if (ranks.size() == 1 || ranks[0] != job.roster.rank) return {};
  Descriptor file = make_shared_file(0);
  for (const int member : std::span(ranks).subspan(1))
    courier.send(beacon_address(profiles[member].nonce), shm::Courier::Goods::segment, file.get());
  return file;
}

void share_segment(Rounds& rounds, Job& job, Descriptor file, shm::Courier courier) {
  struct Ready {
    int32_t status;
  };
  rounds.attempt([&] {
    std::vector<int> ranks = ranks_sharing_memory(job);
    if (ranks.size() == 1) return;
    if (!file) file = courier.take(ranks[0], shm::Courier::Goods::segment);
    job.segment = std::make_shared<shm::Segment>(std::move(file), std::move(ranks), job.roster.rank, job.chunks.local,
                                                 std::move(courier));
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
  job.cache_share = cache_sizes().last_level / job.sharing.ranks;
  // Where ranks take turns on a core, every round costs a switch between processes.
  if (job.sharing.any_crowded) job.costs.shm.latency *= 10;
}

}  // namespace

plan::Chunks default_chunks(size_t level2_cache, int ranks_sharing_memory, size_t remote_limit) {
  constexpr size_t kMostSlices = 8;
  if (ranks_sharing_memory < 2 && remote_limit) return {remote_limit};
  // The slots in flight should take half of a core's own cache. A rank has one for each of its peers, so they shrink as
  // the host fills.
  size_t chunk = std::bit_floor(std::clamp<size_t>(level2_cache / 8, 16 << 10, 64 << 10));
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
  const bool verbs = between_hosts == TransportChoice::verbs;
  plan::Cluster cluster(labels, costs.shm, verbs ? costs.verbs : costs.tcp, chunks, bound);
  if (!verbs) cluster.timed = measured.value_or(costs.tcp);
  cluster.crowded = sharing.any_crowded;
  // Where ranks take turns on a core, the work at a message's two ends does not overlap.
  if (cluster.crowded && !verbs) cluster.timed->overhead *= 2, cluster.remote.overhead *= 2;
  return cluster;
}

Job agree_on_job(Bootstrap& bootstrap, const Settings& settings, const Log& log, std::optional<Error> trouble) {
  const int rank = bootstrap.rank(), size = bootstrap.size();
  Rounds rounds(bootstrap, std::move(trouble));
  Job job;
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

  Profile mine{};
  std::string no_shm, no_verbs;
  Descriptor beacon;
  rounds.attempt([&] {
    mine = describe_self(settings, bootstrap);
    no_shm = probe(settings, TransportChoice::shm, [&] {
      if (size > 1) try_sharing_memory();
      mine.has_shm = 1;
    });
    if (size == 1) return;
    beacon = listen_at(beacon_address(mine.nonce));
    if (!beacon && (errno == EMFILE || errno == ENFILE)) fail_system("listen on a Unix socket");
  });
  auto profiles = rounds.unless_failed(rounds.gather_status(mine));
  const std::string parting = confirm_company(rounds, profiles, rank, bool(beacon));
  find_routes(rounds, profiles, settings, rank);

  job.roster = {rank, digest(text(bytes_of(profiles[0].nonce), settings.secret)), settings.keepalive};
  for (const Profile& profile : profiles)
    job.roster.members.push_back({unfixed(profile.name), profile.pid, profile.host});
  const int sharing = label_hosts(job, settings, profiles);
  const bool one_host = sharing == size && settings.transport != TransportChoice::verbs;
  const bool needs_tcp = settings.transport == TransportChoice::tcp || sharing < size;

  shm::Courier courier(std::move(beacon), beacon_address(mine.nonce), job.roster.key, rank);
  Descriptor segment;
  VerbsAbility verbs;
  const std::vector<NetworkMachine> machines = list_machines(profiles);
  std::vector<Interface> interfaces;
  // Listeners are open before their addresses are out.
  rounds.attempt([&] {
    if (!one_host)
      no_verbs = probe(settings, TransportChoice::verbs, [&] { verbs = probe_verbs(settings.verbs, size); });
    if (size == 1) return;
    segment = hand_out_segment(job, profiles, courier);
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
      rounds.gather_status(Port{0, verbs.payload, verbs.megabits, local_address(job.listeners.remote),
                                static_cast<uint16_t>(interfaces.size()), !settings.interface.empty()}));
  for (int member = 0; member < size; ++member) job.roster.members[member].address = ports[member].address;

  const auto weakest = std::ranges::min_element(ports, {}, &Port::verbs_payload);
  if (weakest->verbs_payload) job.between_hosts = TransportChoice::verbs;
  const uint32_t megabits = std::ranges::min(ports, {}, &Port::verbs_megabits).verbs_megabits;
  if (megabits && tuned.verbs.per_byte < 0) job.costs.verbs.per_byte = 8e-6 / megabits;
  const size_t remote_limit = one_host ? 0 : weakest->verbs_payload ? weakest->verbs_payload : kTcpChunk;
  const size_t level2 = std::ranges::min(profiles, {}, &Profile::level2_cache).level2_cache;
  job.chunks = settings.chunk ? plan::Chunks{settings.chunk} : default_chunks(level2, sharing, remote_limit);
  if (weakest->verbs_payload && job.chunks.remote > remote_limit) job.chunks = {std::bit_floor(remote_limit)};
  if (weakest->verbs_payload) job.pins = promise_links(size, job.chunks.remote);
  share_machine(job, profiles);
  if (sharing > 1) share_segment(rounds, job, std::move(segment), std::move(courier));
  if (machines.size() > 1 && job.between_hosts == TransportChoice::tcp) {
    const bool named = std::ranges::any_of(ports, &Port::names_interface), wants_cost = tuned.tcp.per_byte < 0;
    const size_t most = named ? 1 : std::ranges::max(ports, {}, &Port::interfaces).interfaces;
    const NetworkChoice choice = choose_network(bootstrap, job.roster, machines, interfaces, most, wants_cost);
    job.rails = choice.rails;
    if (choice.cost && wants_cost) job.measured = fill_in(tuned.tcp, *choice.cost);
    if (rank == 0) log.info("the network between hosts is ", choice.rails.name, choice.others);
  }

  const auto first_without_shm = std::ranges::find(profiles, 0U, &Profile::has_shm) - profiles.begin();
  if (!no_shm.empty() && first_without_shm == rank) log.warn("not using shared memory on this rank: ", no_shm);
  if (!parting.empty() && first_without_shm == size) log.warn(parting);
  if (!no_verbs.empty() && weakest - ports.begin() == rank) {
    const bool others_could = std::ranges::max(ports, {}, &Port::verbs_payload).verbs_payload != 0;
    others_could ? log.warn("using TCP between hosts: ", no_verbs) : log.info("using TCP between hosts: ", no_verbs);
  }
  return job;
}

}  // namespace tutti::core
