#include "lib/engine/waiting.h"

#include "lib/base/last_error.h"
#include "lib/base/thread.h"
#include "lib/engine/engine.h"

namespace tutti::core {
namespace {

constexpr unsigned kSpinsPerLook = 128, kYieldsPerLook = 8;
constexpr unsigned kTurnsPerLook = 4096;  // however busy, so that other calls and deadlines get attention
constexpr Duration kSpin = 50us, kYield = 2ms;
constexpr Duration kFirstSleep = 1ms;

}  // namespace

struct Waiting::Pace {
  Run* focus;
  Communicator* interruptible;
  bool background;
  bool moved = true;  // since the last look
  Time idle_since{}, looked{}, called_back{};
  Duration next_sleep = kFirstSleep;
};

template <class Done>
void Waiting::drive(Done done, Run* focus, Communicator* interruptible) {
  Pace pace{focus, interruptible, !focus && std::this_thread::get_id() == progress_thread_.get_id()};
  const bool crowded = engine_.job.crowded;
  const unsigned patience = crowded || pace.background ? kYieldsPerLook : kSpinsPerLook;
  for (unsigned idle = 0, turns = 0;;) {
    const bool moved = engine_.advance_runs();
    if (done()) return;
    if (!deferred_.empty()) {
      run_callbacks();
      continue;
    }
    if (engine_.needs_attention()) {
      engine_.attend();
      continue;
    }
    if (engine_.token.wanted()) engine_.token.pass();
    pace.moved |= moved;
    idle = moved ? 0 : idle + 1;
    if (!moved && crowded) sched_yield();
    if (idle >= patience || ++turns == kTurnsPerLook) {
      idle = turns = 0;
      look_around(pace);
    }
  }
}

void Waiting::look_around(Pace& pace) {
  pace.moved |= engine_.peers.sweep();
  if (engine_.failures.pending()) engine_.attend();
  const Time now = Clock::now();
  watch(pace.focus, now, pace.looked == Time{} ? 0ns : now - pace.looked);
  pace.looked = now;
  if (std::exchange(pace.moved, false)) {
    pace.idle_since = now;
    pace.next_sleep = kFirstSleep;
  }
  const Duration idle = now - pace.idle_since;
  if (pace.interruptible && (engine_.hooks.idle || engine_.hooks.cancelled)) {
    const char* reason = nullptr;
    {
      const Unlocked unlocked(engine_.token);
      reason = engine_.hooks.interruption();
    }
    if (reason) engine_.abort(*pace.interruptible, reason);
  }
  if (idle < kSpin && !pace.background) return;
  if (idle < (pace.background ? kSpin : kYield) || engine_.peers.owing()) {
    if (idle < kYield) return void(sched_yield());
    const Unlocked unlocked(engine_.token);
    return wait_for({}, 200us);
  }
  const Duration longest = engine_.failures.pending() ? kFirstSleep : pace.background ? 50ms : engine_.hooks.nap();
  const size_t running = engine_.running.size();
  if (pace.focus && pace.focus->ended()) return;
  sleep(std::min(pace.next_sleep, longest));
  pace.next_sleep = std::min<Duration>(pace.next_sleep * 4, 1s);
  pace.moved = engine_.running.size() != running;
}

// A receive that nobody waits for may be idle for good reason; under the progress thread, every other call counts.
void Waiting::watch(Run* focus, Time now, Duration elapsed) {
  if (focus && !focus->ended() && focus->awaited()) focus->owner->waited[focus->awaited()->rank] += elapsed;
  for (Run* run : engine_.running)
    if (run->waiters || (progress_thread_.joinable() && run->call().kind != plan::Collective::message))
      engine_.inquiry.watch(*run, now);
}

void Waiting::sleep(Duration longest) {
  const uint64_t seen = rings_;
  ++sleepers_;
  if (polling_) {
    const Unlocked unlocked(engine_.token);
    std::unique_lock lock(mutex_);
    rung_.wait_for(lock, longest, [&] { return rings_ != seen; });
  } else {
    polling_ = true;
    interests_.assign(1, {bell_.descriptor(), POLLIN});
    engine_.peers.arm(interests_);
    const bool arrived = engine_.peers.sweep();
    if (!engine_.advance_runs() && !arrived && !engine_.needs_attention()) {
      const Unlocked unlocked(engine_.token);
      wait_for(interests_, longest);
    }
    bell_.clear();
    engine_.peers.disarm();
    engine_.peers.sweep();
    polling_ = false;
  }
  --sleepers_;
}

void Waiting::ring() {
  bell_.ring();
  const std::lock_guard lock(mutex_);
  ++rings_;
  rung_.notify_all();
}

void Waiting::wait(Run& run) {
  ++run.waiters;
  ++drivers_;
  drive([&] { return run.ended(); }, &run, run.owner);
  --drivers_;
  --run.waiters;
  if (!engine_.running.empty()) call_progress_thread();
}

void Waiting::test(Run& run) {
  if (!engine_.advance_runs() && engine_.peers.sweep()) engine_.advance_runs();
  if (engine_.needs_attention() || engine_.failures.pending()) engine_.attend();
  if (!run.ended()) {
    engine_.inquiry.watch(run, Clock::now());
    if (engine_.hooks.cancelled && engine_.hooks.cancelled->load()) engine_.abort(*run.owner, "was cancelled");
  }
  wake_sleepers();
}

void Waiting::until(const std::function<bool()>& done, Communicator* interruptible) {
  if (!done()) drive(done, nullptr, interruptible);
}

void Waiting::defer(Run& run) {
  deferred_.push_back({std::exchange(run.callback, nullptr), run.callback_context, run.status,
                       run.status == TUTTI_OK ? "" : run.error});
}

void Waiting::call_back() {
  while (!deferred_.empty()) {
    const auto due = std::exchange(deferred_, {});
    ++calling_back_;
    {
      const Unlocked unlocked(engine_.token);
      for (const Deferred& one : due) {
        if (one.status != TUTTI_OK) set_last_error(one.error);
        one.callback(one.status, one.context);
      }
    }
    --calling_back_;
    wake_sleepers();
  }
}

void Waiting::start_progress_thread() {
  progress_thread_ = quiet_thread("tutti-progress", [this] { serve(); });
}

void Waiting::stop_progress_thread() {
  if (!progress_thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    called_.notify_one();
  }
  progress_thread_.join();
}

void Waiting::call_progress_thread() {
  wake_sleepers();
  if (drivers_ || !std::exchange(progress_idle_, false)) return;
  const std::lock_guard lock(mutex_);
  has_work_ = true;
  called_.notify_one();
}

// The progress thread stands aside whenever a thread of the program is waiting, as that one drives every call.
void Waiting::serve() {
  for (;;) {
    {
      const std::lock_guard lock(engine_.token);
      until([&] { return engine_.running.empty() || drivers_; }, nullptr);
      progress_idle_ = true;
      run_callbacks();
    }
    std::unique_lock lock(mutex_);
    called_.wait(lock, [&] { return has_work_ || stopping_; });
    if (stopping_) return;
    has_work_ = false;
  }
}

}  // namespace tutti::core
