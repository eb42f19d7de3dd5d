#include "lib/control/membership.h"

#include <algorithm>
#include <bit>

namespace tutti::core {
namespace {

constexpr size_t kProbesPerRound = 16;
constexpr Duration kBetweenQuestions = 100ms, kLongestGap = 300ms;

Time unanswered_since(const Evidence& evidence) {
  return evidence.unanswered ? std::max(*evidence.unanswered, evidence.heard) : Time::max();
}

}  // namespace

Membership::Membership(const Roster& roster, Environment& environment)
    : roster_(roster),
      environment_(environment),
      overlay_(roster.rank, roster.size()),
      round_(std::clamp<Duration>(roster.silence_scale() / 20, 100ms, 1s)),
      window_(std::max<Duration>(5 * round_, 1s)),
      time_to_alarm_(std::min<Duration>(roster.silence_scale() / 3, 3s)),
      states_(roster.size(), MemberState::present) {
  std::map<uint64_t, int> numbers;
  for (int rank = 0; rank < roster.size(); ++rank) {
    const auto [entry, added] = numbers.try_emplace(roster.members[rank].host, numbers.size());
    Host& host = added ? hosts_.emplace_back() : hosts_[entry->second];
    host.ranks.push_back(rank);
    host.counted = ++host.present;
    host_of_.push_back(entry->second);
  }
  gossip_.alive.resize(hosts_.size());
  gossip_.voice.resize(hosts_.size());
  next_probed_ = roster.rank;
}

// ---- News ----

void Membership::set_state(int rank, MemberState state) {
  const auto counts = [](MemberState one) { return one == MemberState::present || one == MemberState::written_off; };
  Host& host = hosts_[host_of_[rank]];
  host.present -= present(rank);
  host.counted += counts(state) - counts(states_[rank]);
  states_[rank] = state;
  cut_off_ |= rank == roster_.rank;
  evidence_.erase(rank);
  inquiries_.erase(rank);
}

void Membership::tell_deaths(int peer) {
  if (deaths_.empty()) return;
  for (size_t& told = deaths_told_[peer]; told < deaths_.size(); ++told) environment_.transmit(peer, deaths_[told]);
}

void Membership::send(int peer, const message::Any& message) {
  if (!present(peer)) return;
  tell_deaths(peer);
  environment_.transmit(peer, message);
}

// A rank that is only thought dead hears of it from all who have a connection to it.
void Membership::spread(const message::Any* notice) {
  const bool to_all = overlay_.frayed([&](int peer) { return !present(peer); });
  for (const int peer : environment_.connected()) {
    const bool concerned = !notice && peer == deaths_.back().rank;
    if (!present(peer) || !(to_all || concerned || overlay_.includes(peer))) continue;
    notice ? send(peer, *notice) : tell_deaths(peer);
  }
}

void Membership::flood(const message::Death& death) {
  if (std::ranges::count(deaths_, death.rank, &message::Death::rank)) return;
  deaths_.push_back(death);
  spread(nullptr);
  if (state(death.rank) != MemberState::exited)
    set_state(death.rank, death.certain ? MemberState::exited : MemberState::removed);
  environment_.report(death.rank, death);
}

void Membership::flood(const message::Revoke& revoke) {
  if (revoked_.contains(revoke.communicator)) return;
  const message::Any notice = revoke;
  spread(&notice);
  environment_.report(roster_.rank, notice);
  revoked_.insert(revoke.communicator);  // last, so that a second try does all of it
}

void Membership::write_off(int rank, const std::string& why) {
  set_state(rank, MemberState::written_off);
  environment_.transmit(rank, message::Death{roster_.rank, false, "was cut off from the majority of the job"});
  environment_.report(rank, message::Death{rank, false, why});
}

void Membership::closed(int peer, bool in_order) {
  if (!present(peer)) return;
  if (!in_order) return flood({peer, true, "exited"});
  set_state(peer, MemberState::exited);
  environment_.report(peer, message::Goodbye{});
}

bool Membership::believes_refusal(int peer, bool after_reset) const {
  if (roster_.nearby(peer)) return true;
  if (in_doubt_) return false;
  return after_reset || !alert_ || environment_.now() - hosts_[host_of_[peer]].alive < window_;
}

bool Membership::receive(int peer, const message::Any& message) {
  if (!present(peer)) return true;
  inquiries_.erase(peer);
  if (const auto* death = std::get_if<message::Death>(&message))
    flood(*death);
  else if (const auto* revoke = std::get_if<message::Revoke>(&message))
    flood(*revoke);
  else if (const auto* gossip = std::get_if<message::Gossip>(&message))
    merge(peer, *gossip);
  else if (std::holds_alternative<message::Probe>(message))
    send(peer, message::Alive{});
  else
    return false;
  return true;
}

// ---- Stopped ranks ----

bool Membership::stuck(int peer) const {
  const auto found = evidence_.find(peer);
  return found != evidence_.end() &&
         unanswered_since(found->second) < environment_.now() - kLongestGap - 2 * found->second.round_trip;
}

void Membership::expel_if_stopped(int peer, Duration time, const std::string& why) {
  if (!present(peer)) return;
  if (!present(roster_.rank)) return write_off(peer, why);
  const Time now = environment_.now();
  const Evidence evidence = roster_.nearby(peer) ? Evidence{now} : evidence_[peer];
  Inquiry& inquiry = inquiries_.try_emplace(peer, Inquiry{now}).first->second;
  const bool troubled = stuck(peer) || alert_;
  if (now - std::exchange(inquiry.looked, now) > kLongestGap || troubled) inquiry.since = now;
  if (evidence.heard - inquiry.since >= time + 4 * evidence.round_trip)
    return cut_off_ ? write_off(peer, why) : flood({peer, false, why});
  if (troubled || now - inquiry.asked < kBetweenQuestions || now - inquiry.since < kBetweenQuestions) return;
  inquiry.asked = now;
  send(peer, message::Probe{});
}

// ---- Silent hosts ----

void Membership::observe(int peer, const Evidence& evidence) {
  if (!present(peer)) return;
  evidence_[peer] = evidence;
  heard(peer, evidence.heard);
}

void Membership::heard(int peer, Time when) {
  Time& heard = hosts_[host_of_[peer]].heard;
  heard = std::max(heard, when);
}

Duration Membership::silence(int peer) const {
  const auto found = evidence_.find(peer);
  if (found == evidence_.end() || !found->second.unanswered) return {};
  const Duration time = environment_.now() - unanswered_since(found->second);
  return time > time_to_alarm_ + 2 * found->second.round_trip ? time : Duration();
}

void Membership::suspended(Duration time) { in_doubt_ |= hosts_.size() > 1 && time >= roster_.keepalive / 2; }

void Membership::raise_alarm(Time now) {
  if (!alert_) alert_ = Alert{now, now};
  alert_->raised = now;
}

void Membership::merge(int peer, const message::Gossip& gossip) {
  if (gossip.alive.size() != hosts_.size() || gossip.voice.size() != hosts_.size()) return;
  const Time now = environment_.now();
  if (gossip.alarm > gossip_.alarm || gossip.asks) raise_alarm(now);
  gossip_.alarm = std::max(gossip_.alarm, gossip.alarm);
  if (gossip.asks) askers_.insert(peer);
  for (size_t host = 0; host < hosts_.size(); ++host) {
    if (gossip.alive[host] > gossip_.alive[host]) gossip_.alive[host] = gossip.alive[host], hosts_[host].alive = now;
    if (gossip.voice[host] > gossip_.voice[host]) gossip_.voice[host] = gossip.voice[host], hosts_[host].spoke = now;
  }
}

Time Membership::advance() {
  const Time now = environment_.now();
  if (alert_ && now < alert_->next_round) return alert_->next_round;
  const auto is_silent = [&](const auto& entry) { return entry.second.unanswered && silence(entry.first) > 0s; };
  if ((in_doubt_ && !cut_off_) || std::ranges::any_of(evidence_, is_silent)) {
    ++gossip_.alarm;
    raise_alarm(now);
  }
  if (alert_ && now - alert_->raised > window_) alert_.reset();
  if (!alert_) return Time::max();
  alert_->next_round = now + round_;
  round(now);
  return alert_->next_round;
}

template <class Holds>
bool Membership::majority_of_hosts(Holds holds) const {
  int some = 0, all = 0;
  for (size_t host = 0; host < hosts_.size(); ++host) {
    all += hosts_[host].counted;
    if (holds(host)) some += hosts_[host].present;
  }
  int lowest = 0;
  while (lowest + 1 < roster_.size() && !present(lowest) && state(lowest) != MemberState::written_off) ++lowest;
  return is_majority(some, all, present(lowest) && holds(host_of_[lowest]));
}

// Another in each round, since one may have ended unseen. The host has one that is present.
int Membership::pick_rank(const Host& host) const {
  for (size_t index = rounds_ + roster_.rank;; ++index)
    if (const int rank = host.ranks[index % host.ranks.size()]; present(rank)) return rank;
}

void Membership::round(Time now) {
  ++rounds_;
  const int own = host_of_[roster_.rank];
  ++gossip_.voice[own];
  hosts_[own].heard = hosts_[own].spoke = now;

  // What was heard before the alarm is no news. Silence counts from the alarm, or from this rank's own first sign.
  std::vector<Time> silent_since(hosts_.size(), alert_->began);
  std::vector<bool> unanswered(hosts_.size());
  for (const auto& [peer, evidence] : evidence_) {
    if (silence(peer) == 0s) continue;
    const int host = host_of_[peer];
    unanswered[host] = true;
    silent_since[host] = std::min(silent_since[host], unanswered_since(evidence));
  }
  for (size_t number = 0; number < hosts_.size(); ++number) {
    Host& host = hosts_[number];
    if (host.heard >= alert_->began && host.heard > std::exchange(host.vouched, host.heard)) {
      ++gossip_.alive[number];
      host.alive = std::max(host.alive, host.heard);
    }
    silent_since[number] = std::max({silent_since[number], host.heard, host.alive});
  }

  const bool majority = majority_of_hosts([&](size_t host) { return now - hosts_[host].spoke < window_; });
  if (std::exchange(alert_->majority, majority) != majority) alert_->since = now;
  if (!majority && now - alert_->since >= roster_.keepalive / 2) in_doubt_ = true;
  // Counters that were held up somewhere pass for a voice, but for no longer than one window.
  if (majority && now - alert_->since > 2 * window_) in_doubt_ = false;

  judge(now, silent_since);
  warn(now, silent_since);
  gossip(now);
  for (size_t tried = 0, probed = 0; tried < hosts_.size() && probed < kProbesPerRound; ++tried) {
    const size_t host = next_probed_++ % hosts_.size();
    if (hosts_[host].present == 0 || (!unanswered[host] && now - silent_since[host] < time_to_alarm_)) continue;
    environment_.probe(pick_rank(hosts_[host]));
    ++probed;
  }
}

void Membership::gossip(Time now) {
  const auto offer = [&](int peer) {
    if (!present(peer)) return;
    tell_deaths(peer);
    environment_.offer(peer, gossip_);
  };
  overlay_.for_each_neighbour([&](int peer) { askers_.insert(peer); });
  for (const int peer : std::exchange(askers_, {})) offer(peer);
  if (cut_off_ || majority_of_hosts([&](size_t host) { return now - hosts_[host].spoke < window_ / 2; })) return;

  // This rank's neighbours may all be lost, and so it asks a host that answers and that it has no fresh word from. It
  // asks before the majority lapses, since a verdict needs one that has lasted.
  for (size_t tried = 0; tried < hosts_.size(); ++tried) {
    const Host& host = hosts_[(roster_.rank + tried + rounds_ / 8) % hosts_.size()];
    if (host.present == 0 || now - host.heard > window_ + time_to_alarm_ || now - host.spoke < window_ / 2) continue;
    gossip_.asks = true;
    for (const int rank : host.ranks)
      if (present(rank)) {
        offer(rank);
        break;
      }
    gossip_.asks = false;
    return;
  }
}

void Membership::judge(Time now, const std::vector<Time>& silent_since) {
  // The end of an outage takes a probe and some gossip to be known.
  const Duration limit = roster_.keepalive + (2 + std::bit_width(hosts_.size()) / 2) * round_;
  const auto lives = [&](size_t host) { return now - silent_since[host] < limit; };
  if (!cut_off_ && !majority_of_hosts(lives)) cut_off_ = in_doubt_ = true;
  const bool has_say = alert_->majority && now - alert_->since >= std::max(roster_.keepalive / 2, window_ + round_);
  if (!cut_off_ && !has_say) return;
  for (size_t host = 0; host < hosts_.size(); ++host) {
    if (lives(host) || hosts_[host].present == 0) continue;
    const std::string why = text("fell silent: its host did not answer for ", duration_text(roster_.keepalive));
    for (const int rank : hosts_[host].ranks) {
      if (!present(rank)) continue;
      cut_off_ ? write_off(rank, why + ", and this rank is cut off from the majority") : flood({rank, false, why});
    }
  }
}

// The lowest rank that can be heard speaks for its side.
void Membership::warn(Time now, const std::vector<Time>& silent_since) {
  constexpr size_t kMostNamed = 8;
  const auto silent = [&](int host, Duration time) { return now - silent_since[host] >= time; };
  int speaker = 0;
  while (speaker < roster_.rank && (!present(speaker) || silent(host_of_[speaker], kWarnAfter / 2))) ++speaker;
  if (speaker != roster_.rank) return;
  const auto is_news = [&](int host, Duration time) {
    return hosts_[host].present > 0 && !hosts_[host].warned && silent(host, time);
  };
  bool due = false;
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    hosts_[host].warned &= silent(host, time_to_alarm_) || hosts_[host].alive < now - window_;
    due |= is_news(host, kWarnAfter);
  }
  std::string names;
  size_t count = 0;
  for (int host = 0; due && host < std::ssize(hosts_); ++host) {
    if (!is_news(host, kWarnAfter / 2)) continue;
    hosts_[host].warned = true;
    if (++count <= kMostNamed) names += (count > 1 ? ", " : "") + roster_.members[hosts_[host].ranks[0]].host_name;
  }
  if (count > kMostNamed) names += text(" and ", count - kMostNamed, " more");
  if (!due) return;
  environment_.warn(text("no answer from ", count > 1 ? "hosts " : "host ", names, " for ", duration_text(kWarnAfter),
                         roster_.keepalive == kForever
                             ? "; the job waits"
                             : text("; the job waits for ", duration_text(roster_.keepalive), " (TUTTI_KEEPALIVE)")));
}

}  // namespace tutti::core
