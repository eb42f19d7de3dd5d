// What a context's rank is doing, for its Monitor. The calls themselves record nothing for this: the time since the
// last one comes from sampling their count.
#pragma once

#include "lib/status/monitor.h"

namespace tutti::core {

class Context;

class Inspector final : public Inspectable {
 public:
  explicit Inspector(Context& context) : context_(context) {}

  // From any thread.
  void set_host(tutti_activity_function describe, void* context);
  bool has_host() const override { return has_host_; }

  std::optional<Time> sample() override;
  RankRecord inspect() override;

 private:
  struct Count {
    uint64_t value = 0;
    Time changed = awake_time();

    void update(uint64_t now) {
      if (std::exchange(value, now) != now) changed = awake_time();
    }
  };

  tutti_activity sample_host();
  // These three need the lock.
  void sample_engine();
  void describe_engine_wait(RankRecord& record) const;
  void describe_traffic(RankRecord& record) const;
  void describe_host_wait(RankRecord& record, const tutti_activity& activity) const;

  Context& context_;
  const Time born_ = awake_time();
  Time sampled_ = born_;
  Duration host_waited_{};  // estimated from the samples
  Count calls_, host_calls_, host_polls_;

  std::atomic<bool> has_host_{false};
  std::mutex mutex_;  // guards the rest
  tutti_activity_function describe_host_ = nullptr;
  void* host_context_ = nullptr;
};

}  // namespace tutti::core
