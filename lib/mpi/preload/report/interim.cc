#include "lib/mpi/preload/report/interim.h"

#include <poll.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "lib/base/clock.h"
#include "lib/base/thread.h"
#include "lib/mpi/preload/report/endings.h"

namespace tutti::preload {
namespace {

using core::Clock;
using core::Duration;
using core::Time;
using namespace std::chrono_literals;

constexpr Duration kTimeToCollect = 400ms, kTimeToPublish = 800ms;

struct NoteHeader {
  enum Kind : uint8_t { ending, request, totals, last_totals, published };  // the second and last go down the tree
  Kind kind;
  Ending cause;
  int rank;
};

class Reporter {
 public:
  explicit Reporter(tutti_comm* context) : context_(context), linked_(context != nullptr) {
    sem_init(&called_, 0, 0);
    if (context) tutti_on_note(context, receive, this);
    thread_ = core::quiet_thread("tutti-report", [this] { run(); });
  }

  void end(Ending cause) {
    if (getpid() != pid_ || stopping_ || (host.rank != 0 && !linked_)) return;
    if (cause == Ending::abort && published_cause_ != cause) published_ = false;
    own_ending_ = cause;
    sem_post(&called_);
    for (const Time began = Clock::now(); !published_ && Clock::now() - began < kTimeToPublish;) ::poll(nullptr, 0, 1);
    published_ = true;  // one attempt, so that a program's later signals do not wait
  }

  void unlink() {
    if (host.rank != 0) send_totals();
    const std::lock_guard lock(mutex_);
    linked_ = false;
  }

  void stop() {
    if (stopping_.exchange(true)) return;
    sem_post(&called_);
    thread_.join();
  }

 private:
  static void receive(int /*peer*/, const void* data, size_t bytes, void* context) {
    auto& self = *static_cast<Reporter*>(context);
    const std::lock_guard lock(self.mutex_);
    self.notes_.emplace_back(static_cast<const char*>(data), bytes);
    sem_post(&self.called_);
  }

  void send(int peer, const std::string& note) {
    const std::lock_guard lock(mutex_);
    if (linked_) tutti_send_note(context_, peer, note.data(), note.size());
  }
  void send_up(const std::string& note) { send(host.rank & (host.rank - 1), note); }
  void send_down(const std::string& note) {
    for (int step = 1; host.rank + step < host.size && !(host.rank & step); step *= 2) send(host.rank + step, note);
  }
  static std::string note_of(NoteHeader::Kind kind, Ending cause = Ending::none) {
    const NoteHeader header{kind, cause, host.rank};
    return {reinterpret_cast<const char*>(&header), sizeof header};
  }

  void send_totals() {
    constexpr size_t kMost = (TUTTI_LONGEST_NOTE - sizeof(NoteHeader)) / sizeof(Total);
    const std::lock_guard lock(sending_);
    const std::vector<Total> totals = own_totals();
    for (size_t first = 0; first < totals.size(); first += kMost) {
      const size_t count = std::min(kMost, totals.size() - first);
      send_up(note_of(first + count == totals.size() ? NoteHeader::last_totals : NoteHeader::totals)
                  .append(reinterpret_cast<const char*>(&totals[first]), count * sizeof(Total)));
    }
  }

  void keep_totals(const NoteHeader& header, std::string_view bytes) {
    std::vector<Total>& totals = arriving_[header.rank];
    for (; bytes.size() >= sizeof(Total); bytes.remove_prefix(sizeof(Total)))
      std::memcpy(&totals.emplace_back(), bytes.data(), sizeof(Total));
    if (header.kind != NoteHeader::last_totals) return;
    latest_[header.rank] = std::exchange(totals, {});
    answered_.at(header.rank) = true;
  }

  void begin_round() {
    answered_.assign(host.size, !linked_);
    answered_[0] = true;
    round_ends_ = Clock::now() + kTimeToCollect;
    send_down(note_of(NoteHeader::request));
  }

