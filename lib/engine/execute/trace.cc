#include "lib/engine/execute/trace.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

namespace tutti::core {
namespace {

constexpr std::string_view kHead = R"({"otherData":{"writer":"tutti"},"traceEvents":[)", kTail = "\n]}\n";
constexpr size_t kEventsPerFlush = 1 << 16;

std::string microseconds(Duration time) { return text(time / 1us, ".", text(1000 + (time % 1us).count()).substr(1)); }

}  // namespace

Trace::Trace(const std::string& path, Log log)
    : file_([&] { return open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666); }),
      log_(log),
      // Hosts share only the wall clock. Taken within the day, it keeps its nanoseconds in a double.
      to_wall_clock_(std::chrono::system_clock::now().time_since_epoch() % 24h - Clock::now().time_since_epoch()) {
  if (!file_) fail(TUTTI_ERR_SETTING, "cannot open TUTTI_TRACE's file ", path, ": ", system_text(errno));
  if (!append(text("\n", R"({"ph":"M","name":"process_name","pid":)", log.rank + 1, R"(,"args":{"name":"rank )",
                   log.rank, R"("}},)", "\n", R"({"ph":"M","name":"thread_name","pid":)", log.rank + 1,
                   R"(,"tid":1,"args":{"name":"chunks"}})")))
    fail(TUTTI_ERR_SETTING, "TUTTI_TRACE's file ", path,
         " holds something else than a trace of Tutti's, or cannot be written; name a new file");
  events_.reserve(kEventsPerFlush);
}

bool Trace::append(const std::string& events) {
  const int fd = file_.get();
  while (flock(fd, LOCK_EX) != 0 && errno == EINTR) continue;
  const off_t size = lseek(fd, 0, SEEK_END), tail_at = size - static_cast<off_t>(kTail.size());
  const auto holds = [&](std::string_view expected, off_t at) {
    std::string found(expected.size(), 0);
    return pread(fd, found.data(), found.size(), at) > 0 && found == expected;
  };
  const std::string addition = text(size ? "," : kHead, events, kTail);
  const bool written = (size == 0 || (holds(kHead, 0) && holds(kTail, tail_at))) &&
                       pwrite(fd, addition.data(), addition.size(), size ? tail_at : 0) == std::ssize(addition);
  flock(fd, LOCK_UN);
  return written;
}

// There is room, from the start.
void Trace::add(const Event& event) noexcept {
  events_.push_back(event);
  if (events_.size() == kEventsPerFlush) flush();
}

void Trace::flush() noexcept try {
  std::string all;
  for (const Event& event : events_) {
    size_t track = 1;
    if (event.algorithm) {
      const size_t lane = std::ranges::find_if(lanes_, [&](Time free) { return free <= event.began; }) - lanes_.begin();
      lanes_.resize(std::max(lanes_.size(), lane + 1));
      lanes_[lane] = event.ended;
      track = 2 + lane;
    }
    all += text(all.empty() ? "\n" : ",\n", R"({"ph":"X","name":")", event.name, R"(","pid":)", log_.rank + 1,
                R"(,"tid":)", track, R"(,"ts":)", microseconds(event.began.time_since_epoch() + to_wall_clock_),
                R"(,"dur":)", microseconds(event.ended - event.began), R"(,"args":{"bytes":)", event.bytes,
                event.algorithm ? text(R"(,"algorithm":")", event.algorithm, R"(","call":)") : R"(,"block":)",
                event.number, "}}");
  }
  events_.clear();
  if (!all.empty() && !append(all)) log_.warn("cannot add to TUTTI_TRACE's file");
} catch (const std::exception&) {
  events_.clear();
}

}  // namespace tutti::core
