#include "lib/engine/progress/request.h"

namespace tutti::core {
namespace {

template <class Words>
void try_to_word(std::string& error, Words words) noexcept try {
  error = words();
} catch (const std::exception&) {
  error = "out of memory";  // short enough to need none
}

}  // namespace

bool Requests::take_turns() {
  constexpr int kMostTurns = 64;
  // A task that wakes itself waits for the next round.
  Task* task = nullptr;
  bool moved = false;
  const Task* const last = ready.last();
  for (int turns = 0; task != last && turns < kMostTurns && (task = ready.pop()); ++turns) moved |= task->advance();
  return moved;
}

void Requests::call_back() {
  while (!due.empty()) {
    const auto now = std::exchange(due, {});
    ++calling_back_;
    {
      const Unlocked unlocked(lock_);
      for (const Callback& callback : now) {
        if (callback.status != TUTTI_OK) set_last_error(callback.error, callback.details);
        callback.function(callback.status, callback.context);
      }
    }
    --calling_back_;
    sleepers.wake();
  }
}

void Request::start(bool resuming) noexcept {
  state_ = State::running;
  status_ = TUTTI_OK;
  calls_.add(in_group_, *this);
  all_.groups.busy.add(group.among_busy, group);
  ++all_.running;
  if (!resuming) {
    begin();
    if (group.failed()) return end_failed();
  }
  advance();
}

bool Request::advance() noexcept {
  stay_asleep();
  if (state_ != State::running || group.failed()) return false;
  awaited_gpu = nullptr;
  try {
    return step();
  } catch (...) {
    group.fail_on_exception();
    return false;
  }
}

bool Request::run(Execution& execution) {
  const Execution::Outcome outcome = execution.advance(*this);
  if (outcome == Execution::Outcome::finished) finish();
  if (outcome == Execution::Outcome::moved) wake();
  if (outcome != Execution::Outcome::blocked) return true;
  const Gpu* gpu = execution.awaited_gpu();
  return gpu && await(*gpu);
}

bool Request::await(const Gpu& gpu) {
  awaited_gpu = &gpu;
  all_.polling = true;
  wake();
  return false;
}

void Request::on_completion(tutti_callback function, void* context) { callback_.push_back({function, context}); }

bool Request::run_unlocked(const std::function<void()>& work) {
  if (all_.supervising) return wake(), false;
  {
    state_ = State::unlocked;
    const std::unique_ptr<State, void (*)(State*)> restore(&state_, [](State* state) { *state = State::running; });
    const Unlocked unlocked(all_.lock_);
    work();
  }
  if (group.failed()) throw Error(group.failure().status, group.failure().cause);
  return true;
}

bool Request::stop() noexcept {
  if (state_ == State::unlocked) return false;
  if (std::exchange(state_, State::stopped) == State::running) halt();
  return true;
}

// A rank that only sends runs ahead, and learns of a mismatch in a later call.
bool Request::follows_mismatch() const {
  const CallName mine = name();
  const uint32_t number = group.failure().number;
  return number && mine.role == CallName::Role::collective && MatchContext::call_number(mine.number) != number;
}

ErrorDetails Request::error_details() const {
  const Failure& failure = group.failure();
  return {group.number_of(failure.culprit), follows_mismatch() ? Signature{0, failure.call}.form_name() : ""};
}

void Request::end_failed() noexcept {
  try_to_word(error_, [&] { return (follows_mismatch() ? "" : title() + " failed: ") + group.failure().cause; });
  end(group.failure().status);
}

void Request::cancel(const char* why) noexcept {
  stop();
  try_to_word(error_, [&] { return title() + " failed: " + why; });
  end(TUTTI_ERR_ABORTED);
}

void Request::end(tutti_status status) noexcept {
  clean_up(status != TUTTI_OK);
  state_ = State::ended;
  status_ = status;
  set_dormant(false);
  stay_asleep();
  stall.reset();
  in_group_.unlink();
  if (group.idle()) group.among_busy.unlink();
  --all_.running;
  if (has_callback()) {
    callback_.front().status = status;
    callback_.front().details = error_details();
    if (status != TUTTI_OK) try_to_word(callback_.front().error, [&] { return error_; });
    all_.due.splice(all_.due.end(), callback_);
  }
  all_.sleepers.wake();
}

}  // namespace tutti::core