  // A file is rewritten after a twentieth of the run so far, also if the program has survived its signal.
  void end_round() {
    round_ends_.reset();
    next_round_ = Clock::now() + std::clamp<Duration>((Clock::now() - started_) / 20, 1s, 60s);
    std::vector<Total> all = own_totals();
    for (const auto& [rank, totals] : latest_) all.insert(all.end(), totals.begin(), totals.end());
    const bool ends = ending_ != Ending::none && !std::exchange(ending_published_, true);
    publish_report(all, ending_, ends);
    if (ends) handle(note_of(NoteHeader::published, ending_));
  }

  void handle(const std::string& note) {
    NoteHeader header{};
    std::memcpy(&header, note.data(), std::min(sizeof header, note.size()));
    if (header.kind == NoteHeader::request) {
      send_down(note);
      send_totals();
    } else if (header.kind == NoteHeader::published) {
      send_down(note);
      published_cause_ = header.cause;
      published_ = true;
    } else if (header.kind != NoteHeader::ending) {
      host.rank != 0 ? send_up(note) : keep_totals(header, std::string_view(note).substr(sizeof header));
    } else if (ending_ == Ending::none || (header.cause == Ending::abort && ending_ != header.cause)) {
      ending_published_ = false;  // the program may have survived a signal
      ending_ = header.cause;
      host.rank != 0 ? send_up(note) : begin_round();
    }
  }

  // Gives when it is next due.
  Time advance() {
    std::unique_lock lock(mutex_);
    const std::vector<std::string> notes = std::exchange(notes_, {});
    lock.unlock();
    if (const Ending cause = own_ending_.exchange(Ending::none); cause != Ending::none)
      handle(note_of(NoteHeader::ending, cause));
    for (const std::string& note : notes) handle(note);
    if (!round_ends_ && periodic_ && Clock::now() >= next_round_) begin_round();
    if (round_ends_ && (Clock::now() >= *round_ends_ || std::ranges::count(answered_, true) == host.size)) end_round();
    return round_ends_.value_or(periodic_ ? next_round_ : Clock::now() + 1h);
  }

  void run() {
    while (!stopping_) {
      Time due = Clock::now() + 1s;
      try {
        due = advance();
      } catch (const std::exception&) {  // for want of memory, this report is left out
      }
      const timespec until{due.time_since_epoch() / 1s, due.time_since_epoch() % 1s / 1ns};
      sem_clockwait(&called_, CLOCK_MONOTONIC, &until);
    }
  }

  tutti_comm* const context_;
  const pid_t pid_ = getpid();
  sem_t called_{};
  std::atomic<Ending> own_ending_{Ending::none}, published_cause_{Ending::none};
  std::atomic<bool> linked_, stopping_{false}, published_{false};
  std::mutex sending_;  // keeps the notes of one set of totals together
  std::mutex mutex_;    // for the next, and for the context
  std::vector<std::string> notes_;

  // The thread's own, and mostly rank 0's.
  const bool periodic_ = host.rank == 0 && report_goes_to_plain_file();
  const Time started_ = Clock::now();
  Time next_round_ = started_ + 500ms;
  std::optional<Time> round_ends_;
  Ending ending_ = Ending::none;
  bool ending_published_ = false;
  std::vector<bool> answered_ = std::vector<bool>(host.size);
  std::map<int, std::vector<Total>> arriving_, latest_;  // by rank
  std::thread thread_;
};

Reporter* reporter = nullptr;

}  // namespace

void start_interim_reports(tutti_comm* context) {
  reporter = new Reporter(context);
  catch_endings();
}

void stop_sending_totals() {
  if (reporter) reporter->unlink();
}

void stop_interim_reports() {
  if (!reporter) return;
  release_endings();
  reporter->stop();
}

void report_ending(Ending ending) {
  if (reporter) reporter->end(ending);
}

}  // namespace tutti::preload
