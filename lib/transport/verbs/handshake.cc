#include "lib/transport/verbs/handshake.h"

namespace tutti::core {
namespace {

// For connecting, and again for the test write, which can so be lost once.
constexpr Duration kHurry = 2s;
constexpr Duration kUrgentTest = 1250ms;  // by default a card repeats a packet after 1.07 s

void add_failure(std::string& all, const std::string& one) { all += text(all.empty() ? "" : ". Also ", one); }

// Each cause once, after all the rails that it has struck.
void describe_failures(const Connection& connection, std::string& all) {
  std::map<std::string, std::string> rails;  // by cause
  for (const auto& lane : connection.lanes) {
    if (lane->failure().empty()) continue;
    std::string& struck = rails[lane->failure()];
    if (const std::string rail = lane->rail().text(); struck.find(rail) == std::string::npos)
      struck += text(struck.empty() ? "between " : ", and between ", rail);
  }
  for (const auto& [cause, struck] : rails) add_failure(all, text(struck, ": ", cause));
}

std::string ports_text(std::span<const PortOffer> ports) {
  std::string all;
  for (const PortOffer& port : ports) all += text(all.empty() ? "" : ", ", port.text());
  return all;
}

// A RoCE GID is an IP address. An InfiniBand port has one only through IPoIB, and rdma_cm knows which that is.
verbs::SocketAddress ip_address(const Lane& lane) {
  const Rail& rail = lane.rail();
  if (rail.local.address.link_layer == verbs::LinkLayer::ethernet) return verbs::SocketAddress(rail.path.source);
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) fail_system("list network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> interfaces(list, freeifaddrs);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* at = list; at; at = at->ifa_next) {
      if (!at->ifa_addr || at->ifa_addr->sa_family != family || (at->ifa_flags & IFF_LOOPBACK)) continue;
      try {
        const verbs::SocketAddress address(*at->ifa_addr);
        if (verbs::Connector::listen(address).on(lane.card()->device.raw(), rail.path.port)) return address;
      } catch (const verbs::Error&) {
        continue;  // an interface of no RDMA device
      }
    }
  }
  throw verbs::Error(EADDRNOTAVAIL, "find an IPoIB address of " + rail.local.name());
}

// Keeps a failure to its lane, as another may work.
template <class Action>
void attempt(Lane& lane, Action action) {
  try {
    if (lane.failure().empty()) action();
  } catch (const verbs::Error& error) {
    lane.connector().reset();  // turns away a caller that is waiting
    lane.note_failure(text(error.what(),
                           "; check that the two addresses reach each other, and try other ports "
                           "(TUTTI_VERBS_DEVICE), GIDs (TUTTI_VERBS_GID) or TUTTI_VERBS_CONNECT"));
  }
}

// Consecutive, within the 14 bits that become the UDP source port, and never 0.
uint32_t flow_label(const Connection& connection, size_t lane) {
  return 1 + (connection.lanes.front()->pair().address().first_packet + lane) % 0x3fff;
}

}  // namespace

bool Handshake::advance(Connection& connection) {
  const auto refuse = [&](tutti_status status, const std::string& why) {
    if (!refused_) {
      why.copy(mine_.refusal.data(), mine_.refusal.size() - 1);
      try {
        exchange_.send(request_.socket, mine_);
      } catch (const Error&) {  // it has hung up first
      }
    }
    return Error(status, text("cannot connect to ", request_.peer, " over verbs: ", why));
  };
  try {
    return step(connection);
  } catch (const Error& error) {
    throw refuse(error.status(), error.what());
  } catch (const verbs::Error& error) {
    const int code = error.code().value();
    throw refuse(TUTTI_ERR_RESOURCE, text(error.what(), "; ",
                                          code == ENOMEM   ? LockedMemory::now().advice()
                                          : code == EMFILE ? system_text(code)
                                                           : "tutti-info shows the state of each port"));
  }
}

