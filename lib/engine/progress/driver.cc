#include "lib/engine/progress/driver.h"

#include "lib/base/thread.h"

namespace tutti::core {
namespace {

constexpr unsigned kSpinsPerLook = 128, kYieldsPerLook = 8;
constexpr unsigned kTurnsPerLook = 4096;  // however busy, so that deadlines get attention
constexpr unsigned kTurnsPerSweep = 16;   // while other calls are running than the one that is waited for
constexpr size_t kLinksPerSweep = 16;     // so that idle links do not delay the call that is waited for
constexpr Duration kSpin = 50us, kYield = 2ms;
constexpr Duration kFirstSleep = 1ms;
constexpr Duration kBetweenWatches = 20ms;  // of calls that nobody waits for

}  // namespace

struct Driver::Pace {
  Request* focus;
  MemberGroup* interruptible;
  bool background;
  Time limit;
  bool moved = true;  // since the last look
  Time idle_since{}, looked{};
  Duration next_sleep = kFirstSleep;
  int awaited = -1;  // by the focus, with nothing moving
  Time awaited_since{};
};

// A wait counts from before its first yield, which may last for as long as the late rank has the core, until its peer's
// first move.
void Driver::begin_waiting(Pace& pace) {
  if (const Peer* peer = pace.focus && !pace.focus->ended() ? pace.focus->awaited() : nullptr) {
    pace.awaited = peer->rank;
    pace.awaited_since = Clock::now();
  }
}

void Driver::book_waiting(Pace& pace) {
  try {
    pace.focus->group.waited[std::exchange(pace.awaited, -1)] += Clock::now() - pace.awaited_since;
  } catch (const std::bad_alloc&) {  // it is only a statistic
  }
}

bool Driver::sweep(size_t most) noexcept try { return peers_.sweep(inbox_, most); } catch (...) {
  requests_.groups.break_down();
  return false;
}

bool Driver::poll() noexcept {
  const bool arrived = sweep(SIZE_MAX);
  return requests_.run_ready() || arrived;
}

[[gnu::always_inline]] inline bool Driver::turn(Request* focus) noexcept {
  if (!focus || focus->seeks_everywhere()) return poll();
  const bool moved = focus->advance();
  return requests_.run_ready() || moved;
}

template <class Done>
void Driver::drive(Done done, Request* focus, MemberGroup* interruptible, Time limit) {
  Pace pace{focus, interruptible, !focus && std::this_thread::get_id() == thread_id_, limit};
  const unsigned spins = policy_.yields || !focus ? kYieldsPerLook
                         : hooks_.never_sleep     ? kSpinsPerLook / 4
                                                  : kSpinsPerLook;
  for (unsigned idle = 0, turns = 0;;) {
    bool moved = turn(focus);
    if (pace.awaited >= 0 && (moved || focus->ended())) book_waiting(pace);
    if (done()) return;
    if (!requests_.due.empty()) {
      requests_.run_callbacks();
      continue;
    }
    if (supervisor_.urgent()) supervisor_.handle_events();
    if (lock_.wanted()) lock_.pass();
    if (++turns % kTurnsPerSweep == 0 && focus && requests_.running - requests_.dormant > (focus->dormant() ? 0 : 1))
      moved |= sweep(kLinksPerSweep);
    pace.moved |= moved;
    idle = moved ? 0 : idle + 1;
    if (!moved && policy_.yields) {
      if (pace.awaited < 0) begin_waiting(pace);
      sched_yield();
    }
    const bool looks = idle >= spins || turns >= kTurnsPerLook;
    // Once a wait has lasted until its first look, a host library gets as many turns as Tutti.
    if (!looks && (moved || !hooks_.never_sleep || pace.looked == Time{})) continue;
    if (looks) idle = turns = 0;
    try {
      looks ? slow_poll(pace) : call_hooks(pace);
    } catch (...) {
      requests_.groups.break_down();
    }
    if (pace.looked < limit) continue;
    if (pace.awaited >= 0) book_waiting(pace);
    return;
  }
}

void Driver::slow_poll(Pace& pace) {
  pace.moved |= sweep(kLinksPerSweep);
  if (supervisor_.pending()) supervisor_.handle_events();
  const Time now = Clock::now();
  watch(pace, now);
  if (std::exchange(pace.moved, false)) {
    pace.idle_since = now;
    pace.next_sleep = kFirstSleep;
  }
  call_hooks(pace);
  if (now < pace.limit && (!pace.focus || !pace.focus->ended())) back_off(pace, now - pace.idle_since);
}

void Driver::call_hooks(const Pace& pace) {
  if (!pace.interruptible || (!hooks_.idle && !hooks_.cancelled)) return;
  const char* reason = nullptr;
  {
    const Unlocked unlocked(lock_);
    reason = hooks_.interruption();
  }
  if (reason) supervisor_.abort(*pace.interruptible, reason);
}

// A message that nobody waits for may be idle for good reason, unless it has a deadline of its own. Of the collectives,
// the oldest of each communicator stands for the rest.
void Driver::watch_unattended(Time now, bool collectives) {
  if (now - watched_all_ < kBetweenWatches) return;
  watched_all_ = now;
  for (const MemberGroup& group : requests_.groups.busy) {
    if (Task* oldest = collectives ? group.collectives.first() : nullptr) supervisor_.watch(Request::of(*oldest));
    if (!own_deadlines_) continue;
    each_request(group, [&](Request& request) {
      if (request.timeout.value_or(kForever) != kForever) supervisor_.watch(request);
    });
  }
}

void Driver::watch(Pace& pace, Time now) {
  pace.looked = now;
  if (pace.awaited >= 0) book_waiting(pace);
  begin_waiting(pace);
  if (pace.focus && !pace.focus->ended()) supervisor_.watch(*pace.focus);
  watch_unattended(now, thread_id_ != std::thread::id());
}

void Driver::back_off(Pace& pace, Duration idle) {
  if (idle < kSpin && !pace.background) {
    const Peer* peer = pace.focus && !policy_.yields ? pace.focus->awaited() : nullptr;
    if (peer && peer->link && peer->link->mappings() && peer->link->mappings()->shares_core()) sched_yield();
    return;
  }
  if (idle < (pace.background || policy_.sleeps_early ? kSpin : kYield) || (hooks_.never_sleep && !pace.background))
    return void(sched_yield());
  if (std::exchange(requests_.polling, false) || peers_.owing()) {
    if (idle < kYield) return void(sched_yield());
    const Unlocked unlocked(lock_);
    return wait_for({}, 200us);
  }
  const Duration longest = supervisor_.pending() ? kFirstSleep : pace.background ? 50ms : hooks_.nap();
  const size_t running = requests_.running;
  requests_.sleepers.sleep(
      std::min({pace.next_sleep, longest, pace.limit - pace.looked}),
      [&](std::vector<pollfd>& interests) {
        peers_.arm(interests);
        pace.moved = poll() || (pace.focus && pace.focus->advance());
        return !pace.moved && requests_.ready.empty() && !supervisor_.urgent();
      },
      [&] {
        peers_.disarm();
        pace.moved |= sweep(SIZE_MAX);
      });
  pace.next_sleep = std::min<Duration>(pace.next_sleep * 4, 1s);
  pace.moved |= requests_.running != running;
}

void Driver::wait(Request& request, Time limit) noexcept {
  ++request.waiters;
  ++drivers_;
  drive([&] { return request.ended(); }, &request, &request.group, limit);
  --drivers_;
  --request.waiters;
}

void Driver::test(Request& request) noexcept {
  if (!turn(&request) && sweep(kLinksPerSweep)) turn(&request);
  if (supervisor_.pending()) supervisor_.handle_events();
  if (!requests_.ready.empty()) requests_.sleepers.wake();
  if (request.ended()) return;
  try {
    supervisor_.watch(request);
  } catch (...) {
    request.group.fail_on_exception();
  }
  if (hooks_.cancelled && hooks_.cancelled->load()) supervisor_.abort(request.group, "was cancelled");
}

void Driver::until(const std::function<bool()>& done, MemberGroup* interruptible) {
  if (done()) return;
  const std::unique_ptr<int, void (*)(int*)> counted(&++untils_, [](int* count) { --*count; });
  drive(done, nullptr, interruptible);
}

void Driver::hand_over() noexcept {
  requests_.run_ready();
  if (!requests_.running) return;
  requests_.sleepers.wake();
  if (drivers_ || !std::exchange(thread_idle_, false)) return;
  const std::lock_guard lock(mutex_);
  has_work_ = true;
  called_.notify_one();
}

void Driver::start_thread() {
  thread_ = quiet_thread("tutti-progress", [this] { serve(); });
  thread_id_ = thread_.get_id();
}

void Driver::stop_thread() noexcept {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    called_.notify_one();
  }
  thread_.join();
}

// The progress thread stands aside whenever a thread of the program is waiting, as that one drives every call.
void Driver::serve() {
  const auto relieved = [this] { return requests_.running == 0 || drivers_ != 0; };
  for (;;) {
    {
      const std::lock_guard lock(lock_);
      if (!relieved()) drive(relieved, nullptr, nullptr);
      thread_idle_ = true;
      requests_.run_callbacks();
    }
    std::unique_lock lock(mutex_);
    called_.wait(lock, [&] { return has_work_ || stopping_; });
    if (stopping_) return;
    has_work_ = false;
  }
}

}  // namespace tutti::core
