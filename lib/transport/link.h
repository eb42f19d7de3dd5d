// What the engine needs of every transport: an ordered pipe of messages to one peer, whose bytes are written into
// memory that the receiver has granted. A link may also have remote memory and recovery, which are parts of their own.
//
// A link knows no communicator, call or plan. Matching, credits per transfer and deadlines are the engine's. Every
// method runs under the engine's lock, and none blocks. Once established, a link does not throw: it sets fault(), has
// no more room, and still delivers what had arrived. The engine then replaces it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "lib/base/tiny_copy.h"
#include "lib/transport/recovery.h"
#include "lib/transport/remote_memory.h"

namespace tutti::core {

// A received message, lent until release(token). The payload is aligned to 8 bytes, and no longer than the limit.
struct Arrival {
  const Header* header;  // valid only until the next receive() or release()
  const std::byte* payload;
  uint32_t token;
};

// What a link's handshake has found.
struct LinkPath {
  std::string ends;          // "mlx5_0:1 ... here and mlx5_1:1 ... there"
  std::string shortfall;     // why it has fewer rails than were chosen, or empty
  unsigned rails = 1;        // the same at both ends
  bool other_ports = false;  // the next round would try some
  bool heals = false;        // through its Recovery, after the fault that it has
};

class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  // Afterwards the link neither reads nor writes any memory, and nor does a card on the peer's behalf.
  virtual ~Link() = default;

  // Advances the handshake, and is called again when the link's socket has input and at least every millisecond. True
  // once messages may be sent. Throws an Error that says what both ends chose.
  virtual bool establish() = 0;

  // Room for one message of up to `bytes`, or null for now. It holds until the next reserve(), send() or write() on
  // any link of the transport, and need not be used. It throws if the room's memory cannot be had. `spent`, unless
  // null, is the payload of an arrival that the caller will release right after sending: the link may hand that memory
  // back as the room.
  virtual std::byte* reserve(size_t bytes, const std::byte* spent) = 0;
  // For a payload that goes to several peers: the rooms hold until each link's own send(), and may be the same.
  virtual std::byte* reserve_common(size_t bytes) { return reserve(bytes, nullptr); }
  // Sends the message whose payload the caller has put in the reserved room.
  virtual void send(const Header& header) = 0;
  // After reserve() gave `room`: sends a payload that lies elsewhere. With a region, the link may read the payload
  // until the message is settled; without one, it is done with it on return.
  virtual void send_from(const Header& header, std::byte* room, const std::byte* payload, Region* /*region*/) {
    stage(room, payload, header.bytes);
    send(header);
  }

  virtual bool receive(Arrival& arrival) = 0;
  // In any order.
  virtual void release(uint32_t token) = 0;
  // Whether arrivals that are not yet released may be keeping either end from sending or, where it grows, hold
  // more memory than one call needs.
  virtual bool congested() const { return false; }

  // Work that still needs this process is numbered: queued messages, and those that read the caller's memory. The
  // engine calls flush() for as long as any is unsettled, and ends no call before its own work has settled.
  uint64_t issued() const { return issued_; }
  uint64_t settled() const { return settled_; }
  virtual void flush() {}

  // Before a sleep, unless its transport tells news: a chance to give memory back.
  virtual void arm() {}
  // Before an orderly end, again and again: true once all that has been sent has reached the peer, or the link has
  // failed. From the first call on it may discard what arrives.
  virtual bool finish() { return true; }

  // Why the link stopped working, or empty.
  const std::string& fault() const { return fault_; }
  const LinkPath& path() const { return path_; }

  // Null for a part that it does not have.
  RemoteMemory* remote_memory() const { return windows_ ? static_cast<RemoteMemory*>(windows_) : mappings_; }
  PutWindows* windows() const { return windows_; }
  Mappings* mappings() const { return mappings_; }
  Recovery* recovery() const { return recovery_; }

  // Before first use: numbers its work after that of the link that it replaces, which counts as settled.
  void succeed(const Link& previous) { issued_ = settled_ = previous.issued_; }

 protected:
  static void stage(std::byte* room, const std::byte* payload, size_t bytes) {
    if (!copy_if_tiny(room, payload, bytes)) std::memcpy(room, payload, bytes);
  }

  uint64_t issued_ = 0, settled_ = 0;
  std::string fault_;
  LinkPath path_;
  PutWindows* windows_ = nullptr;
  Mappings* mappings_ = nullptr;
  Recovery* recovery_ = nullptr;
};

}  // namespace tutti::core
