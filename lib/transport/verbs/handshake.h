// Brings up the lanes of one link over its socket, without blocking. Each end sends four records:
//   offer     its ports, and the memory it can spare; from these both choose the same rails
//   setup     its queue pairs and its ring
//   ready     its queue pairs can receive
//   verdict   which rails carried a test write; those that did in both directions are kept
// Where there is another rail, round or transport to turn to, it does not wait for the card to give up on a rail.
#pragma once

#include <optional>

#include "lib/net/exchange.h"
#include "lib/transport/verbs/lane.h"
#include "lib/transport/verbs/rings.h"

namespace tutti::core {

// The end of each first ring is set aside for the offer of larger ones, which is a Window.
inline constexpr uint32_t kOfferBytes = 64;
static_assert(sizeof(Window) <= kOfferBytes);

// Members end in reverse order, which is the one that verbs requires.
struct Connection {
  FlowState flow;
  std::unique_ptr<Rings> rings, grown_rings;
  std::vector<std::unique_ptr<Lane>> lanes;
};

class Handshake {
 public:
  Handshake(VerbsHost& host, LinkRequest request, LinkPath& path)
      : host_(host), request_(std::move(request)), path_(path) {}

  // True once `connection` is whole. Throws, having told the peer why.
  bool advance(Connection& connection);

 private:
  enum class Stage { start, offered, connecting, ready, testing, judged };

  struct LaneRecord {
    verbs::QueuePairAddress pair;
    verbs::RemotePointer ring;
    verbs::SocketAddress listener;
    std::array<char, 320> failure;
  };
  // One layout for all four, so that a refusal can stand in for any.
  struct Record {
    std::array<char, 1024> refusal;
    uint64_t allowance;
    uint8_t managed, queue_pairs, port_count;
    std::array<PortOffer, kMaxOffers> ports;
    std::array<LaneRecord, kMaxRails> lanes;
  };

  bool step(Connection& connection);
  void offer();
  size_t lanes_for_each(std::span<const Rail> rails) const;
  std::vector<Rail> rails_to_try();
  bool hurried() const { return path_.other_ports || !request_.last_resort; }
  // Calls may be waiting for a link that has failed. TCP serves them sooner, and the link comes back from there.
  bool urgent() const { return request_.again && !request_.last_resort; }
  Duration test_time() const;
  void set_up(Connection& connection);
  void connect(Connection& connection);
  bool advance_lanes(Connection& connection);
  bool exchange(Lane& lane, size_t index, const Connection& connection);
  void test(Connection& connection);
  bool tested(Connection& connection) const;
  void keep_working_lanes(Connection& connection);

  void send(Connection& connection);
  bool receive(Connection& connection);

  VerbsHost& host_;
  LinkRequest request_;
  SealedExchange exchange_{request_.keys};
  LinkPath& path_;
  Stage stage_ = Stage::start;
  bool have_setup_ = false, refused_ = false;
  Time next_try_{}, last_try_{};  // to connect a lane that has timed out
  Time tested_by_{};
  Record mine_{}, theirs_{};
  std::optional<PinBudget::Charge> bonus_;  // set aside from the offer until the set-up, as other links open meanwhile
};

}  // namespace tutti::core
