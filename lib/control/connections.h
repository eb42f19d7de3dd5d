// The control plane's sockets. They carry each message once and in order, whatever becomes of a connection: one that is
// reset is made again, and one that TCP would not retry for long is replaced as soon as its host is heard. They judge
// nothing, and give what they see to the Membership. They also dial the sockets of links.
#pragma once

#include <functional>
#include <list>

#include "lib/base/list.h"
#include "lib/control/membership.h"
#include "lib/control/retransmit_log.h"
#include "lib/net/channel.h"
#include "lib/net/poller.h"

namespace tutti::core {

struct LinkSocket {
  KeyedSocket socket;
  bool dialled;
  std::string trouble{};  // why there is none
};

struct ControlEvent {
  int peer;
  std::variant<message::Any, LinkSocket, Error> what;  // an Error is this rank's own
};

class Connections {
 public:
  Connections(const Roster& roster, Listeners listeners, Membership& membership,
              std::function<void(ControlEvent)> deliver);

  // Dials this rank's neighbours. Until joined(), one that cannot be reached is dead.
  void meet_neighbours();
  std::optional<int> missing_neighbour();
  void joined() { joined_ = true; }
  // Says goodbye, and closes every socket.
  void close() noexcept;

  // Does whatever the sockets allow.
  void advance();
  // Adds what to wait for, and gives how long at most.
  Duration add_interests(std::vector<pollfd>& interests);
  // Whether add_interests() would now give more than it did.
  bool has_new_interests() const { return new_interests_; }

  // See Environment.
  void send(int peer, const message::Any& message);
  void offer(int peer, const message::Gossip& gossip);
  void probe(int peer);
  std::vector<int> connected() const;

  // Once for each link. If one after forget_link() cannot be dialled, the LinkSocket says why.
  void dial_link(int peer, bool over_tcp);
  void forget_link(int peer);

 private:
  struct Connection {
    Channel channel;
    std::optional<Time> judged_at{};  // once it has closed
  };
  struct Neighbour {
    int rank = 0;
    std::list<Connection> connections;  // this rank speaks on the last
    RetransmitLog retransmit_log;
    Evidence evidence;
    Node<Neighbour> among_unread;
    bool calling = false, link_dialled = false, relinking = false;
    bool reached = false, heard_from = false;  // by a connection that this rank made; that the other made
    bool was_reset = false, said_goodbye = false, spoken_to = false;
  };
  struct Dial {  // a connection that this rank is making
    int peer;
    Purpose purpose;
    bool over_tcp;
    Time began, due{};
    int failures = 0;
    std::optional<Channel> channel{};
  };
  struct Probe {
    int peer;
    Descriptor socket;
    Time began;
  };

  Neighbour& neighbour(int peer);
  void admit(Time now);
  void adopt(Channel channel, int peer);
  void call(Neighbour& neighbour);
  Address address_of(const Dial& dial) const;
  bool advance(Dial& dial, Time now);
  bool redial(Dial& dial, int error, Time now);
  void speak(Neighbour& neighbour, std::string_view frame);
  bool read(Neighbour& neighbour, Time now);
  void end(Neighbour& neighbour, std::list<Connection>::iterator connection);
  void sample(Time now);
  void sample(Neighbour& neighbour, const Dial* dial, Time now);

  const Roster& roster_;
  Membership& membership_;
  const std::function<void(ControlEvent)> deliver_;
  const size_t longest_frame_;
  std::optional<Poller<Neighbour>> poller_;  // of the connections
  std::list<Acceptor> acceptors_;
  std::list<Dial> dials_;
  std::list<Probe> probes_;
  std::map<int, Neighbour> neighbours_;
  List<Neighbour> unread_;
  Time paused_until_{}, sampled_{};
  unsigned samples_ = 0;
  bool joined_ = false, new_interests_ = false, awaits_answers_ = false;
};

}  // namespace tutti::core
