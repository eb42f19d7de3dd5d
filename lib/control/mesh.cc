#include "lib/control/mesh.h"

#include <algorithm>

#include "lib/base/thread.h"

namespace tutti::core {
namespace {

// A rank that refuses a call has gone, perhaps because another failed first: this is the time for that news to arrive.
constexpr Duration kRedial = 100ms;
constexpr int kAttempts = 4;
constexpr Duration kTimeToFlood = 200ms;
constexpr Duration kTimeToTell = 2s;      // neighbours that are slow to join, of a death
constexpr Duration kTimeToDoubt = 500ms;  // for a host to answer a call, after a reset

}  // namespace

Mesh::Mesh(const Roster& roster, Listeners listeners)
    : roster_(roster), overlay_(roster.rank, roster.size()), longest_frame_(8192 + sizeof(int32_t) * roster.size()) {
  for (Descriptor* listener : {&listeners.local, &listeners.remote})
    if (*listener)
      acceptors_.emplace_back(std::move(*listener), roster.key, Identity{Purpose::control, roster.rank, roster.size()},
                              longest_frame_);
}

void Mesh::leave() noexcept {
  if (stopping_.exchange(true)) return;
  wakeup_.ring();
  if (thread_.joinable()) thread_.join();
  const std::lock_guard lock(mutex_);
  say_goodbye();
  calls_.clear();
  neighbours_.clear();
  acceptors_.clear();
}

void Mesh::say_goodbye() noexcept try {
  const std::string goodbye = encode(message::Any(message::Goodbye{}));
  for (Dial& call : calls_)
    if (call.purpose == Purpose::control && call.channel && call.channel->proved())
      call.channel->send(RetransmitLog().remark(goodbye));
  for (auto& entry : neighbours_) {
    for (Connection& connection : entry.second.connections) {
      connection.channel.send(entry.second.retransmit_log.remark(goodbye));
      // Closing a socket with unread input would reset it, and discard what has not left yet.
      while (connection.channel.receive()) continue;
    }
  }
} catch (...) {  // without a goodbye, the others take this for an exit
}

void Mesh::request_service() {
  if (!ticking_.exchange(true)) wakeup_.ring();
}

std::optional<int> Mesh::missing_neighbour() {
  const int size = roster_.size();
  const auto lacks = [&](int peer, bool Neighbour::*connection) {
    return !(neighbours_[peer].*connection) && !neighbours_[peer].gone;
  };
  for (int distance = 1; distance < size; distance *= 2) {
    if (const int ahead = (roster_.rank + distance) % size; lacks(ahead, &Neighbour::reached)) return ahead;
    if (const int behind = (roster_.rank + size - distance) % size; lacks(behind, &Neighbour::heard_from))
      return behind;
  }
  return {};
}

// Why this rank cannot go on waiting for a neighbour, if it cannot. The others are told.
std::optional<Error> Mesh::obstacle(InitDeadline& deadline, int missing) {
  try {
    for (const Event& event : events_)
      if (const auto* error = std::get_if<Error>(&event.what)) throw Error(*error);
    if (deadline.warning_due()) deadline.warn(roster_.describe(missing));
    if (deadline.spent() && deaths_.empty()) {
      note_death({missing, false, text("did not respond within ", duration_text(deadline.timeout), " during init")});
      return Error(TUTTI_ERR_TIMEOUT, text(roster_.describe(missing), " ", deaths_[0].how));
    }
  } catch (const Error& own) {
    note_death({roster_.rank, true, text("could not start: ", own.what())});
    return own;
  }
  return {};
}

void Mesh::join(InitDeadline deadline, std::function<bool()> service) {
  if (roster_.size() == 1) return;
  for (int distance = 1; distance < roster_.size(); distance *= 2)
    start_call((roster_.rank + distance) % roster_.size(), Purpose::control, false);
  std::vector<pollfd> interests;
  std::optional<Error> failure;
  // After a death this rank still meets its neighbours, so that they hear of the right one, and so that the survivors
  // can shrink.
  for (Time leave = Time::max();; wakeup_.clear()) {
    const Duration rest = turn(interests);
    const auto missing = missing_neighbour();
    if (!failure && missing && (failure = obstacle(deadline, *missing))) leave = Clock::now() + 3 * kRedial;
    if (!deaths_.empty()) leave = std::min(leave, Clock::now() + kTimeToTell);
    if (!missing || Clock::now() > leave) break;
    wait_for(interests, std::min(rest, deadline.hooks.nap()));
  }
  if (failure) throw Error(*failure);
  if (missing_neighbour()) fail(TUTTI_ERR_PEER, roster_.describe(deaths_[0].rank), " ", deaths_[0].how);
  joined_ = true;
  service_ = std::move(service);
  thread_ = quiet_thread("tutti-control", [this] { run(); });
}

void Mesh::run() {
  std::vector<pollfd> interests;
  while (!stopping_) {
    Duration rest = 1ms;
    try {
      wakeup_.clear();
      if (stopping_) return;
      std::unique_lock lock(mutex_);
      rest = turn(interests);
      lock.unlock();
      const bool more = service_() || has_events();
      if (ticking_.exchange(more) || more) rest = std::min<Duration>(rest, 1ms);
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      loss_ = std::current_exception();
      has_events_.store(true, std::memory_order_relaxed);
    }
    wait_for(interests, rest);
  }
}

// Does whatever the sockets allow. Gives what to wait for, and how long at most.
Duration Mesh::turn(std::vector<pollfd>& interests) {
  const Time now = Clock::now();
  const bool accepting = now >= paused_until_;
  try {
    for (Acceptor& acceptor : acceptors_) {
      if (!accepting) break;
      for (Channel& channel : acceptor.admit())
        if (const int peer = channel.peer().rank; peer >= 0 && peer < roster_.size()) adopt(std::move(channel), peer);
    }
  } catch (const Error& error) {
    paused_until_ = now + kRedial;
    post({roster_.rank, error});
  }
  for (auto& [peer, neighbour] : neighbours_) read(peer, neighbour);
  for (auto call = calls_.begin(); call != calls_.end();)
    call = advance(*call, now) ? calls_.erase(call) : std::next(call);

  Duration rest = accepting ? kTick : kRedial;
  interests.assign(1, {wakeup_.descriptor(), POLLIN});
  for (const Acceptor& acceptor : acceptors_) {
    if (accepting) acceptor.add_interests(interests);
    if (acceptor.has_callers()) rest = std::min(rest, kRedial);
  }
  for (const Dial& call : calls_) {
    if (call.channel)
      interests.push_back(call.channel->interest());
    else
      rest = std::min(rest, call.due - now);
    if (call.doubt_until) rest = std::min(rest, kRedial);
  }
  for (const auto& entry : neighbours_) {
    for (const Connection& connection : entry.second.connections) {
      interests.push_back(connection.channel.interest());
      if (connection.unacknowledged || connection.judged_at) rest = std::min(rest, kRedial);
    }
  }
  return rest;
}

void Mesh::start_call(int peer, Purpose purpose, bool over_tcp) {
  Neighbour& neighbour = neighbours_[peer];
  calls_.push_back({peer, purpose, over_tcp || !roster_.nearby(peer)});
  neighbour.calling |= purpose == Purpose::control;
  wakeup_.ring();
}

Address Mesh::address_of(const Dial& call) const {
  return call.over_tcp ? Address(roster_.members[call.peer].address) : roster_.local_address(call.peer);
}

// True when the call is over, one way or the other.
bool Mesh::advance(Dial& call, Time now) {
  // A peer may have accepted a link, sent its data and left, before this end has read its proof.
  if (neighbours_[call.peer].gone && !(call.channel && call.purpose == Purpose::link)) return true;
  if (!call.channel) {
    if (now < call.due) return false;
    Descriptor socket = dial(address_of(call));
    if (!socket) return !redial(call, errno, now);
    if (call.purpose == Purpose::control) keep_alive(socket, roster_.keepalive);
    call.channel.emplace(std::move(socket), roster_.key, Identity{call.purpose, roster_.rank, roster_.size()}, true,
                         longest_frame_);
  }
  call.channel->pump();
  if (call.channel->closed()) return !redial(call, call.channel->error(), now);
  if (call.doubt_until && now > *call.doubt_until && !remote_address(call.channel->socket()))
    return !redial(call, ETIMEDOUT, now);
  if (!call.channel->open()) return false;
  if (call.channel->peer().rank != call.peer) return !redial(call, EPROTO, now);
  if (call.purpose == Purpose::control)
    adopt(std::move(*call.channel), call.peer);
  else
    post({call.peer, LinkSocket{std::move(*call.channel).release(), true}});
  return true;
}

// False if it gives up.
bool Mesh::redial(Dial& call, int error, Time now) {
  call.channel.reset();
  call.due = now + kRedial;
  if (error == EAGAIN) return true;  // a Unix socket's queue is full
  const bool relinks =
      call.purpose == Purpose::link && neighbours_[call.peer].relinking;  // the ConnectionManager tries again
  // A port that is down for a moment gets as long as it would on a connection that was already there.
  const bool outage = joined_ && !relinks && !call.doubt_until && (error == EHOSTUNREACH || error == ENETUNREACH);
  if (outage && now - call.began < roster_.keepalive) return true;
  const bool own_fault = error == EMFILE || error == ENFILE || error == ENOBUFS || error == EADDRNOTAVAIL;
  const bool unreachable =
      error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH || error == EACCES || error == EPERM;
  const bool refuted = call.doubt_until && error == ECONNREFUSED;
  if (++call.failures < kAttempts && error != ETIMEDOUT && !refuted && !outage) return true;
  if (call.purpose == Purpose::control) neighbours_[call.peer].calling = false;
  const std::string how = error ? system_text(error) : "the connection was closed";
  if (relinks) {
    post({call.peer, LinkSocket{{}, true, text("cannot connect to ", address_of(call).text(), ": ", how)}});
  } else if (call.doubt_until && !unreachable) {
    if (neighbours_[call.peer].connections.empty()) note_death({call.peer, !own_fault, "exited"});
  } else if (own_fault) {
    neighbours_[call.peer].link_dialled &= call.purpose != Purpose::link;
    post({roster_.rank, Error(TUTTI_ERR_RESOURCE, text("cannot connect to a peer: ", system_text(error)))});
  } else if (unreachable || (!joined_ && call.over_tcp)) {
    // A firewall refuses in the same way as a host on which the rank has ended.
    note_death({call.peer, false,
                text("cannot be reached at ", address_of(call).text(), " (", how, "); ",
                     unreachable ? "" : "if it is still running, ", "check firewalls and TUTTI_INTERFACE")});
  } else if (!joined_) {
    note_death({call.peer, true, "exited during init"});
  } else if (neighbours_[call.peer].connections.empty()) {
    neighbours_[call.peer].gone = true;
    post({call.peer, Departure{}});
  }
  return false;
}

void Mesh::adopt(Channel channel, int peer) {
  Neighbour& neighbour = neighbours_[peer];
  if (!channel.dialled() && channel.peer().purpose == Purpose::link)
    return post({peer, LinkSocket{std::move(channel).release(), false}});
  keep_alive(channel.socket(), roster_.keepalive);
  (channel.dialled() ? neighbour.reached : neighbour.heard_from) = true;
  for (const message::Death& death : deaths_)
    channel.send(neighbour.retransmit_log.remark(encode(message::Any(death))));
  if (neighbour.connections.empty())
    for (const std::string& frame : neighbour.retransmit_log.unconfirmed()) channel.send(frame);
  neighbour.connections.push_back({std::move(channel)});
}

void Mesh::read(int peer, Neighbour& neighbour) {
  for (auto at = neighbour.connections.begin(); at != neighbour.connections.end();) {
    Channel& channel = at->channel;
    channel.pump();
    while (const auto frame = channel.receive()) {
      auto message = message::decode(neighbour.retransmit_log.hear(*frame), roster_.size());
      if (message && std::holds_alternative<message::Goodbye>(*message))
        at->said_goodbye = true;
      else if (message && !neighbour.gone)
        hear(peer, std::move(*message));
    }
    if (neighbour.retransmit_log.confirmation_due()) speak(peer, neighbour.retransmit_log.remark());
    if (at->unacknowledged) {
      const auto silence = silence_while_sending(channel.socket());
      at->unacknowledged = silence.has_value();
      if (silence > roster_.keepalive) channel.close(ETIMEDOUT);
    }
    if (!ended(peer, *at)) {
      ++at;
      continue;
    }
    const bool orderly = at->said_goodbye;
    const int error = channel.error();
    const bool spoke = at == neighbour.connections.begin();
    at = neighbour.connections.erase(at);
    // Judgement waits for the last connection, because an earlier cause may still be unread on another.
    if (orderly)
      for (Connection& other : neighbour.connections) other.said_goodbye = true;
    const bool reset = error == ECONNRESET || error == ECONNABORTED || error == EPIPE, exited = reset || error == 0;
    if (neighbour.gone) continue;
    if (exited && !neighbour.connections.empty()) {
      if (spoke && reset)
        for (const std::string& frame : neighbour.retransmit_log.unconfirmed()) speak(peer, frame);
    } else if (orderly) {
      neighbour.gone = true;
      post({peer, Departure{}});
    } else if (reset && joined_ && !roster_.nearby(peer)) {
      // So ends the connection of a process that dies with unread input, but also one that a firewall has forgotten.
      start_call(peer, Purpose::control, true);
      calls_.back().doubt_until = Clock::now() + kTimeToDoubt;
    } else {
      note_death(
          {peer, exited,
           exited ? "exited" : text("fell silent: its host did not answer for ", duration_text(roster_.keepalive))});
    }
  }
}

void Mesh::hear(int peer, message::Any message) {
  if (const auto* death = std::get_if<message::Death>(&message))
    note_death(*death);
  else if (const auto* revoke = std::get_if<message::Revoke>(&message))
    note_revoke(*revoke);
  else if (const auto* dial_me = std::get_if<message::DialMe>(&message))
    dial_link(peer, dial_me->over_tcp);
  else if (std::holds_alternative<message::Probe>(message))
    tell(peer, encode(message::Any(message::Alive{})));
  else
    post({peer, std::move(message)});
}

bool Mesh::ended(int peer, Connection& connection) const {
  if (!connection.channel.closed()) return false;
  if (overlay_.includes(peer) || connection.channel.error() == ETIMEDOUT) return true;
  if (!connection.judged_at) connection.judged_at = Clock::now() + kTimeToFlood;
  return Clock::now() >= *connection.judged_at;
}

// Ahead of anything else that this rank says to it. A new connection starts with them all.
void Mesh::tell_deaths(int peer) {
  Neighbour& neighbour = neighbours_[peer];
  if (neighbour.connections.empty()) return;
  for (; neighbour.deaths_told < deaths_.size(); ++neighbour.deaths_told)
    tell(peer, encode(message::Any(deaths_[neighbour.deaths_told])));
}

void Mesh::spread(const message::Any& notice) {
  const bool to_all = overlay_.frayed([&](int peer) { return neighbours_[peer].gone; });
  for (const auto& [peer, neighbour] : neighbours_) {
    if (!to_all && !overlay_.includes(peer)) continue;
    tell_deaths(peer);
    if (!std::holds_alternative<message::Death>(notice) && (neighbour.calling || !neighbour.connections.empty()))
      tell(peer, encode(notice));
  }
  post({roster_.rank, notice});
}

// A rank that is only thought dead hears of it too, and is not listened to again.
void Mesh::note_death(const message::Death& death) {
  if (std::ranges::count(deaths_, death.rank, &message::Death::rank)) return;
  deaths_.push_back(death);
  spread(death);
  neighbours_[death.rank].gone = true;
}

void Mesh::note_revoke(const message::Revoke& revoke) {
  if (revoked_.contains(revoke.communicator)) return;
  spread(revoke);  // first, so that a second try does all of it
  revoked_.insert(revoke.communicator);
}

void Mesh::tell(int peer, std::string_view message) {
  Neighbour& neighbour = neighbours_[peer];
  if (neighbour.gone) return;
  const std::string& frame = neighbour.retransmit_log.say(message);
  if (!neighbour.connections.empty())
    speak(peer, frame);
  else if (!neighbour.calling)
    start_call(peer, Purpose::control, false);
}

void Mesh::speak(int peer, std::string_view frame) {
  Connection& connection = neighbours_[peer].connections.front();
  connection.channel.send(frame);
  connection.unacknowledged = !roster_.nearby(peer);
  if (connection.unacknowledged || !connection.channel.flushed()) wakeup_.ring();
}

void Mesh::dial_link(int peer, bool over_tcp) {
  if (!neighbours_[peer].link_dialled) start_call(peer, Purpose::link, over_tcp);
  neighbours_[peer].link_dialled = true;
}

void Mesh::post(Event event) {
  events_.push_back(std::move(event));
  has_events_.store(true, std::memory_order_relaxed);
}

std::deque<Mesh::Event> Mesh::take_events() {
  std::deque<Event> taken;
  const std::lock_guard lock(mutex_);
  if (loss_) std::rethrow_exception(std::exchange(loss_, nullptr));
  has_events_.store(false, std::memory_order_relaxed);
  taken.swap(events_);
  return taken;
}

void Mesh::send(int peer, message::Any message) {
  const std::lock_guard lock(mutex_);
  tell_deaths(peer);
  tell(peer, encode(std::move(message)));
}

void Mesh::flood(const message::Death& death) {
  const std::lock_guard lock(mutex_);
  note_death(death);
}

void Mesh::flood(const message::Revoke& revoke) {
  const std::lock_guard lock(mutex_);
  note_revoke(revoke);
}

void Mesh::forget_link(int peer) {
  const std::lock_guard lock(mutex_);
  neighbours_[peer].link_dialled = false;
  neighbours_[peer].relinking = true;
}

// Linked ranks always have a control connection as well, which is how each learns of the other's death.
void Mesh::request_link(int peer, bool over_tcp) {
  const std::lock_guard lock(mutex_);
  if (peer > roster_.rank) return tell(peer, encode(message::Any(message::DialMe{over_tcp})));
  const Neighbour& neighbour = neighbours_[peer];
  if (neighbour.link_dialled) return;
  if (neighbour.connections.empty() && !neighbour.calling) start_call(peer, Purpose::control, false);
  dial_link(peer, over_tcp);
}

}  // namespace tutti::core