bool Handshake::step(Connection& connection) {
  const auto reach = [&](Stage next) {
    send(connection);
    stage_ = next;
  };
  if (stage_ == Stage::start) {
    offer();
    reach(Stage::offered);
  }
  if (stage_ == Stage::offered && receive(connection)) {
    set_up(connection);
    reach(Stage::connecting);
  }
  if (stage_ == Stage::connecting) {
    if (!have_setup_) {
      if (!receive(connection)) return false;
      have_setup_ = true;
      connect(connection);
    }
    // A listener cannot tell a slow caller from one that has failed, so it waits for the caller's word.
    const bool settled = advance_lanes(connection);
    if (!settled && !mine_.managed) return false;
    if (request_.dialled ? settled : receive(connection)) reach(request_.dialled ? Stage::ready : Stage::testing);
    if (stage_ == Stage::testing) test(connection);
  }
  if (stage_ == Stage::ready && receive(connection)) {
    stage_ = Stage::testing;
    test(connection);
  }
  if (stage_ == Stage::testing && tested(connection)) reach(Stage::judged);
  if (stage_ != Stage::judged || !receive(connection)) return false;
  keep_working_lanes(connection);
  return true;
}

void Handshake::offer() {
  mine_.queue_pairs = host_.settings.queue_pairs;
  mine_.managed = host_.settings.connection_manager;
  if (request_.again) host_.survey_again();
  mine_.port_count = host_.offers().size();
  std::copy(host_.offers().begin(), host_.offers().end(), mine_.ports.begin());

  const PinBudget& budget = *host_.budget;
  const size_t widest = budget.least_link(std::min<size_t>(mine_.port_count, kMaxRails), kMaxRails);
  mine_.allowance = std::min(budget.least_link() + budget.link_bonus(LockedMemory::now()), widest);
  bonus_.emplace(budget, PinBudget::Sums{.promised = static_cast<int64_t>(mine_.allowance - budget.least_link())});
}

// Routers spread traffic over their paths by flow, so a single queue pair would keep to one. A further one is cheap
// where it needs no receives of its own.
size_t Handshake::lanes_for_each(std::span<const Rail> rails) const {
  const Rail& rail = rails.front();
  const verbs::Gid& source = rail.path.source;
  const bool routed = source.type == verbs::GidType::roce_v2 && !source.link_local() && !rail.path.same_subnet;
  const bool cheap = rails.size() == 1 && rail.local.shares_receives && rail.remote.shares_receives;
  const size_t asked = std::max(mine_.queue_pairs, theirs_.queue_pairs);
  return std::min<size_t>(asked ? asked : routed && cheap ? 2 : 1, kMaxRails / rails.size());
}

std::vector<Rail> Handshake::rails_to_try() {
  const std::span local(mine_.ports.data(), mine_.port_count);
  const std::span remote(theirs_.ports.data(), std::min<size_t>(theirs_.port_count, kMaxOffers));
  std::vector<Rail> rails = choose_rails(local, remote, request_.dialled, request_.round);
  path_.other_ports = !choose_rails(local, remote, request_.dialled, request_.round + 1).empty();
  if (rails.empty())
    fail(TUTTI_ERR_TRANSPORT,
         "no two ports share a link layer, a kind of GID and a partition. Here: ", ports_text(local),
         ". There: ", ports_text(remote),
         ". Give both hosts addresses of one IP version, change or unset TUTTI_VERBS_DEVICE, "
         "TUTTI_VERBS_GID and TUTTI_VERBS_PKEY, or set TUTTI_TRANSPORT=tcp");
  const auto down = [](const Rail& rail) { return rail.local.down || rail.remote.down; };
  for (const Rail& rail : rails)
    if (down(rail))
      add_failure(path_.shortfall,
                  text("between ", rail.text(), ": the port ", rail.local.down ? "here" : "there", " is down"));
  std::erase_if(rails, down);
  if (rails.empty()) fail(TUTTI_ERR_TRANSPORT, path_.shortfall);
  return rails;
}

