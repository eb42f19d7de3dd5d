// A communicator, its works that are pending, and the thread that sees them through whether or not anybody waits.
// Tutti's progress thread moves the data. It cannot complete futures too, because their callbacks may wait.
//
// Callbacks start collectives, and must do so in the same order on every rank. One that is attached to a complete
// future runs at once, so that is the order here too: a collective is deferred until the callbacks that were attached
// before it have run, and the futures of collectives complete in order. A barrier is deferred behind all earlier
// collectives. Messages are never deferred, and defer nothing.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <set>
#include <thread>

#include "python/extension/work.h"

namespace tutti::pytorch {

class WorkQueue : public std::enable_shared_from_this<WorkQueue> {
 public:
  WorkQueue(Comm comm, Timeout timeout) : timeout_(timeout), comm_(std::move(comm)) { set_deadline(comm_, timeout); }

  void set_timeout(Timeout timeout);

  // Throws once the group is closed.
  Comm comm() const;
  // No collective is pending, so the next need not be a work.
  bool quiet() const { return pending_collectives_ == 0; }
  // Starts the work in its turn, and keeps it, and so its tensors, until it is over. Throws if it is refused at once.
  void submit(const c10::intrusive_ptr<Work>& work);
  void abort();
  // Lets the collectives finish, for just a few seconds if `hurried`, and leaves. The caller must not hold the GIL.
  void close(bool hurried);

  // The rest is for works, by their numbers.
  bool on_own_thread() const;
  void watch(uint64_t number, const TensorCall& call);
  // Sets the flag too, so that whoever sees it also finds the group quiet.
  void note_settled(uint64_t number, std::atomic<bool>& flag);
  // Undertakes to complete the future. False if it is too late for that, because the work is over.
  bool promise(uint64_t number, const Future& future, const CtrlC& from_now);
  // Out of turn, for a callback that waits for a deferred collective.
  void start_up_to(uint64_t number);

  std::atomic<uint64_t> sequels{0};

 private:
  struct Pending {
    c10::intrusive_ptr<Work> work;
    uint64_t after = 0;  // it starts once the collectives up to this one are over
    size_t running = 0;  // requests
    bool settled = false;
    Future future{};
    std::optional<CtrlC> ctrl_c{};
  };
  using Lock = std::unique_lock<std::mutex>;

  static void count_down(tutti_status status, void* ticket);
  uint64_t last_with_callbacks() const;
  void start_first_deferred(Lock& lock);
  void retire(uint64_t number, Lock& lock);
  bool serve_one(Lock& lock);
  void heed_ctrl_c(Lock& lock);
  void serve();
  bool drain(bool (*matters)(const Work&), Timeout limit);

  const pid_t owner_ = getpid();
  mutable std::mutex mutex_;  // never held across a wait, or a call to Python
  std::condition_variable news_, retired_;
  std::atomic<Timeout> timeout_;
  uint64_t submitted_ = 0;
  std::map<uint64_t, Pending> pending_;
  std::set<uint64_t> collectives_, promised_;  // of those; and of those, the ones with futures
  std::deque<uint64_t> deferred_, due_;        // due: its requests have ended, or it is a message that is settled
  std::atomic<size_t> pending_collectives_{0};
  size_t futures_ = 0;
  bool serving_ = false;
  Comm comm_;  // last, since destroying it waits for the callbacks that use the rest
};

}  // namespace tutti::pytorch
