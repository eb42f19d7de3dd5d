#include "lib/status/monitor.h"

#include "lib/base/thread.h"

namespace tutti::core {

using Motive = Surveys::Motive;

Monitor::Monitor(const Roster& roster, Mesh& mesh, Inspectable& rank, Duration stall_warning, Log log)
    : roster_(roster),
      rank_(rank),
      stall_warning_(stall_warning),
      log_(log),
      wakeup_(std::in_place),
      surveys_(roster, mesh, [this] { return inspect(); }) {
  mesh.divert_notes([this](int peer, message::Note note) {
    const std::lock_guard lock(mutex_);
    if (!wakeup_) return;
    notes_.emplace_back(peer, std::move(note));
    wakeup_->ring();
  });
}

void Monitor::start(Duration deadline) {
  const Duration period = std::max<Duration>(std::min({kShortestStall, stall_warning_, deadline}) / 4, 10ms);
  listener_.emplace(roster_);
  thread_ = quiet_thread("tutti-status", [this, period] { run(period); });
}

void Monitor::stop() noexcept {
  if (stopping_.exchange(true)) return;
  wakeup_->ring();
  if (thread_.joinable()) thread_.join();
  listener_.reset();
  const std::lock_guard lock(mutex_);
  wakeup_.reset();
}

void Monitor::warn_of_stall(Time since) {
  const std::lock_guard lock(mutex_);
  stalled_since_ = std::max(since, stalled_since_.value_or(since));
  if (wakeup_) wakeup_->ring();
}

std::optional<Diagnosis> Monitor::diagnose_stall(Time missed, Duration deadline) {
  constexpr Duration kLongestDelay = 6s;  // two turns, as another rank's survey may come first
  const std::lock_guard lock(mutex_);
  if (diagnosis_.first >= missed) return diagnosis_.second;
  if (!wakeup_ || !rank_.has_host() || awake_time() - missed > kLongestDelay) return Diagnosis{};
  if (!std::exchange(missed_deadline_, deadline)) wakeup_->ring();
  return {};
}

void Monitor::on_note(NoteHandler handler) {
  const std::lock_guard lock(mutex_);
  note_handler_ = std::move(handler);
}

RankRecord Monitor::inspect() {
  RankRecord record = rank_.inspect();
  if (awake_time() - record.time() < warned_at_) record.warned = warned_of_;
  return record;
}

void Monitor::take_notes() {
  std::unique_lock lock(mutex_);
  const auto notes = std::exchange(notes_, {});
  const NoteHandler handler = notes.empty() ? nullptr : note_handler_;
  lock.unlock();
  for (const auto& [peer, note] : notes) {
    if (note.topic == message::Note::status)
      surveys_.on(peer, note.bytes);
    else if (handler)
      handler(peer, note.bytes);
  }
}

void Monitor::sample() {
  const std::optional<Time> since = rank_.sample();
  if (since && awake_time() - *since >= stall_warning_ && std::exchange(host_wait_warned_, *since) != *since)
    warn_of_stall(*since);
}

// Ranks that join a stall late survey it again, and find that its warning has been printed.
void Monitor::serve_warning() {
  std::unique_lock lock(mutex_);
  const std::optional<Time> since = std::exchange(stalled_since_, {});
  lock.unlock();
  if (since && surveys_.latest(Motive::warning) < *since + stall_warning_ / 2 && !surveys_.start(Motive::warning)) {
    lock.lock();
    stalled_since_ = stalled_since_.value_or(*since);
    lock.unlock();
  }
  const std::optional<JobStatus> status = surveys_.result(Motive::warning);
  if (!status) return;
  const Diagnosis found = diagnose(*status, stall_warning_ / 2);
  const uint64_t stall = short_digest(name_of(found.kind) + ranks_text(found.culprits));
  if (found.call.empty() || std::ranges::count(status->ranks, stall, &RankRecord::warned)) return;
  warned_at_ = awake_time();
  warned_of_ = stall;
  log_.warn(found.sentence(), found.waiting.size() > 1 ? text("; ", found.waiting.size(), " ranks are waiting") : "");
}

void Monitor::serve_deadline() {
  std::unique_lock lock(mutex_);
  const std::optional<Duration> deadline = missed_deadline_;
  lock.unlock();
  if (!deadline) return;
  surveys_.start(Motive::deadline);
  const std::optional<JobStatus> status = surveys_.result(Motive::deadline);
  if (!status) return;
  Diagnosis found = diagnose(*status, *deadline / 2);
  lock.lock();
  diagnosis_ = {awake_time(), std::move(found)};
  missed_deadline_.reset();
}

void Monitor::run(Duration period) {
  std::vector<pollfd> interests;
  for (Time next_sample{}; wakeup_->clear(), !stopping_;) {
    Duration rest = period;
    try {
      interests.assign(1, {wakeup_->descriptor(), POLLIN});
      take_notes();
      if (awake_time() >= next_sample) next_sample = awake_time() + period, sample();
      if (listener_->advance()) surveys_.start(Motive::request);
      if (auto status = surveys_.result(Motive::request)) listener_->answer(encode_status(std::move(*status)));
      serve_warning();
      serve_deadline();
      rest = std::min({next_sample - awake_time(), listener_->add_interests(interests),
                       surveys_.any_running() ? Duration(50ms) : period});
    } catch (const std::exception&) {  // for want of memory, a survey lacks some ranks
    }
    wait_for(interests, std::max<Duration>(rest, 1ms));
  }
}

}  // namespace tutti::core
