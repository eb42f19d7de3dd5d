// A collective call: it takes the communicator's next number, and runs its schedule.
#pragma once

#include "lib/engine/runtime/communicator.h"

namespace tutti::core {

class CollectiveRequest final : public Request {
 public:
  CollectiveRequest(Communicator& communicator, Lease execution)
      : Request(communicator.context().requests, communicator, communicator.collectives),
        communicator_(communicator),
        execution_(std::move(execution)) {
    capture_float_mode();
  }
  CollectiveRequest(const CollectiveRequest&) = delete;
  CollectiveRequest& operator=(const CollectiveRequest&) = delete;
  ~CollectiveRequest() override;

  // A quick call that is waited for mostly ends before it needs a request. If this is false, one must resume it.
  [[gnu::always_inline]] static bool try_without(Communicator& communicator, Execution& execution) noexcept {
    const Requests& others = communicator.context().requests;
    number(communicator, execution);
    try {
      return execution.try_at_once(others.running == others.dormant);
    } catch (...) {
      communicator.fail_on_exception();
      return false;
    }
  }

  // Only a call on memory that no GPU is at work on can do without one.
  [[gnu::always_inline]] static bool on_host(const Communicator& communicator, const Execution& execution) noexcept {
    return !communicator.seeks_gpus || !may_involve_gpu(communicator, execution);
  }

  CallName name() const override { return {CallName::Role::collective, sequence(), kAny, signature()}; }
  Session* session() override { return &execution_->session(); }
  Peer* awaited() override { return execution_->session().awaited(); }

 private:
  [[gnu::always_inline]] static void number(Communicator& communicator, Execution& execution) {
    MatchContext& matching = communicator.matching();
    execution.start(matching, matching.number_collective(execution.schedule().transfers.signature));
    communicator.last_algorithm = execution.schedule().algorithm;
    ++communicator.calls;
  }
  [[gnu::noinline]] static bool may_involve_gpu(const Communicator& communicator, const Execution& execution) noexcept;
  void capture_float_mode() noexcept;
  uint32_t sequence() const { return execution_->session().call().id.sequence; }
  const Signature& signature() const { return execution_->schedule().transfers.signature; }

  std::string what() const override;
  void begin() noexcept override;
  bool step() override;
  void halt() noexcept override { execution_->session().stop(); }
  void clean_up(bool failed) noexcept override;

  Communicator& communicator_;
  Lease execution_;
  Time began_{};  // if traced
};

}  // namespace tutti::core
