// Which of MPI's own calls each thread of the program is in. The thread only stores a few words, and whoever reads them
// does the rest, so that a message costs next to nothing more.
#pragma once

#include <array>
#include <atomic>

#include "lib/mpi/preload/abi/host.h"
#include "lib/mpi/preload/threads.h"

namespace tutti::preload {

// Written by one thread, and read by others.
template <class T>
class Published {
 public:
  T get() const { return value_.load(std::memory_order_relaxed); }
  void operator=(T value) { value_.store(value, std::memory_order_relaxed); }
  void operator+=(T more) { *this = get() + more; }

 private:
  std::atomic<T> value_{};
};

struct MessageEnd {
  Published<int> peer, tag;
};

// Of its other members, only those hold that the call has as parameters.
struct alignas(64) ThreadCalls {
  static constexpr uint64_t kOneCall = 1 << 16;
  static constexpr size_t kMostRequests = 256;

  // The calls so far, in units of kOneCall; and during one, its route and 1.
  std::atomic<uint64_t> position{0};
  Published<uint64_t> polls;
  Published<Handle> comm;
  MessageEnd to, from;
  Published<int> request_count;
  std::array<Published<Handle>, kMostRequests> requests;

  // For the report.
  Published<uint64_t> messages;
  Published<double> seconds;

  bool in_call() const { return position.load(std::memory_order_relaxed) % kOneCall != 0; }
  void count_call() { position.store(position.load(std::memory_order_relaxed) + kOneCall, std::memory_order_release); }
};

// Of calls within calls, the outermost counts.
class InCall {
 public:
  InCall(ThreadCalls& thread, int route) : thread_(thread), after_(thread.position.load(std::memory_order_relaxed)) {
    if (after_ % ThreadCalls::kOneCall != 0) return;
    after_ += ThreadCalls::kOneCall;
    thread.position.store(after_ + route + 1, std::memory_order_release);
  }
  InCall(const InCall&) = delete;
  InCall& operator=(const InCall&) = delete;
  ~InCall() { thread_.position.store(after_, std::memory_order_release); }

 private:
  ThreadCalls& thread_;
  uint64_t after_;
};

// Short of MPI_THREAD_MULTIPLE, one thread at a time is in MPI, and all use this.
inline ThreadCalls first_thread;
ThreadCalls& this_thread_calls();

// On the thread that has initialized MPI.
void watch_threads();

// All that there have been, with no lock. A thread that has ended leaves its entry to a later one.
struct ThreadEntry {
  ThreadCalls& calls;
  ThreadEntry* next;
  std::atomic<bool> alive{true};
};
const ThreadEntry* thread_entries();

// What a nonblocking call has asked for. A later request may take its place, and then it is just not known.
struct PostedRequest {
  Published<Handle> request, comm;  // the latter is 0 for a request that is no message
  MessageEnd end;
  Published<bool> sends;
};
inline std::array<PostedRequest, 1024> posted_requests;
inline PostedRequest& posted_slot(Handle request) { return posted_requests[request * 0x9e3779b97f4a7c15 >> 54]; }

}  // namespace tutti::preload
