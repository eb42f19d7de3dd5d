// One descriptor that becomes readable when anything new happens on any of a transport's sockets.
#pragma once

#include <sys/epoll.h>

#include <array>

#include "lib/base/descriptor.h"
#include "lib/base/error.h"

namespace tutti::core {

template <class Owner>
class Poller {
 public:
  int descriptor() const { return epoll_.get(); }

  void add(const Descriptor& socket, uint32_t events, Owner* owner) {
    epoll_event event{events | EPOLLET, {owner}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event) != 0) fail_system("watch a socket");
  }
  void remove(const Descriptor& socket) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket.get(), nullptr); }

  // Visits the owners of the sockets with news since the last time.
  template <class Visit>
  void collect(Visit visit) {
    std::array<epoll_event, 64> events;
    for (int count = events.size(); count == static_cast<int>(events.size());) {
      count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
      for (int i = 0; i < count; ++i) visit(*static_cast<Owner*>(events[i].data.ptr));
    }
  }

 private:
  Descriptor epoll_{"make an epoll descriptor", [] { return epoll_create1(EPOLL_CLOEXEC); }};
};

}  // namespace tutti::core
