// A timeline in the Trace Event format, which Perfetto opens. Ranks add to one file under a lock, each as a process of
// its own, and the file is valid JSON after every addition, also after one that fails. Trouble with the file ends
// the rank's trace with a warning, and never its job.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "lib/base/clock.h"
#include "lib/base/descriptor.h"
#include "lib/base/log.h"

namespace tutti::core {

class Trace {
 public:
  // Null if the path is empty, or the file cannot be written, or exists and is not such a trace.
  static std::unique_ptr<Trace> open(const std::string& path, Log log) noexcept;
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();  // waits for the file's lock

  // Both end now.
  void call(const char* name, const char* algorithm, uint32_t number, size_t bytes, Time began) noexcept {
    add({name, algorithm, number, bytes, began});
  }
  void chunk(const char* name, uint32_t block, size_t bytes, Time began) { add({name, nullptr, block, bytes, began}); }

 private:
  struct Event {
    const char *name, *algorithm;
    uint32_t number;
    size_t bytes;
    Time began, ended = Clock::now();
  };

  Trace(const std::string& path, Log log);
  void add(const Event& event) noexcept;
  void write(const std::vector<Event>& events) noexcept;
  void append(const std::string& events);

  std::string path_;
  Descriptor file_;
  Log log_;
  Duration to_wall_clock_;
  std::vector<Event> events_, batch_;  // the second is the writer's
  std::thread writer_;
  std::atomic<bool> writing_{false}, stopped_{false};
  std::vector<Time> lanes_;  // when each last became free: calls that overlap need tracks of their own
};

}  // namespace tutti::core
