#include "tests/control/simulator.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <iostream>
#include <memory>
#include <numeric>
#include <queue>

#include "lib/control/agreement.h"

namespace simulation {
namespace {

constexpr Time kNever = Time::max();
constexpr Duration kIdle = 1s;  // before a kernel probes a connection

uint64_t mix(uint64_t digest, uint64_t value) { return (digest ^ value) * 0x9e3779b97f4a7c15 + (digest >> 29); }

class Process;

// The clock, the queue of events, and the paths between hosts.
class World {
 public:
  World(const Scenario& scenario, bool verbose) : scenario(scenario), verbose(verbose), random(~scenario.seed) {}

  History run();
  void at(Time time, std::function<void()> action) {
    if (time == kNever) return;
    actions_.push_back(std::move(action));
    queue_.emplace(time, actions_.size() - 1);
  }
  Process& operator[](int rank) { return *processes_[rank]; }

  // The first time from `time` on when packets pass between two ranks: one way, or both.
  Time opens(int from, int to, Time time, bool both) const {
    const int a = scenario.host_of[from], b = scenario.host_of[to];
    for (size_t pass = 0; pass < scenario.cuts.size(); ++pass)
      for (const Cut& cut : scenario.cuts)
        if (cut.begins <= time && time < cut.ends && (cut.blocks(a, b) || (both && cut.blocks(b, a)))) time = cut.ends;
    return time - Scenario::kStart > kForever / 2 ? kNever : time;
  }
  // Since when they have had no round trip, if they have none now.
  std::optional<Time> closed_since(int from, int to) const {
    const int a = scenario.host_of[from], b = scenario.host_of[to];
    std::optional<Time> since;
    for (size_t pass = 0; pass < scenario.cuts.size(); ++pass)
      for (const Cut& cut : scenario.cuts)
        if (cut.begins <= since.value_or(now) && since.value_or(now) < cut.ends &&
            (cut.blocks(a, b) || cut.blocks(b, a)))
          since = cut.begins;
    return since;
  }
  Duration delay(int from, int to) {
    return scenario.host_of[from] == scenario.host_of[to] ? 10us : random.between(scenario.delay / 8, scenario.delay);
  }

  const Scenario& scenario;
  const bool verbose;
  Random random;
  Time now = Scenario::kStart;
  History history;

 private:
  void befall(const Incident& incident);

  std::vector<std::unique_ptr<Process>> processes_;
  std::deque<std::function<void()>> actions_;
  std::priority_queue<std::pair<Time, size_t>, std::vector<std::pair<Time, size_t>>, std::greater<>> queue_;
};

Roster roster_of(const Scenario& scenario, int rank) {
  Roster roster{.rank = rank, .keepalive = scenario.limit, .minority = scenario.minority};
  for (const int host : scenario.host_of) roster.members.push_back({"h" + std::to_string(host), 0, uint64_t(host)});
  return roster;
}

// One rank: its kernel's connections, its rules, and its program.
class Process final : public Environment {
 public:
  Process(World& world, int rank)
      : world_(world), rank_(rank), roster_(roster_of(world.scenario, rank)), record_(world.history.ranks[rank]) {
    const int size = roster_.size();
    for (int distance = 1; distance < size; distance *= 2)
      for (const int peer : {(rank + distance) % size, (rank + size - distance) % size}) streams_[peer].open = true;
    record_.members.resize(size);
    std::iota(record_.members.begin(), record_.members.end(), 0);
    record_.working = true;
  }

  Time now() const override { return world_.now - suspended_; }
  std::vector<int> connected() const override {
    std::vector<int> peers;
    for (const auto& entry : streams_) peers.push_back(entry.first);
    return peers;
  }
  void warn(const std::string& text) override { record_.warnings.push_back(text); }

  void transmit(int peer, const message::Any& message) override {
    if (!membership_.present(peer) && !streams_.contains(peer)) return;
    const Time arrival = depart(peer);
    world_.at(arrival, [this, peer, message, arrival] {
      if (arrival <= streams_[peer].lost_after) world_[peer].receive(rank_, message);
    });
  }
  void offer(int peer, const message::Gossip& gossip) override {
    if (!streams_[peer].open)
      return world_.at(depart(peer), [this, peer] { world_[peer].receive(rank_, message::Alive{}); });
    if (world_.opens(rank_, peer, world_.now, false) == world_.now) transmit(peer, gossip);
  }
  void probe(int peer) override {
    if (world_.closed_since(rank_, peer) || world_[peer].record_.ended) return;
    later(2 * world_.delay(rank_, peer), [this, peer] { membership_.heard(peer, now()); });
  }

