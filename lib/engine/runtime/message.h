// Point-to-point messages. A small one that the eager budget allows travels whole. Any other is announced, and its body
// follows as a call between the two ranks, which the receiver joins once a receive has matched it.
#pragma once

#include "lib/engine/runtime/communicator.h"

namespace tutti::core {

struct MessageArguments {
  std::byte* data;
  size_t bytes;
  Signature signature;
  int peer;  // in the job, or kAny
  int tag;
  bool strict = true;  // a receive takes only a message of its own signature
  tutti_envelope* envelope = nullptr;
};

class MessageRequest : public Request {
 public:
  MessageRequest(Communicator& communicator, const MessageArguments& arguments);

  Session* session() final { return body_ ? &body_->session() : nullptr; }

 protected:
  std::string wording(const char* verb, const char* preposition) const;
  void begin() noexcept override;
  // Plans the body and starts it.
  void start_body(CallId id, int receiver, size_t bytes);
  void clean_up(bool failed) noexcept override;

  Communicator& communicator_;
  const MessageArguments arguments_;
  Peer* peer_;  // null while any will do
  Lease body_;
  GpuBuffer on_gpu_;  // until the body takes it over

 private:
  Time began_{};  // if traced
};

class SendRequest final : public MessageRequest {
 public:
  using MessageRequest::MessageRequest;

  CallName name() const override;
  Peer* awaited() override { return peer_; }

 private:
  std::string what() const override { return wording("send", "to"); }
  void begin() noexcept override;
  bool step() override;
  bool send_envelope();
  bool send_to_self();
  void halt() noexcept override;

  bool sent_ = false;  // the message or its announcement
  Node<Task> in_turn_;
  Delivery delivery_;
  SelfSend self_send_{*this};
};

class ReceiveRequest final : public MessageRequest, PostedReceive {
 public:
  ReceiveRequest(Communicator& communicator, const MessageArguments& arguments)
      : MessageRequest(communicator, arguments), PostedReceive(arguments.peer, arguments.tag) {}

  CallName name() const override;
  Peer* awaited() override { return peer_; }

 private:
  std::string what() const override { return wording("recv", "from"); }
  void begin() noexcept override;
  bool step() override;
  void match(const Message& message) noexcept override;
  bool fits(const Message& message) const;
  void hold(const Message& message);
  bool copy_held();
  void halt() noexcept override;

  bool posted_ = false, matched_ = false;
  std::optional<CallId> follows_;
  size_t bytes_ = 0;  // of the message
  // A whole message that is from or for a GPU, until it can be copied.
  const std::byte* held_ = nullptr;
  std::vector<std::byte> held_copy_;
  SelfSend* self_send_ = nullptr;
};

}  // namespace tutti::core
