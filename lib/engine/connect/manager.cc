#include "lib/engine/connect/manager.h"

namespace tutti::core {
namespace {

constexpr Duration kRetry = 500ms;  // while there is no path at all
// A better path is tried after pauses that double: up to a limit if it has ever worked, and else without one.
constexpr Duration kFirstPause = 2s, kLongestPause = 30s;
// A path that passes its test and fails under load, this often in a row, is left alone for a while.
constexpr Duration kSoon = 30s;
constexpr unsigned kMostRelapses = 3;
constexpr Duration kBetweenWarnings = 10s;  // as one port may fail a thousand links

void append(std::string& all, const std::string& more) {
  if (!more.empty()) all += all.empty() ? more : ". " + more;
}

}  // namespace

ConnectionManager::Path ConnectionManager::path(int rank) const {
  const auto found = pairs_.find(rank);
  return found == pairs_.end() ? Path{} : found->second.path;
}

// Null if the two ranks have nothing more to settle.
ConnectionManager::Pair* ConnectionManager::find(int rank) {
  Peer& peer = peers_[rank];
  if (peer.state != Peer::State::present || !peer.fault.empty()) return nullptr;
  auto found = pairs_.find(rank);
  if (found == pairs_.end()) found = pairs_.emplace(rank, Pair{peer, roster_.rank > rank}).first;
  peer.requested = true;
  return &found->second;
}

void ConnectionManager::forget(int rank) noexcept {
  if (const auto found = pairs_.find(rank); found != pairs_.end()) {
    found->second.attempt.reset();
    found->second.handover.reset();
  }
  busy_.erase(rank);
  waiting_.erase(rank);
  peers_.handshaking &= !busy_.empty();
}

void ConnectionManager::close() noexcept {
  for (const auto& entry : pairs_) forget(entry.first);
}

void ConnectionManager::add_handovers(std::vector<Peer*>& owed) const {
  owed.insert(owed.end(), peers_.broken.begin(), peers_.broken.end());
  for (const int rank : busy_)
    if (const Pair& pair = pairs_.at(rank); pair.handover ? !pair.handover->done() : pair.has_failed_link())
      owed.push_back(&pair.peer);
}

void ConnectionManager::progress() {
  for (; !peers_.broken.empty(); peers_.broken.pop_back())
    if (Pair* pair = find(peers_.broken.back()->rank)) check_link(*pair);
  const Time now = waiting_.empty() ? Time{} : awake_time();
  std::erase_if(waiting_, [&](int rank) { return pairs_.at(rank).due <= now && (busy_.insert(rank), true); });
  peers_.handshaking = false;
  for (auto at = busy_.begin(); at != busy_.end();) {
    const int rank = *at++;
    Pair* pair = find(rank);
    pair ? advance(*pair) : forget(rank);
  }
}

// Once this end has approved a better link, the peer may halt the old one, which is no failure. Its verdict will tell.
void ConnectionManager::check_link(Pair& pair) {
  if (!pair.has_failed_link()) return;
  const Link& link = *pair.peer.link;
  if (!link.path().heals) return give_up(pair, TUTTI_ERR_TRANSPORT, link.fault());
  if (!pair.attempt || !pair.attempt->approved()) retire(pair, link.fault(), "");
}

// A step that runs out of memory half way cannot be taken again.
void ConnectionManager::advance(Pair& pair) try {
  if (pair.attempt) shake_hands(pair);
  if (pair.attempt && pair.attempt->succeeded()) {
    if (pair.has_working_link()) retire(pair, "", "");
    if (!pair.handover || pair.handover->done()) install(pair);
  } else if (pair.attempt && pair.attempt->mine && pair.attempt->theirs) {
    reject(pair);
    if (pair.peer.fault.empty()) check_link(pair);
  }
  if (!pair.peer.fault.empty() || pair.attempt || (pair.handover && !pair.handover->done())) return;
  if (pair.next && pair.due <= awake_time()) {
    mesh_.forget_link(pair.peer.rank);
    mesh_.send(pair.peer.rank, message::Try{pair.next->option, pair.next->round});
    start_attempt(pair, *std::exchange(pair.next, {}));
  } else if (pair.has_working_link()) {
    if (pair.next) waiting_.insert(pair.peer.rank);
    busy_.erase(pair.peer.rank);
    peers_.handshaking &= !busy_.empty();
  }
} catch (...) {
  forget(pair.peer.rank);
  throw;
}

// ---- Attempts ----

void ConnectionManager::start_attempt(Pair& pair, PathChoice step) {
  if (step == PathChoice{}) pair.refusals.clear();
  pair.attempt.emplace(step);
  busy_.insert(pair.peer.rank);
}

// The follower asks for the socket, and so knows what it is for when it comes.
void ConnectionManager::on(int rank, const message::Try& next) {
  Pair* pair = find(rank);
  if (!pair || next.option >= options_.count(rank)) return;
  start_attempt(*pair, {next.option, next.round});
  options_.dial(rank, next.option);
}

void ConnectionManager::adopt(int rank, LinkSocket socket) {
  Pair* pair = find(rank);
  if (!pair || !pair->attempt || pair->attempt->link || pair->attempt->mine) return;
  busy_.insert(rank);
  Attempt& attempt = *pair->attempt;
  try {
    if (!socket.socket.descriptor) fail(TUTTI_ERR_TRANSPORT, socket.trouble);
    attempt.transport = &options_.transport(rank, attempt.step.option);
    attempt.link = attempt.transport->open({.socket = std::move(socket.socket.descriptor),
                                            .dialled = socket.dialled,
                                            .max_payload = max_payload_,
                                            .peer = roster_.describe(rank),
                                            .rank = rank,
                                            .round = attempt.step.round,
                                            .again = pair->peer.link != nullptr,
                                            .last_resort = attempt.step.option + 1 == options_.count(rank),
                                            .keys = socket.socket.keys});
  } catch (const std::exception&) {
    const Error error = current_error();
    pronounce(*pair, error.status(), error.what());
  }
  advance(*pair);
}

void ConnectionManager::shake_hands(Pair& pair) {
  Attempt& attempt = *pair.attempt;
  // A leader waits for its socket, which would otherwise be taken for the next attempt's.
  if (attempt.mine || (!attempt.link && (pair.leads || !attempt.theirs))) return;
  try {
    if (!attempt.link || !attempt.link->establish()) {
      if (attempt.theirs && attempt.theirs->status != TUTTI_OK) return pronounce(pair, TUTTI_ERR_TRANSPORT, "");
      peers_.handshaking = true;
      return;
    }
  } catch (const std::exception&) {
    const Error error = current_error();
    return pronounce(pair, error.status(), error.what());
  }
  const bool gains = !pair.has_working_link() || attempt.step < pair.step || attempt.link->path().rails > pair.rails;
  pronounce(pair, gains ? TUTTI_OK : TUTTI_ERR_TRANSPORT, "");
}

// A link that has failed is kept, and so its socket open, until the peer has heard why.
void ConnectionManager::pronounce(Pair& pair, tutti_status status, const std::string& why) {
  mesh_.send(pair.peer.rank,
             pair.attempt->mine.emplace(message::Verdict{status, why.substr(0, message::kLongestText)}));
}

void ConnectionManager::on(int rank, const message::Verdict& verdict) {
  Pair* pair = find(rank);
  if (!pair || !pair->attempt) return;
  pair->attempt->theirs = verdict;
  advance(*pair);
}

void ConnectionManager::reject(Pair& pair) {
  const Attempt& attempt = *pair.attempt;
  const message::Verdict &mine = *attempt.mine, &theirs = *attempt.theirs;
  // Any other status tells of a cause, where that one may tell of its effect.
  const auto telling = [](const message::Verdict& verdict) {
    return !verdict.why.empty() + (verdict.status != TUTTI_OK && verdict.status != TUTTI_ERR_TRANSPORT);
  };
  const bool own = telling(mine) >= telling(theirs);
  append(pair.refusals, own ? mine.why : "it reports: " + theirs.why);
  const tutti_status status = own ? mine.status : theirs.status;
  const bool other_ports = attempt.link && attempt.link->path().other_ports;
  const PathChoice step = attempt.step;
  pair.attempt.reset();
  if (pair.leads) plan_next(pair, step, other_ports, status == TUTTI_OK ? TUTTI_ERR_TRANSPORT : status);
}

void ConnectionManager::plan_next(Pair& pair, PathChoice failed, bool other_ports, tutti_status status) {
  const PathChoice next = other_ports ? PathChoice{failed.option, failed.round + 1} : PathChoice{failed.option + 1};
  if (pair.has_working_link()) {
    if (next >= pair.step) return plan_return(pair);
    pair.next = next;
  } else if (status != TUTTI_ERR_SETTING && next.option < options_.count(pair.peer.rank)) {
    pair.next = next;
  } else if (pair.handover && awake_time() - pair.failed_at < roster_.keepalive) {
    pair.next = PathChoice{};
    pair.due = awake_time() + kRetry;
  } else {
    give_up(pair, status, pair.refusals);
  }
}

void ConnectionManager::plan_return(Pair& pair) {
  pair.next = PathChoice{};
  pair.due = awake_time() + pair.pause;
  pair.pause = std::min(2 * pair.pause, pair.was_best ? kLongestPause : kForever);
}

// ---- Replacing a link ----

void ConnectionManager::retire(Pair& pair, const std::string& why, const char* source) {
  if (pair.fault.empty() && !why.empty() && (!pair.handover || *source)) pair.fault = source + why;
  if (pair.handover) return;
  busy_.insert(pair.peer.rank);
  waiting_.erase(pair.peer.rank);
  pair.handover.emplace(pair.peer, mesh_, network_, max_payload_, *source ? "" : why);
  if (why.empty() || !pair.leads) return;
  pair.due = pair.failed_at = awake_time();
  pair.relapses = pair.failed_at - pair.linked_at < kSoon ? pair.relapses + 1 : 0;
  pair.next = PathChoice{pair.relapses > kMostRelapses ? options_.count(pair.peer.rank) - 1 : 0};
}

void ConnectionManager::continue_handover(Pair& pair, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return give_up(pair, error.status(), error.what());
  }
  advance(pair);
}