  void report(int peer, message::Any news) override {
    world_.history.digest =
        mix(mix(world_.history.digest, world_.now.time_since_epoch().count()), rank_ + news.index());
    if (world_.verbose) print(peer, news);
    if (const auto* death = std::get_if<message::Death>(&news)) {
      if (!death->certain && !world_[peer].record_.ended)
        world_.history.removals.push_back({peer, rank_, world_.now, membership_.state(peer) == MemberState::removed});
    } else if (const auto* revoke = std::get_if<message::Revoke>(&news)) {
      revoked_.emplace(revoke->communicator, revoke->culprit);
    } else if (const auto* decision = std::get_if<message::Decision>(&news)) {
      return later(0s, [this, decision = *decision] { take(decision); });
    }
    later(0s, [this] { check_communicator(); });
  }

  // As on the control thread: not while the process is stopped, and never after it has ended.
  void later(Duration delay, std::function<void()> action) {
    world_.at(world_.now + delay, [this, action = std::move(action)]() mutable { run(std::move(action)); });
  }
  void wake(Duration delay) {
    if (wakes_at_ > world_.now && wakes_at_ <= world_.now + delay) return;
    world_.at(wakes_at_ = world_.now + delay, [this] {
      if (wakes_at_ == world_.now) run([this] { sample(); });
    });
  }

  void end(bool in_order) {
    if (record_.ended || (in_order && stopped_)) return;
    record_.ended = world_.now;
    for (auto& [peer, stream] : streams_) {
      const bool resets = !in_order && !roster_.nearby(peer) && world_.random.one_in(2);
      if (resets) stream.lost_after = world_.now + world_.delay(rank_, peer);
      if (resets || !stream.open) {
        world_[peer].redial(rank_, stream.open);
        continue;
      }
      world_.at(depart(peer), [this, peer = peer, in_order] {
        world_[peer].run([this, peer, in_order] { world_[peer].membership_.closed(rank_, in_order); });
      });
    }
  }

  bool stopped() const { return stopped_; }
  void stop(Duration time, bool alone) {
    if (stopped_ || record_.ended) return;
    stopped_ = true;
    record_.pressed |= alone;
    world_.at(world_.now + time, [this, time] {
      stopped_ = false;
      suspended_ += std::max<Duration>(time - kLongestNap, 0s);
      run([this, time] { membership_.suspended(time), sample(); });
      for (auto& action : std::exchange(deferred_, {})) run(std::move(action));
    });
  }

  void reset() {
    for (auto& [peer, stream] : streams_) {
      if (roster_.nearby(peer) || !stream.open) continue;
      const Time again = world_.now + world_.random.between(0s, 300ms);
      stream.free = std::max(stream.free, again);
      Stream& back = world_[peer].streams_[rank_];
      back.free = std::max(back.free, again);
    }
  }

  void revoke(int accused) {
    if (record_.working) membership_.flood(message::Revoke{communicator_, 1, membership_.alerted() ? -1 : accused});
  }
  void hang() { record_.pressed = hangs_ = true; }
  void vote_on_growth(uint64_t label, bool vetoes) {
    if (!record_.working || hangs_ || growing_) return;
    const uint64_t ballot = mix(communicator_, label);
    if (vetoes) return agreement_.veto(ballot, record_.members);
    growing_ = ballot;
    record_.waiting = true;
    agreement_.begin({ballot, record_.members, world_.scenario.timeout});
  }

  void finish() {
    for (int rank = 0; rank < roster_.size(); ++rank) record_.present.push_back(membership_.present(rank));
  }

 private:
  // To one peer, over however many connections.
  struct Stream {
    bool open = false;
    Time free{}, lost_after = kNever;  // when its last message arrives; see end()
    Time first_used{};
    Time held_since{}, held_until{};  // a message that a cut has held up goes unacknowledged
  };

  void run(std::function<void()> action) {
    if (record_.ended) return;
    if (stopped_) return deferred_.push_back(std::move(action));
    action();
    const Time next = std::min(membership_.advance(), agreement_.advance());
    if (next != kNever) wake(std::max<Duration>(next - now(), 1ms));
    if (unanswered_ && !membership_.alerted()) wake(400ms);
  }

