#include "lib/base/descriptor.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <vector>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<bool> open;
};

// Never destroyed: threads of a communicator that was not destroyed still run while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   [] {
                     Registry& all = registry();
                     for (size_t fd = 0; fd < all.open.size(); ++fd)
                       if (all.open[fd]) close(static_cast<int>(fd));
                     all.open.clear();
                     ++fork_depth;
                     all.mutex.unlock();
                   });
    return new Registry;
  }();
  return *instance;
}

}  // namespace

Descriptor::Descriptor(const std::function<int()>& open) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  born_ = fork_depth;
  fd_ = open();
  // In a program that has closed a standard stream, whatever it printed would go to a peer.
  if (const int low = fd_; low >= 0 && low <= STDERR_FILENO) {
    fd_ = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(low);
  }
  if (fd_ < 0) return;
  try {
    if (all.open.size() <= static_cast<size_t>(fd_)) all.open.resize(fd_ + 1);
  } catch (const std::bad_alloc&) {
    close(fd_);
    throw;
  }
  all.open[fd_] = true;
}

Descriptor::Descriptor(const std::string& action, const std::function<int()>& open) : Descriptor(open) {
  if (fd_ < 0) fail_system(action);
}

Descriptor::~Descriptor() {
  if (fd_ < 0 || born_ != fork_depth) return;
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  all.open[fd_] = false;
  close(fd_);
}

EventFd::EventFd() : event_("make an event descriptor", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {}

void EventFd::ring() const { eventfd_write(event_.get(), 1); }

void EventFd::clear() const {
  eventfd_t rings = 0;
  eventfd_read(event_.get(), &rings);
}

}  // namespace tutti::core
