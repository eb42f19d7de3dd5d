#include "lib/engine/execute/trace.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/thread.h"

namespace tutti::core {
namespace {

constexpr std::string_view kHead = R"({"otherData":{"writer":"tutti"},"traceEvents":[)", kTail = "\n]}\n";
constexpr size_t kEventsPerFlush = 1 << 16;

std::string microseconds(Duration time) { return text(time / 1us, ".", text(1000 + (time % 1us).count()).substr(1)); }

class FileLock {
 public:
  explicit FileLock(int fd) : fd_(fd) {
    while (flock(fd_, LOCK_EX) != 0 && errno == EINTR) continue;
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { flock(fd_, LOCK_UN); }

 private:
  int fd_;
};

std::string read_at(int fd, off_t at, size_t most) {
  std::string found(most, 0);
  const ssize_t bytes = pread(fd, found.data(), most, at);
  if (bytes < 0) fail_system("read it");
  found.resize(bytes);
  return found;
}

// False, with errno set, unless all was written.
bool write_at(int fd, off_t at, std::string_view bytes) {
  // A write beyond this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && at + bytes.size() > limit.rlim_cur)
    return errno = EFBIG, false;
  for (ssize_t written = 0; !bytes.empty(); at += written, bytes.remove_prefix(written))
    if (written = pwrite(fd, bytes.data(), bytes.size(), at); written <= 0) return false;
  return true;
}

// Where the last whole event ends, or 0 if there is none. A writer that was killed leaves part of one after it.
off_t end_of_events(int fd, off_t size) {
  constexpr off_t kLongestEvent = 4096;
  const off_t from = std::max<off_t>(size - kLongestEvent, 0);
  const size_t last = read_at(fd, from, size - from).rfind("}}");
  if (!kHead.starts_with(read_at(fd, 0, std::min<size_t>(size, kHead.size()))) || (last == std::string::npos && from))
    fail(TUTTI_ERR_SETTING, "it holds something other than a trace of Tutti's; name a new file");
  return last == std::string::npos ? 0 : from + static_cast<off_t>(last) + 2;
}

void warn(const Log& log, const char* what, const std::string& path, const std::exception& error) noexcept try {
  log.warn(what, " TUTTI_TRACE's file ", path, ": ", error.what());
} catch (const std::bad_alloc&) {  // there is no memory for the words
}

}  // namespace

std::unique_ptr<Trace> Trace::open(const std::string& path, Log log) noexcept try {
  return std::unique_ptr<Trace>(path.empty() ? nullptr : new Trace(path, log));
} catch (const std::exception& error) {
  warn(log, "nothing is traced to", path, error);
  return nullptr;
}

Trace::Trace(const std::string& path, Log log)
    : path_(path),
      file_("open it", [&] { return ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666); }),
      log_(log),
      // Hosts share only the wall clock. Taken within the day, it keeps its nanoseconds in a double.
      to_wall_clock_(std::chrono::system_clock::now().time_since_epoch() % 24h - Clock::now().time_since_epoch()) {
  events_.reserve(kEventsPerFlush);
  append(text("\n", R"({"ph":"M","name":"process_name","pid":)", log.rank + 1, R"(,"args":{"name":"rank )", log.rank,
              R"("}},)", "\n", R"({"ph":"M","name":"thread_name","pid":)", log.rank + 1,
              R"(,"tid":1,"args":{"name":"chunks"}})"));
}

void Trace::append(const std::string& events) {
  const int fd = file_.get();
  const FileLock lock(fd);
  const off_t size = lseek(fd, 0, SEEK_END);
  if (size < 0) fail_system("seek in it");
  const off_t end = end_of_events(fd, size);
  const std::string addition = text(end ? "," : kHead, events, kTail);
  const off_t new_size = end + std::ssize(addition);
  if (write_at(fd, end, addition) && (new_size >= size || ftruncate(fd, new_size) == 0)) return;
  // The tail goes back to blocks that the file already has.
  const int cause = errno;
  if (ftruncate(fd, end ? std::min(size, end + std::ssize(kTail)) : 0) == 0 && end) write_at(fd, end, kTail);
  errno = cause;
  fail_system("add to it");
}

Trace::~Trace() {
  if (writer_.joinable()) writer_.join();
  write(events_);
}

// Another rank may hold the file's lock for any time, so a thread of its own writes, and events pile up meanwhile.
void Trace::add(const Event& event) noexcept try {
  if (stopped_) return;
  events_.push_back(event);
  if (events_.size() < kEventsPerFlush || writing_) return;
  if (writer_.joinable()) writer_.join();
  batch_.clear();
  batch_.swap(events_);
  writing_ = true;
  writer_ = quiet_thread("tutti-trace", [this] { write(batch_), writing_ = false; });
} catch (const std::exception& error) {
  if (!stopped_.exchange(true)) warn(log_, "no more is traced to", path_, error);
}

void Trace::write(const std::vector<Event>& events) noexcept try {
  if (stopped_) return;
  std::string all;
  for (const Event& event : events) {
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
  if (!all.empty()) append(all);
} catch (const std::exception& error) {
  if (!stopped_.exchange(true)) warn(log_, "no more is traced to", path_, error);
}

}  // namespace tutti::core
