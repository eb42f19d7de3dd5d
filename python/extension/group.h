// A communicator, and the thread that completes its works whether or not anybody waits for them.
//
// Tutti's progress thread moves the data. It cannot complete futures too, because their callbacks may wait.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <list>

#include "python/extension/work.h"

namespace tutti::pytorch {

class Group : public std::enable_shared_from_this<Group> {
 public:
  explicit Group(Comm comm) : comm_(std::move(comm)) {}

  // Throws once the group is closed.
  Comm comm() const;
  // Keeps the work, and so its tensors, until it is complete.
  c10::intrusive_ptr<Work> adopt(c10::intrusive_ptr<Work> work);
  void abort();
  // Gives the works a few seconds to end, aborts the rest, and leaves the job. The caller must not hold the GIL.
  void close();

 private:
  struct Pending {
    Group* group;
    c10::intrusive_ptr<Work> work;
    bool watched = false;
    size_t running = 1;  // requests, and one until they are all watched
  };

  void watch(Pending& pending);
  static void count_down(tutti_status status, void* pending);
  void serve();

  const pid_t owner_ = getpid();
  mutable std::mutex mutex_;  // never held across a call to Tutti or Python
  std::condition_variable due_, drained_;
  Comm comm_;
  std::list<Pending> pending_;  // oldest first; only the thread removes any
  bool serving_ = false, news_ = false;
};

}  // namespace tutti::pytorch