void Handshake::set_up(Connection& connection) {
  if (mine_.managed != theirs_.managed)
    fail(TUTTI_ERR_SETTING, "only one end uses rdma_cm; give every rank the same TUTTI_VERBS_CONNECT");
  std::vector<Rail> rails = rails_to_try();
  const PinBudget& budget = *host_.budget;
  const size_t allowance = std::min(mine_.allowance, theirs_.allowance);
  rails.resize(std::clamp<size_t>(allowance / budget.least_link(), 1, rails.size()));
  size_t each = lanes_for_each(rails);
  while (each > 1 && budget.least_link(rails.size(), rails.size() * each) > allowance) --each;

  for (size_t at = 0; at < rails.size() * each; ++at) {
    const Rail& rail = rails[at % rails.size()];
    connection.lanes.push_back(
        std::make_unique<Lane>(host_, host_.queues_for(rail.local.device_name(), each), rail, connection.flow));
  }
  connection.rings = std::make_unique<Rings>(budget.first_ring(), connection.lanes, budget,
                                             budget.new_link(rails.size(), connection.lanes.size()));
  bonus_.reset();
  const auto start = RingCursor::first(connection.rings->bytes() - kOfferBytes);
  connection.flow.rank = request_.rank;
  connection.flow.outflow = Outflow(start);
  connection.flow.inflow = Inflow(start);

  for (size_t at = 0; at < connection.lanes.size(); ++at) {
    Lane& lane = *connection.lanes[at];
    const verbs::MemoryRegion& region = connection.rings->region(*lane.card());
    lane.local_key = region.local_key();
    mine_.lanes[at] = {lane.pair().address(), region.remote(), {}, {}};
    if (!mine_.managed || request_.dialled) continue;
    attempt(lane, [&] {
      mine_.lanes[at].listener =
          lane.connector().emplace(verbs::Connector::listen(ip_address(lane), lane.options())).local_address();
    });
  }
}

void Handshake::connect(Connection& connection) {
  last_try_ = Clock::now() + (hurried() ? std::min<Duration>(kHurry, host_.settings.timeout) : host_.settings.timeout);
  for (size_t at = 0; at < connection.lanes.size(); ++at) {
    Lane& lane = *connection.lanes[at];
    LaneRecord& peer = theirs_.lanes[at];
    lane.peer_ring = peer.ring;
    if (!mine_.managed) continue;
    attempt(lane, [&] {
      if (request_.dialled) {
        const verbs::SocketAddress local = ip_address(lane);
        peer.listener.scope_like(local);
        lane.connector() = verbs::Connector::dial(local, peer.listener, lane.options(), lane.rail().path.traffic_class);
      }
      lane.connector()->expect(peer.pair.number);
      lane.connector()->limit_mtu(lane.rail().path.mtu);
    });
  }
}

// True once each is connected or has failed.
bool Handshake::advance_lanes(Connection& connection) {
  bool settled = true;
  for (size_t at = 0; at < connection.lanes.size(); ++at) {
    Lane& lane = *connection.lanes[at];
    attempt(lane, [&] {
      if (mine_.managed ? lane.connector()->advance(lane.pair(), lane.rail().path.port)
                        : exchange(lane, at, connection))
        return;
      if (mine_.managed && request_.dialled && hurried() && Clock::now() >= last_try_)
        throw verbs::Error(ETIMEDOUT, "connect through rdma_cm");
      settled = false;
    });
  }
  return settled;
}

// The kernel gives up on a next hop after a second, which a network that is busy with the start of a job may well take.
bool Handshake::exchange(Lane& lane, size_t index, const Connection& connection) {
  constexpr Duration kBetweenTries = 100ms;
  std::optional<Transition>& transition = lane.transition();
  if (!transition) {
    if (Clock::now() < next_try_ || host_.transitions >= Transition::kMostAtOnce) return false;
    verbs::Path path = lane.rail().path;
    path.flow_label = flow_label(connection, index);
    transition.emplace(lane.pair(), path, theirs_.lanes[index].pair, lane.options(), host_.transitions);
  }
  try {
    return transition->done();
  } catch (const verbs::Error& error) {
    if (error.code().value() != ETIMEDOUT || urgent() || Clock::now() >= last_try_) throw;
    transition.reset();
    next_try_ = Clock::now() + kBetweenTries;
    return false;
  }
}