void ConnectionManager::install(Pair& pair) {
  Attempt& attempt = *pair.attempt;
  const LinkPath& made = attempt.link->path();
  Path path{made.ends};
  options_.use(pair.peer.rank, attempt.step.option);
  if (attempt.step != PathChoice{}) path.fallback = pair.refusals.empty() ? pair.fault : pair.refusals;
  append(path.fallback, made.shortfall);
  pair.path = std::move(path);
  pair.step = attempt.step;
  pair.rails = made.rails;
  const bool best = attempt.step == PathChoice{} && made.shortfall.empty();
  report(pair);
  network_.counters.links += !pair.peer.link;
  network_.counters.links_healed += !pair.fault.empty();
  network_.counters.link_fallbacks += !best;
  peers_.install(pair.peer, std::move(attempt.link), attempt.transport);

  pair.attempt.reset();
  pair.handover.reset();
  pair.fault.clear();
  pair.refusals.clear();
  pair.next.reset();
  pair.linked_at = awake_time();
  pair.was_best |= best;
  pair.pause = kFirstPause * (1 << std::min(pair.relapses, kMostRelapses + 1));
  if (pair.leads && !best && pair.peer.link->recovery()) plan_return(pair);
}

// The leader speaks for both.
void ConnectionManager::report(Pair& pair) {
  const Path& path = pair.path;
  const bool failed = !pair.fault.empty(), first = !pair.peer.link;
  const char* transport = options_.name(pair.peer.rank);
  if (first && path.fallback.empty()) return log_.debug("linked to rank ", pair.peer.rank, " by ", transport);
  std::string line = text("the link to ", roster_.describe(pair.peer.rank));
  line += failed ? text(" failed (", pair.fault, ") and now uses ") : first ? " falls back to " : " now uses ";
  line += text(transport, path.ends.empty() ? "" : ", ", path.ends);
  if (!path.fallback.empty() && path.fallback != pair.fault) line += ". The reason: " + path.fallback;

  const Time now = awake_time();
  const bool news =
      failed ? !warned_of_failure_ || now - *warned_of_failure_ > kBetweenWarnings : first && !warned_of_fallback_;
  if (!pair.leads || !news) return log_.info(line);
  if (failed) warned_of_failure_ = now;
  warned_of_fallback_ |= first;
  log_.warn(line);
}

void ConnectionManager::give_up(Pair& pair, tutti_status status, const std::string& why) {
  const std::string all = (pair.fault.empty() ? why : text(pair.fault, ". It could not be made again: ", why))
                              .substr(0, message::kLongestText);
  mesh_.send(pair.peer.rank, message::GiveUp{status, all});
  peers_.note_fault(pair.peer, Error(status, all));
  forget(pair.peer.rank);
}

void ConnectionManager::on(int rank, const message::GiveUp& give_up) {
  if (find(rank)) peers_.note_fault(peers_[rank], Error(give_up.status, "it reports: " + give_up.why));
  forget(rank);
}

}  // namespace tutti::core