  // Gives when what is sent now arrives.
  Time depart(int peer) {
    Stream& stream = streams_[peer];
    if (!stream.open && stream.first_used == Time{}) {
      stream.first_used = world_.now;
      wake(200ms);
      if (world_[peer].record_.ended) redial(peer, false);
    }
    Time leaves = world_.opens(rank_, peer, world_.now, !stream.open);
    if (leaves == kNever || stream.free == kNever) return stream.free = kNever;
    if (leaves > world_.now) {
      leaves += world_.random.between(0s, std::min<Duration>(leaves - world_.now, 500ms));
      if (stream.held_until < world_.now) stream.held_since = world_.now;
      stream.held_until = std::max(stream.held_until, leaves);
    }
    return stream.free = std::max(stream.free, leaves + world_.delay(rank_, peer) * (stream.open ? 1 : 4));
  }

  void receive(int peer, const message::Any& message) {
    if (record_.ended) return streams_[peer].open ? void() : world_[peer].redial(rank_, false);
    run([this, peer, message] {
      if (!std::exchange(streams_[peer].open, true)) {
        world_[peer].streams_[rank_].open = true;
        membership_.connected(peer);
      }
      if (!roster_.nearby(peer)) membership_.heard(peer, now());
      if (!membership_.receive(peer, message)) agreement_.receive(peer, message);
    });
  }

  // Of a peer that has ended.
  void redial(int peer, bool after_reset) {
    const Time opens = world_.opens(rank_, peer, world_.now, true);
    if (opens == kNever || record_.ended) return;
    later(opens - world_.now + 4 * world_.delay(rank_, peer) + (after_reset ? 0ms : 300ms), [this, peer, after_reset] {
      if (!membership_.present(peer)) return;
      if (!world_.closed_since(rank_, peer) && membership_.believes_refusal(peer, after_reset))
        return membership_.closed(peer, !after_reset);
      if (streams_[peer].first_used == Time{}) streams_[peer].first_used = world_.now;
      streams_[peer].open = false;
      wake(200ms);
      later(500ms, [this, peer, after_reset] { redial(peer, after_reset); });
    });
  }

  void sample() {
    unanswered_ = false;
    for (const auto& [peer, stream] : streams_) {
      if (roster_.nearby(peer) || !membership_.present(peer)) continue;
      Evidence evidence{.round_trip = world_.scenario.delay};
      const std::optional<Time> since = world_.closed_since(rank_, peer);
      if (!stream.open && stream.first_used != Time{} && (since || world_[peer].record_.ended)) {
        evidence.unanswered = std::max(stream.first_used, since.value_or(Time{})) - suspended_;
      } else if (since) {
        evidence.heard = *since - suspended_;
        evidence.unanswered = *since + kIdle * ((rank_ + peer) % 4) / 3 - suspended_;
      } else if (stream.open && !world_[peer].record_.ended && world_.now >= stream.held_until) {
        evidence.heard = now() - world_.scenario.delay;
      }
      if (world_.now < stream.held_until)
        evidence.unanswered = std::min(evidence.unanswered.value_or(kNever), stream.held_since - suspended_);
      if (evidence.unanswered) evidence.unanswered = std::max(*evidence.unanswered, noticed_);
      unanswered_ |= evidence.unanswered.has_value();
      membership_.observe(peer, evidence);
    }
    if (!unanswered_ || suspended_ != sampled_suspension_) noticed_ = now();
    sampled_suspension_ = suspended_;
  }

  void check_communicator() {
    if (!record_.working || growing_) return;
    const auto revoked = revoked_.find(communicator_);
    const auto present = [&](int member) { return membership_.present(member); };
    if (revoked == revoked_.end() && std::ranges::all_of(record_.members, present)) return;
    record_.working = false;
    const int accused = revoked == revoked_.end() ? -1 : revoked->second;
    if (accused == rank_ && hangs_) agreement_.confess(communicator_);
    if (hangs_) return;
    later(world_.random.between(0s, world_.random.one_in(4) ? 700ms : 5ms), [this, accused] {
      record_.waiting = true;
      membership_.flood(message::Revoke{communicator_, 1, -1});
      agreement_.begin({communicator_, record_.members, world_.scenario.timeout, accused});
    });
  }