Duration Handshake::test_time() const { return urgent() ? kUrgentTest : kHurry; }

// A full packet, since a path can carry short ones and drop long ones. It lands in the peer's rings, which are not yet
// in use. Its immediate tests the receives too, and is credit for nothing.
void Handshake::test(Connection& connection) {
  tested_by_ = Clock::now() + test_time();
  for (const auto& lane : connection.lanes) {
    if (!lane->failure().empty()) continue;
    const verbs::Slice packet(connection.rings->incoming(), lane->rail().path.mtu, lane->local_key);
    lane->queue(
        Lane::Request().write(lane->peer_ring, Immediate(Immediate::Type::credit, 0, kCounterStart).raw()).add(packet));
    lane->post_chain();
  }
}

bool Handshake::tested(Connection& connection) const {
  const bool late = Clock::now() >= tested_by_;
  for (const auto& lane : connection.lanes) lane->queues().poll();
  const auto unanswered = [](const auto& lane) { return lane->busy() && lane->failure().empty(); };
  const auto passed = [](const auto& lane) { return !lane->busy() && lane->failure().empty(); };
  if (late && (hurried() || std::ranges::any_of(connection.lanes, passed)))
    for (const auto& lane : connection.lanes)
      if (unanswered(lane))
        lane->note_failure(text("a test write got no answer within ", duration_text(test_time()),
                                ": check that the two addresses reach each other, that no filter drops RDMA traffic, "
                                "and that the network carries this MTU (TUTTI_VERBS_MTU)"));
  return std::ranges::none_of(connection.lanes, unanswered);
}

void Handshake::keep_working_lanes(Connection& connection) {
  describe_failures(connection, path_.shortfall);
  std::erase_if(connection.lanes, [](const auto& lane) { return !lane->failure().empty(); });
  refused_ = true;  // the peer comes to the same result, and reads no further record
  if (connection.lanes.empty()) fail(TUTTI_ERR_TRANSPORT, path_.shortfall);
  if (request_.round > 0) {  // its rails are alternatives, which may differ in speed
    const std::string best = connection.lanes.front()->rail().text();
    std::erase_if(connection.lanes, [&](const auto& lane) { return lane->rail().text() != best; });
    path_.shortfall.clear();
  }
  for (const auto& lane : connection.lanes) {
    lane->transition().reset();
    if (const std::string rail = lane->rail().text(); path_.ends.find(rail) == std::string::npos)
      path_.ends += text(path_.ends.empty() ? "" : "; ", rail);
  }
  path_.rails = connection.lanes.size();
  path_.heals = true;
  for (const auto& lane : connection.lanes)
    host_.log.info("verbs link to ", request_.peer, ": ", lane->rail().text(),
                   mine_.managed ? ", through rdma_cm" : "");
}

void Handshake::send(Connection& connection) {
  for (size_t at = 0; at < connection.lanes.size(); ++at)
    connection.lanes[at]->failure().copy(mine_.lanes[at].failure.data(), mine_.lanes[at].failure.size() - 1);
  try {
    exchange_.send(request_.socket, mine_);
  } catch (const Error&) {
    while (receive(connection)) continue;  // a peer that has hung up may have said why
    throw;
  }
}

bool Handshake::receive(Connection& connection) {
  if (!exchange_.receive(request_.socket, theirs_)) return false;
  theirs_.refusal.back() = 0;
  if (theirs_.refusal.front() != 0) {
    refused_ = true;
    fail(TUTTI_ERR_TRANSPORT, "it reports: ", theirs_.refusal.data());
  }
  for (size_t at = 0; at < connection.lanes.size(); ++at) {
    theirs_.lanes[at].failure.back() = 0;
    if (theirs_.lanes[at].failure.front() != 0)
      connection.lanes[at]->note_failure(text("the peer reports: ", theirs_.lanes[at].failure.data()));
  }
  return true;
}

}  // namespace tutti::core
