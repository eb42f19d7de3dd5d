#include "lib/transport/verbs/handshake.h"

#include "lib/net/exchange.h"

namespace tutti::core {
namespace {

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

// Others in the process may have pinned memory since the budget was made, so this settles for less.
std::unique_ptr<Rings> pin_rings(size_t records, size_t longest, std::span<const std::shared_ptr<Card>> cards) {
  for (;; records = std::max(records / 2, kLeastRing)) {
    try {
      return std::make_unique<Rings>(records * longest, cards);
    } catch (const verbs::Error& error) {
      if (error.code().value() != ENOMEM || records == kLeastRing) throw;
    }
  }
}

}  // namespace

bool Handshake::advance(Connection& connection) {
  const auto refuse = [&](tutti_status status, const std::string& why) {
    if (!refused_) {
      why.copy(mine_.refusal.data(), mine_.refusal.size() - 1);
      ::send(request_.socket.get(), &mine_, sizeof mine_, MSG_NOSIGNAL | MSG_DONTWAIT);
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
    const bool settled = advance_managers(connection);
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
  mine_.allowance = host_.budget.link_allowance(LockedMemory::now(), request_.max_payload);
  mine_.managed = host_.settings.connection_manager;
  mine_.port_count = host_.offers().size();
  std::copy(host_.offers().begin(), host_.offers().end(), mine_.ports.begin());
}

void Handshake::set_up(Connection& connection) {
  if (mine_.managed != theirs_.managed)
    fail(TUTTI_ERR_SETTING, "only one end uses rdma_cm; give every rank the same TUTTI_VERBS_CONNECT");
  const std::span remote(theirs_.ports.data(), std::min<size_t>(theirs_.port_count, kMaxOffers));
  std::vector<Rail> rails = choose_rails(host_.offers(), remote, request_.dialled);
  if (rails.empty())
    fail(TUTTI_ERR_TRANSPORT, "no two ports share a link layer and a kind of GID. Here: ", ports_text(host_.offers()),
         ". There: ", ports_text(remote),
         ". Give both hosts addresses of one IP version, change or unset TUTTI_VERBS_DEVICE and "
         "TUTTI_VERBS_GID, or set TUTTI_TRANSPORT=tcp");
  const size_t affordable = std::min(mine_.allowance, theirs_.allowance) / least_link_bytes(request_.max_payload);
  rails.resize(std::clamp<size_t>(affordable, 1, rails.size()));

  std::vector<std::shared_ptr<Card>> cards;
  cards.reserve(rails.size());
  for (const Rail& rail : rails)
    cards.push_back(connection.lanes.emplace_back(std::make_unique<Lane>(host_, rail))->card());
  // Links that began at the same time have taken their share since the offer.
  const size_t allowance =
      std::min(theirs_.allowance, host_.budget.link_allowance(LockedMemory::now(), request_.max_payload));
  const size_t longest = record_bytes(request_.max_payload);
  const size_t ring = (std::max(allowance / rails.size(), kQueueBytes) - kQueueBytes) / 2;
  connection.rings = pin_rings(std::clamp(ring / longest, kLeastRing, kFullRing), longest, cards);
  connection.charge =
      std::make_unique<PinBudget::Charge>(host_.budget, rails.size() * rail_bytes(connection.rings->bytes()), true);

  for (size_t at = 0; at < rails.size(); ++at) {
    Lane& lane = *connection.lanes[at];
    const verbs::MemoryRegion& region = connection.rings->region(*lane.card());
    lane.local_key = region.local_key();
    mine_.lanes[at] = {lane.pair().address(), region.remote().slice(0, connection.rings->bytes()), {}, {}};
    if (!mine_.managed || request_.dialled) continue;
    attempt(lane, [&] {
      mine_.lanes[at].listener =
          lane.connector().emplace(verbs::Connector::listen(ip_address(lane), kLaneConnection)).local_address();
    });
  }
}

void Handshake::connect(Connection& connection) {
  connection.ring_bytes = std::min<uint64_t>(connection.rings->bytes(), theirs_.lanes[0].ring.length);
  for (size_t at = 0; at < connection.lanes.size(); ++at) {
    Lane& lane = *connection.lanes[at];
    LaneRecord& peer = theirs_.lanes[at];
    lane.peer_ring = peer.ring;
    attempt(lane, [&] {
      if (!mine_.managed) return lane.pair().connect(lane.rail().path, peer.pair, kLaneConnection);
      if (request_.dialled) {
        const verbs::SocketAddress local = ip_address(lane);
        peer.listener.scope_like(local);
        lane.connector() =
            verbs::Connector::dial(local, peer.listener, kLaneConnection, lane.rail().path.traffic_class);
      }
      lane.connector()->expect(peer.pair.number);
      lane.connector()->limit_mtu(lane.rail().path.mtu);
    });
  }
}

bool Handshake::advance_managers(Connection& connection) const {
  bool settled = true;
  for (const auto& lane : connection.lanes)
    if (mine_.managed)
      attempt(*lane, [&] { settled &= lane->connector()->advance(lane->pair(), lane->rail().path.port); });
  return settled;
}

// A full packet, since a path can carry short ones and drop long ones. It lands in the peer's ring, which is not yet
// in use, and takes no receive.
void Handshake::test(Connection& connection) {
  for (const auto& lane : connection.lanes) {
    if (!lane->failure().empty()) continue;
    const verbs::Slice packet(connection.rings->outgoing(), lane->rail().path.mtu, lane->local_key);
    lane->queue(Lane::Request().write(lane->peer_ring).add(packet));
    lane->post_chain();
  }
}

bool Handshake::tested(Connection& connection) const {
  bool all = true;
  for (const auto& lane : connection.lanes) {
    lane->poll([](Notice) {});  // the peer sends none before it has this end's verdict
    all &= !lane->busy() || !lane->failure().empty();
  }
  return all;
}

void Handshake::keep_working_lanes(Connection& connection) {
  std::string failures;
  for (const auto& lane : connection.lanes) {
    if (!lane->failure().empty()) failures += text(failures.empty() ? "" : ". Also ", lane->failure_text());
  }
  std::erase_if(connection.lanes, [](const auto& lane) { return !lane->failure().empty(); });
  refused_ = true;  // the peer comes to the same result, and reads no further record
  if (connection.lanes.empty()) fail(TUTTI_ERR_TRANSPORT, failures);
  if (!failures.empty() && !std::exchange(host_.warned_of_rail, true))
    host_.log.warn("one of the rails to ", request_.peer, " is left out ", failures);
  for (const auto& lane : connection.lanes)
    host_.log.info("verbs link to ", request_.peer, ": ", lane->rail().text(), ", ring of ",
                   size_text(connection.ring_bytes), mine_.managed ? ", through rdma_cm" : "");
}

void Handshake::send(Connection& connection) {
  for (size_t at = 0; at < connection.lanes.size(); ++at)
    connection.lanes[at]->failure().copy(mine_.lanes[at].failure.data(), mine_.lanes[at].failure.size() - 1);
  try {
    send_record(request_.socket, mine_);
  } catch (const Error&) {
    while (receive(connection)) continue;  // a peer that has hung up may have said why
    throw;
  }
}

bool Handshake::receive(Connection& connection) {
  if (!receive_record(request_.socket, theirs_)) return false;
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
