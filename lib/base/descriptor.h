// An owned file descriptor. A forked child loses it at once, so that a child cannot hide its parent's death.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <utility>

namespace tutti::core {

class Descriptor {
 public:
  Descriptor() = default;
  // Runs `open` where no fork can come between it and the bookkeeping. If it gives -1, this is empty and errno is set.
  explicit Descriptor(const std::function<int()>& open);
  // The same, but throws "cannot <action>: ...".
  Descriptor(const std::string& action, const std::function<int()>& open);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)), born_(other.born_) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(born_, other.born_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
  unsigned born_ = 0;
};

// How many forks lie between the first process and this one. An object that finds it changed belongs to an ancestor.
inline std::atomic<unsigned> fork_depth{0};

// Wakes a thread that polls it.
class EventFd {
 public:
  EventFd();
  int descriptor() const { return event_.get(); }
  void ring() const;
  void clear() const;

 private:
  Descriptor event_;
};

}  // namespace tutti::core