  void take(const message::Decision& decision) {
    record_.waiting = false;
    const bool goes_on = membership_.present(rank_) && std::ranges::count(decision.survivors, rank_);
    if (goes_on) world_.history.descents[decision.communicator].push_back({rank_, world_.now, decision.survivors});
    if (decision.communicator == std::exchange(growing_, 0)) return check_communicator();
    if (!goes_on) {
      if (world_.random.one_in(2)) end(world_.random.one_in(2));
      return;
    }
    communicator_ = std::accumulate(decision.survivors.begin(), decision.survivors.end(), mix(communicator_, 1), mix);
    record_.members = decision.survivors;
    record_.working = true;
    check_communicator();
  }

  void print(int peer, const message::Any& news) const {
    std::cout << std::chrono::duration<double>(world_.now - Scenario::kStart).count() << " s, rank " << rank_ << ": ";
    if (const auto* death = std::get_if<message::Death>(&news)) {
      std::cout << "rank " << peer << " " << death->how;
    } else if (const auto* decision = std::get_if<message::Decision>(&news)) {
      std::cout << "decision on " << decision->communicator % 1000 << ": " << decision->trouble;
      for (const int rank : decision->survivors) std::cout << " " << rank;
    } else {
      std::cout << (peer == rank_ ? "revoked" : text("rank ", peer, " has left"));
    }
    std::cout << "\n";
  }

  World& world_;
  const int rank_;
  const Roster roster_;
  History::Rank& record_;
  Membership membership_{roster_, *this};
  Agreement agreement_{roster_, membership_, *this};

  std::map<int, Stream> streams_;
  std::vector<std::function<void()>> deferred_;
  Duration suspended_{}, sampled_suspension_{};
  Time wakes_at_{}, noticed_{};
  bool stopped_ = false, hangs_ = false, unanswered_ = false;
  uint64_t communicator_ = 1, growing_ = 0;
  std::map<uint64_t, int> revoked_;  // with the accused
};

void World::befall(const Incident& incident) {
  Process& process = (*this)[incident.rank];
  switch (incident.kind) {
    case Incident::crash:
    case Incident::leave: return process.end(incident.kind == Incident::leave);
    case Incident::pause: return process.stop(incident.lasts, true);
    case Incident::suspend:
      if (std::ranges::none_of(processes_, &Process::stopped))
        for (const auto& each : processes_) each->stop(incident.lasts, false);
      return;
    case Incident::reset: return process.reset();
    case Incident::abort:
    case Incident::timeout:
      return process.later(0s, [&] { process.revoke(incident.kind == Incident::timeout ? incident.other : -1); });
    case Incident::hang: return process.hang();
    case Incident::grow:
      for (const auto& each : processes_)
        each->later(0s, [&, &member = *each] {
          member.vote_on_growth(incident.at.time_since_epoch().count(), &member == &process && incident.other % 2 == 0);
        });
  }
}

History World::run() {
  history.ranks.resize(scenario.size());
  for (int rank = 0; rank < scenario.size(); ++rank) processes_.push_back(std::make_unique<Process>(*this, rank));
  for (const Incident& incident : scenario.incidents) at(incident.at, [&] { befall(incident); });
  for (const Cut& cut : scenario.cuts)
    at(cut.begins, [&] {
      for (const auto& process : processes_)
        process->later(0s, [&one = *process, this] { one.wake(random.between(1ms, 200ms)); });
    });
  // A partial partition keeps up the alarm for ever. So the run ends once no wait can have lasted this long.
  const Duration longest_wait = 2 * scenario.timeout + roster_of(scenario, 0).longest_silence();
  const Time last_incident = Scenario::kStart + 6 * scenario.limit;
  Time quiet_since = last_incident;
  for (uint64_t digest = 0; !queue_.empty() && queue_.top().first < quiet_since + longest_wait + 2s;) {
    const auto [time, index] = queue_.top();
    queue_.pop();
    now = time;
    std::exchange(actions_[index], nullptr)();
    if (std::exchange(digest, history.digest) != history.digest) quiet_since = std::max(quiet_since, now);
  }
  for (const auto& process : processes_) process->finish();
  return std::move(history);
}

}  // namespace

History simulate(const Scenario& scenario, bool verbose) { return World(scenario, verbose).run(); }

}  // namespace simulation
