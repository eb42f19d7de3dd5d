// Work that waits for peers. A task is not polled: whatever it waits for wakes it, so a call that is pending costs the
// others nothing.
#pragma once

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
  // Has advance() called soon. Safe at any time, also from inside advance().
  void wake() { ready_.add(in_ready_, *this); }

 protected:
  void stay_asleep() { in_ready_.leave(); }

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
    if (!place.listed()) return;
    place.leave();
    wake_first();
  }
  void wake_first() const {
    if (Task* first = tasks_.first()) first->wake();
  }

 private:
  List<Task> tasks_;
};

}  // namespace tutti::core
