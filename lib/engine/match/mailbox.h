// Pairs one communicator's point-to-point messages with its receives, in constant time. A message goes to the first
// receive posted that fits it, and a receive takes the first message that came and fits.
#pragma once

#include "lib/engine/match/table.h"
#include "lib/engine/peers/peer.h"
#include "lib/wire/signature.h"

namespace tutti::core {

inline constexpr int kAny = -1;  // source or tag

class Gpu;

// A send to this rank itself that waits for its receive, which then reads the sender's own buffer.
struct SelfSend {
  Task& sender;
  bool returned = false;
  bool kept = false;   // by a receive that has matched it, and cannot copy it yet
  Gpu* gpu = nullptr;  // that has the buffer
};

struct Message {
  Peer* source;
  int tag;
  uint32_t sequence = 0;  // of the call that moves the body, if that follows
  Signature signature;
  size_t bytes;
  const std::byte* data = nullptr;
  SelfSend* self_send = nullptr;
  bool follows = false;
  bool charged = false;
};

class PostedReceive {
 public:
  PostedReceive(int source, int tag) : source(source), tag(tag) {}
  // The message's data is valid only during the call.
  virtual void match(const Message& message) noexcept = 0;

  const int source;  // in the job
  const int tag;

 protected:
  ~PostedReceive() = default;

 private:
  friend class Mailbox;
  uint64_t order_ = 0;
  Node<PostedReceive> place_;
};

class Mailbox {
 public:
  Mailbox(int self, Recycler& memory, Counters& counters)
      : self_(self), memory_(memory), counters_(counters), posted_(memory), unexpected_(memory) {}
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() { discard(); }

  // Matches it now, or keeps it until it is matched or withdrawn.
  void post(PostedReceive& receive);
  void withdraw(PostedReceive& receive) noexcept;

  // Matches it now, or keeps a copy.
  void deliver(const Message& message);
  bool expects(int source, int tag) { return first_posted(source, tag) != nullptr; }
  // The first unexpected message that fits, or null.
  const Message* peek(int source, int tag) { return first_unexpected(source, tag); }
  void discard() noexcept;

 private:
  // A message is listed under each of the four patterns that fit it.
  struct Unexpected : Message {
    explicit Unexpected(const Message& message) : Message(message) {}
    size_t kept() const { return follows || self_send ? 0 : bytes; }
    std::array<Node<Unexpected>, 4> places;
  };
  static std::array<uint64_t, 4> patterns(int source, int tag) {
    return {key_of(source, tag), key_of(kAny, tag), key_of(source, kAny), key_of(kAny, kAny)};
  }

  PostedReceive* first_posted(int source, int tag);
  Unexpected* first_unexpected(int source, int tag);
  void keep(const Message& message);
  void forget(Unexpected& message) noexcept;
  void settle(const Message& message) const noexcept;

  const int self_;
  Recycler& memory_;
  Counters& counters_;
  Table<List<PostedReceive>> posted_;
  Table<List<Unexpected>> unexpected_;
  uint64_t posts_ = 0;
  size_t wildcards_ = 0;  // among the posted
};

}  // namespace tutti::core
