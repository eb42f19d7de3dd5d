// Connects a queue pair on a thread of its own. On RoCE the kernel must first find the next hop's MAC address, and
// holds its caller for a second if nothing answers. Calls on other links must not wait for that, nor one lane for
// another.
#pragma once

#include <atomic>
#include <future>
#include <tutti/verbs/queue_pair.hpp>

#include "lib/base/thread.h"

namespace tutti::core {

class Transition {
 public:
  static constexpr int kMostAtOnce = 64;  // for one rank

  // `running` counts the threads.
  Transition(const verbs::QueuePair& pair, const verbs::Path& path, const verbs::QueuePairAddress& peer,
             const verbs::ConnectionOptions& options, std::atomic<int>& running) {
    std::packaged_task<void()> connect([=, &pair] { pair.connect(path, peer, options); });
    result_ = connect.get_future().share();
    thread_ = quiet_thread("tutti-connect", [connect = std::move(connect), &running]() mutable {
      connect();
      --running;
    });
    ++running;
  }
  ~Transition() { thread_.join(); }
  Transition(const Transition&) = delete;
  Transition& operator=(const Transition&) = delete;

  bool running() const { return result_.wait_for(std::chrono::seconds(0)) != std::future_status::ready; }
  // Throws if it has failed.
  bool done() const {
    if (running()) return false;
    result_.get();
    return true;
  }

 private:
  std::shared_future<void> result_;
  std::thread thread_;
};

}  // namespace tutti::core
