#include "lib/control/connections.h"

#include <algorithm>

namespace tutti::core {
namespace {

// A rank that refuses a call has gone, perhaps because another failed first: this is the time for that news to arrive.
constexpr Duration kRedial = 100ms;
constexpr int kAttempts = 4;
constexpr Duration kTimeToFlood = 200ms;
constexpr Duration kTimeToProbe = 3s;
constexpr Duration kBetweenSamples = 200ms;
// A large job may have a connection for every two ranks, so those outside the overlay are seldom tried while idle.
constexpr Duration kIdleOutsideOverlay = 30s;
constexpr unsigned kSamplesOutsideOverlay = 8;  // they are sampled once in so many times
// After so many retransmissions TCP pauses for longer than a new connection takes.
constexpr int kStuck = 3;

bool is_reset(int error) { return error == ECONNRESET || error == ECONNABORTED || error == EPIPE; }

}  // namespace

Connections::Connections(const Roster& roster, Listeners listeners, Membership& membership,
                         std::function<void(ControlEvent)> deliver)
    : roster_(roster),
      membership_(membership),
      deliver_(std::move(deliver)),
      longest_frame_(8192 + 2 * sizeof(int32_t) * roster.size()) {
  for (Descriptor* listener : {&listeners.local, &listeners.remote})
    if (*listener)
      acceptors_.emplace_back(std::move(*listener), roster.key, Identity{Purpose::control, roster.rank, roster.size()},
                              longest_frame_);
}

Connections::Neighbour& Connections::neighbour(int peer) {
  Neighbour& neighbour = neighbours_[peer];
  neighbour.rank = peer;
  return neighbour;
}

void Connections::meet_neighbours() {
  poller_.emplace();
  for (int distance = 1; distance < roster_.size(); distance *= 2)
    call(neighbour((roster_.rank + distance) % roster_.size()));
}

std::optional<int> Connections::missing_neighbour() {
  const int size = roster_.size();
  for (int distance = 1; distance < size; distance *= 2) {
    const int ahead = (roster_.rank + distance) % size, behind = (roster_.rank + size - distance) % size;
    if (membership_.present(ahead) && !neighbour(ahead).reached) return ahead;
    if (membership_.present(behind) && !neighbour(behind).heard_from) return behind;
  }
  return {};
}

void Connections::close() noexcept {
  try {
    const std::string goodbye = encode(message::Any(message::Goodbye{}));
    for (Dial& dial : dials_) {
      if (dial.purpose != Purpose::control || !dial.channel || !dial.channel->proved()) continue;
      for (const std::string& frame : neighbour(dial.peer).retransmit_log.unconfirmed()) dial.channel->send(frame);
      dial.channel->send(RetransmitLog().remark(goodbye));
    }
    for (auto& entry : neighbours_) {
      for (Connection& connection : entry.second.connections) {
        connection.channel.send(entry.second.retransmit_log.remark(goodbye));
        // Closing a socket with unread input would reset it, and discard what has not left yet.
        while (connection.channel.receive()) continue;
      }
    }
  } catch (const std::exception&) {  // without a goodbye, the others take this for an exit
  }
  probes_.clear();
  dials_.clear();
  neighbours_.clear();
  acceptors_.clear();
  poller_.reset();
}

void Connections::advance() {
  const Time now = awake_time();
  poller_->collect([this](Neighbour& neighbour) { unread_.add(neighbour.among_unread, neighbour); });
  if (now >= paused_until_) admit(now);
  for (auto dial = dials_.begin(); dial != dials_.end();) dial = advance(*dial, now) ? dials_.erase(dial) : ++dial;
  for (Neighbour& neighbour : unread_)
    if (read(neighbour, now)) neighbour.among_unread.unlink();
  probes_.remove_if([&](const Probe& probe) {
    const bool answered = bool(remote_address(probe.socket));
    if (answered) membership_.heard(probe.peer, now);
    return answered || now - probe.began > kTimeToProbe;
  });
  if (now - sampled_ >= (awaits_answers_ ? kBetweenSamples / 4 : kBetweenSamples)) sample(now);
}

Duration Connections::add_interests(std::vector<pollfd>& interests) {
  const Time now = awake_time();
  const bool accepting = now >= paused_until_;
  new_interests_ = false;
  Duration rest = accepting && unread_.empty() && probes_.empty() && !awaits_answers_ ? kForever : kRedial;
  interests.push_back({poller_->descriptor(), POLLIN});
  for (const Acceptor& acceptor : acceptors_) {
    if (accepting) acceptor.add_interests(interests);
    if (acceptor.has_callers()) rest = std::min(rest, kRedial);
  }
  for (const Dial& dial : dials_) {
    if (dial.channel)
      interests.push_back(dial.channel->interest());
    else
      rest = std::min(rest, std::max(dial.due, now) - now);
  }
  return rest;
}

// ---- Making connections ----

void Connections::admit(Time now) try {
  for (Acceptor& acceptor : acceptors_)
    for (Channel& channel : acceptor.admit())
      if (const int peer = channel.peer().rank; peer >= 0 && peer < roster_.size()) adopt(std::move(channel), peer);
} catch (const Error& error) {
  paused_until_ = now + kRedial;
  deliver_({roster_.rank, error});
}

void Connections::adopt(Channel channel, int peer) {
  if (!channel.dialled() && channel.peer().purpose == Purpose::link)
    return deliver_({peer, LinkSocket{std::move(channel).release(), false}});
  Neighbour& other = neighbour(peer);
  (channel.dialled() ? other.reached : other.heard_from) = true;
  other.was_reset = false;
  const Duration idle = roster_.silence_scale() < 20s ? 1s : 2s;
  probe_while_idle(channel.socket(), membership_.neighbour(peer) ? idle : kIdleOutsideOverlay);
  poller_->add(channel.socket(), EPOLLIN | EPOLLOUT, &other);
  other.connections.push_back({std::move(channel)});
  unread_.add(other.among_unread, other);
  for (const std::string& frame : other.retransmit_log.unconfirmed()) speak(other, frame);
  membership_.connected(peer);
}

void Connections::call(Neighbour& neighbour) {
  if (neighbour.calling || !membership_.present(neighbour.rank)) return;
  dials_.push_back({neighbour.rank, Purpose::control, !roster_.nearby(neighbour.rank), awake_time()});
  neighbour.calling = new_interests_ = true;
}

// Linked ranks always have a control connection as well, which is how each learns of the other's death.
void Connections::dial_link(int peer, bool over_tcp) {
  Neighbour& other = neighbour(peer);
  if (other.link_dialled) return;
  if (other.connections.empty()) call(other);
  dials_.push_back({peer, Purpose::link, over_tcp || !roster_.nearby(peer), awake_time()});
  other.link_dialled = new_interests_ = true;
}

void Connections::forget_link(int peer) {
  neighbour(peer).link_dialled = false;
  neighbour(peer).relinking = true;
}

void Connections::probe(int peer) {
  Descriptor socket = dial(Address(roster_.members[peer].address));
  if (!socket) return;
  reset_on_close(socket);
  probes_.push_back({peer, std::move(socket), awake_time()});
}

Address Connections::address_of(const Dial& dial) const {
  return dial.over_tcp ? Address(roster_.members[dial.peer].address) : roster_.local_address(dial.peer);
}

// True when the call is over, one way or the other.
bool Connections::advance(Dial& call, Time now) {
  const bool control = call.purpose == Purpose::control;
  // A peer may have accepted a link, sent its data and left, before this end has read its proof.
  if (!membership_.present(call.peer) && (control || !call.channel)) return true;
  if (!call.channel) {
    if (now < call.due) return false;
    Descriptor socket = dial(address_of(call));
    if (!socket) return !redial(call, errno, now);
    if (control) probe_while_idle(socket, 1s);
    call.channel.emplace(std::move(socket), roster_.key, Identity{call.purpose, roster_.rank, roster_.size()}, true,
                         longest_frame_);
  }
  Channel& channel = *call.channel;
  channel.pump();
  if (channel.closed()) return !redial(call, channel.error(), now);
  if (!channel.open()) {
    if (!call.over_tcp || now - call.began < 1s || remote_address(channel.socket())) return false;
    if (!joined_ && now - call.began > roster_.silence_scale()) return !redial(call, ETIMEDOUT, now);
    if (now - membership_.last_heard(call.peer) < 1s && tcp_state(channel.socket()).retransmissions > 1)
      call.channel.reset();
    return false;
  }
  if (channel.peer().rank != call.peer) return !redial(call, EPROTO, now);
  if (control) {
    neighbour(call.peer).calling = false;
    adopt(std::move(channel), call.peer);
  } else {
    deliver_({call.peer, LinkSocket{std::move(channel).release(), true}});
  }
  return true;
}

// False if it gives up.
bool Connections::redial(Dial& call, int error, Time now) {
  if (call.channel) reset_on_close(call.channel->socket());
  call.channel.reset();
  call.due = now + (call.failures < 2 * kAttempts ? kRedial : 5 * kRedial);
  if (error == EAGAIN) return true;  // a Unix socket's queue is full
  Neighbour& other = neighbour(call.peer);
  const bool control = call.purpose == Purpose::control, relinks = !control && other.relinking;
  const bool own_fault = error == EMFILE || error == ENFILE || error == ENOBUFS;
  const bool unreachable = error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH || error == EACCES ||
                           error == EPERM || error == EADDRNOTAVAIL;
  // Nobody listens there, or a stranger does.
  const bool refused = error == ECONNREFUSED || error == EPROTO || error == EKEYREJECTED || !call.over_tcp;
  const bool conclusive = error == ETIMEDOUT || (error == ECONNREFUSED && other.was_reset);
  if (++call.failures < kAttempts && !conclusive) return true;
  if (!relinks && !own_fault) {
    if (joined_ && !(refused && membership_.believes_refusal(call.peer, other.was_reset))) return true;
    if (!joined_ && call.over_tcp && is_reset(error) && now - call.began < roster_.silence_scale()) return true;
  }

  other.calling &= !control;
  const std::string where = address_of(call).text(), how = error ? system_text(error) : "the connection was closed";
  if (relinks) {  // the ConnectionManager tries again
    deliver_({call.peer, LinkSocket{{}, true, text("cannot connect to ", where, ": ", how)}});
  } else if (own_fault) {
    other.link_dialled &= control;
    deliver_({roster_.rank, Error(TUTTI_ERR_RESOURCE, text("cannot connect to a peer: ", how))});
  } else if (joined_ || other.was_reset) {
    if (other.connections.empty()) membership_.closed(call.peer, !other.reached && !other.heard_from);
  } else if (call.over_tcp) {
    // A firewall refuses in the same way as a host on which the rank has ended.
    membership_.flood({call.peer, false,
                       text("cannot be reached at ", where, " (", how, "); ",
                            unreachable ? "" : "if it is still running, ", "check firewalls and TUTTI_INTERFACE")});
  } else {
    membership_.flood({call.peer, true, "exited during init"});
  }
  return false;
}

// ---- Using them ----

void Connections::speak(Neighbour& neighbour, std::string_view frame) {
  neighbour.connections.back().channel.send(frame);
  neighbour.spoken_to = true;
  if (!roster_.nearby(neighbour.rank) && !std::exchange(awaits_answers_, true)) new_interests_ = true;
}

void Connections::send(int peer, const message::Any& message) {
  if (!poller_) return;
  Neighbour& other = neighbour(peer);
  const std::string& frame = other.retransmit_log.say(encode(message));
  other.connections.empty() ? call(other) : speak(other, frame);
}

void Connections::offer(int peer, const message::Gossip& gossip) {
  Neighbour& other = neighbour(peer);
  if (other.connections.empty()) return call(other);
  const Channel& channel = other.connections.back().channel;
  if (channel.flushed() && !has_unsent_output(channel.socket()))
    speak(other, other.retransmit_log.remark(encode(message::Any(gossip))));
}

std::vector<int> Connections::connected() const {
  std::vector<int> peers;
  for (const auto& [peer, neighbour] : neighbours_)
    if (neighbour.calling || !neighbour.connections.empty()) peers.push_back(peer);
  return peers;
}

// False if it must be read again, though nothing new comes.
bool Connections::read(Neighbour& neighbour, Time now) {
  bool settled = true;
  for (auto next = neighbour.connections.begin(); next != neighbour.connections.end();) {
    const auto at = next++;
    at->channel.pump();
    while (const auto frame = at->channel.receive()) {
      auto message = message::decode(neighbour.retransmit_log.hear(*frame), roster_.size());
      if (message && std::holds_alternative<message::Goodbye>(*message))
        neighbour.said_goodbye = true;
      else if (message)
        deliver_({neighbour.rank, std::move(*message)});
    }
    if (!at->channel.closed()) continue;
    // The flood keeps to the overlay, so the end of any other connection counts once that has had time to arrive.
    if (!at->judged_at) at->judged_at = membership_.neighbour(neighbour.rank) ? now : now + kTimeToFlood;
    if (now >= *at->judged_at)
      end(neighbour, at);
    else
      settled = false;
  }
  if (!neighbour.connections.empty() && neighbour.retransmit_log.confirmation_due())
    speak(neighbour, neighbour.retransmit_log.remark());
  return settled;
}

void Connections::end(Neighbour& neighbour, std::list<Connection>::iterator connection) {
  const int error = connection->channel.error();
  const bool spoke = std::next(connection) == neighbour.connections.end();
  // The peer would take an orderly end for this rank's exit.
  reset_on_close(connection->channel.socket());
  poller_->remove(connection->channel.socket());
  neighbour.connections.erase(connection);
  if (!neighbour.connections.empty()) {  // an earlier cause may still be unread on another
    if (spoke && error)
      for (const std::string& frame : neighbour.retransmit_log.unconfirmed()) speak(neighbour, frame);
  } else if (neighbour.said_goodbye || error == 0 || roster_.nearby(neighbour.rank)) {
    membership_.closed(neighbour.rank, neighbour.said_goodbye);
  } else {
    // A process that dies with unread input resets its connections, but so does a firewall that has forgotten them.
    neighbour.was_reset = is_reset(error);
    call(neighbour);
  }
}

// ---- Evidence ----

void Connections::sample(Time now) {
  sampled_ = now;
  awaits_answers_ = false;
  const bool all = ++samples_ % kSamplesOutsideOverlay == 0;
  std::map<int, const Dial*> dials;
  for (const Dial& dial : dials_)
    if (dial.purpose == Purpose::control) dials[dial.peer] = &dial;
  for (auto& [peer, neighbour] : neighbours_) {
    if (roster_.nearby(peer) || !membership_.present(peer)) continue;
    const bool busy = std::exchange(neighbour.spoken_to, false) || neighbour.calling || neighbour.evidence.unanswered;
    if (busy || all || membership_.neighbour(peer)) sample(neighbour, neighbour.calling ? dials[peer] : nullptr, now);
  }
}

void Connections::sample(Neighbour& neighbour, const Dial* dial, Time now) {
  Evidence& evidence = neighbour.evidence;
  const auto look_at = [&](const Channel& channel) {
    const TcpState state = tcp_state(channel.socket());
    if (state.established) evidence.heard = std::max(evidence.heard, now - state.silence);
    if (state.established) evidence.round_trip = state.round_trip;
    return state;
  };
  bool unanswered = dial && (dial->failures > 0 || !dial->channel || look_at(*dial->channel).unanswered);
  const bool host_answers = now - membership_.last_heard(neighbour.rank) < 1s;
  for (Connection& connection : neighbour.connections) {
    const TcpState state = look_at(connection.channel);
    const bool speaks = &connection == &neighbour.connections.back(), stuck = state.retransmissions >= kStuck;
    if (speaks) unanswered = state.unanswered;
    if (speaks && stuck && host_answers) call(neighbour);
    if (speaks || !stuck) continue;
    connection.channel.close(ETIMEDOUT);
    unread_.add(neighbour.among_unread, neighbour);
  }
  if (!unanswered)
    evidence.unanswered.reset();
  else if (!evidence.unanswered)
    evidence.unanswered = now;
  awaits_answers_ |= unanswered;
  membership_.observe(neighbour.rank, evidence);
}

}  // namespace tutti::core
