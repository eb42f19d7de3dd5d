// Work that waits for peers. A task is not polled: whatever it waits for wakes it, so a call that is pending costs the
// others nothing.
#pragma once

#include <functional>

#include "lib/base/list.h"

namespace tutti::core {

class Task {
 public:
  explicit Task(List<Task>& ready) : ready_(ready) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  // Does a bounded amount of work. True if it did any.
  virtual bool advance() noexcept = 0;
  // From inside advance(), for work that may take long: other threads may use the context meanwhile, and leave this
  // task alone. Throws if the task has failed by then. False, with the task woken, if this thread cannot do it now.
  virtual bool run_unlocked(const std::function<void()>& work) { return work(), true; }
  // Has advance() called soon. Safe at any time, also from inside advance().
  void wake() { ready_.add(in_ready_, *this); }

 protected:
  void stay_asleep() { in_ready_.unlink(); }

 private:
  List<Task>& ready_;
  Node<Task> in_ready_;
};

// Tasks that wait for one thing, of which only the first keeps trying. Each that leaves wakes the next.
class WaitQueue {
 public:
  bool empty() const { return tasks_.empty(); }
  bool turn_of(const Task& task) const { return tasks_.empty() || tasks_.first() == &task; }

  void join(Node<Task>& place, Task& task) { tasks_.add(place, task); }
  void leave(Node<Task>& place) {
    if (!place.is_linked()) return;
    place.unlink();
    wake_first();
  }
  void wake_first() const {
    if (Task* first = tasks_.first()) first->wake();
  }

 private:
  List<Task> tasks_;
};

}  // namespace tutti::core
