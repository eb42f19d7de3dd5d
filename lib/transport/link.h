// What the engine needs of a transport: an ordered pipe of messages to one peer, whose bytes are written into memory
// that the receiver has granted and announced by a notice that follows them.
//
// A link knows no communicator, call or plan. Matching, credits per transfer and deadlines are the engine's. Every
// method runs under the engine's lock, and none blocks but close(). Once established, a link does not throw: it sets
// fault(), has no more room, and still delivers what had arrived. The engine then replaces it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/clock.h"
#include "lib/base/descriptor.h"
#include "lib/memory/region.h"
#include "lib/wire/header.h"

namespace tutti::core {

// A received message, lent until release(token). The payload is aligned to 8 bytes, and no longer than the limit.
struct Arrival {
  const Header* header;  // valid only until the next receive() or release()
  const std::byte* payload;
  uint32_t token;
};

// Totals over all the links of one tutti_init.
struct Counters {
  uint64_t data_messages = 0;                     // kept by the engine
  uint64_t control_messages = 0;                  // kept by the engine
  uint64_t bytes_sent = 0;                        // kept by the engine: payload, however it moved
  uint64_t bytes_copied = 0;                      // payload that was copied into or out of staging memory
  uint64_t links = 0;                             // kept by the engine
  uint64_t links_healed = 0, link_fallbacks = 0;  // kept by the engine
  uint64_t verbs_requests = 0, verbs_doorbells = 0, verbs_send_completions = 0, verbs_bytes_posted = 0;
};

// What a link's handshake has found.
struct LinkPath {
  std::string ends;          // "mlx5_0:1 ... here and mlx5_1:1 ... there"
  std::string shortfall;     // why it has fewer rails than were chosen, or empty
  unsigned rails = 1;        // the same at both ends
  bool other_ports = false;  // the next round would try some
  bool heals = false;        // it can be halted and replaced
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

  // Opens `memory`, which lies in `region`, to the peer. False if this link cannot.
  virtual bool expose(Region& /*region*/, std::span<std::byte> /*memory*/, Window& /*window*/) { return false; }
  // Where links map: the address of a peer's window in this process, valid while `holder` is kept. Throws if it cannot.
  virtual std::byte* map(const Window& /*window*/, std::shared_ptr<Mapping>& /*holder*/) { return nullptr; }
  // Where they do not: when a block of `region` can be written. That takes no room, and `now` holds as room does.
  enum class Writable { now, later, never };
  virtual Writable reserve_write(size_t /*bytes*/, Region& /*region*/) { return Writable::never; }
  // Writes it to `offset` in a peer's window, where it arrives, in order with other messages, as Kind::placed with a
  // `sequence` of 1.
  virtual void write(const Window& /*window*/, uint64_t /*offset*/, std::span<const std::byte> /*block*/,
                     Region& /*region*/, uint16_t /*ticket*/) {}

  // Where the kernel may copy between the two processes. The first lets the peer's attach() succeed from then on, if
  // that works; the second opens memory of any kind to the peer's read(). That is false if it has failed.
  virtual void allow_attaching() {}
  virtual bool attach(std::span<const std::byte> /*memory*/, Window& /*window*/) { return false; }
  virtual bool read(const Window& /*window*/, uint64_t /*offset*/, std::span<std::byte> /*block*/) { return false; }
  // The peer's process has ended, so whatever it was lent can be used again.
  virtual void reclaim() {}

  // For a rank that has been waiting for the peer: true if that last waited on this very core, and so may need it.
  virtual bool shares_core() { return false; }

  // Before a sleep: asks the peer to make the transport's descriptor readable when it sends or makes room.
  virtual void arm() {}
  virtual void disarm() {}

  // Before an orderly end: waits, until the deadline at most, for what has been sent to reach the peer.
  virtual void close(Time /*deadline*/) {}

  // When a call at either end has stalled on the other: fails now if it is known that the path does not carry.
  virtual void diagnose() {}
  // Why the link stopped working, or empty.
  const std::string& fault() const { return fault_; }
  const LinkPath& path() const { return path_; }

  // A link that heals keeps what it sends until that has arrived, and so can end without loss. Both ends halt(), take
  // what has arrived, and tell each other their tally(). Each then gives what the other finds missing() to the other's
  // complete(). That returns every message that receive() has not, packed. The last two throw if one is lost for good.
  virtual void halt() {}
  virtual uint64_t tally() { return 0; }
  virtual std::string missing(uint64_t /*tally*/) { return {}; }
  virtual std::string complete(std::string_view /*missing*/) { return {}; }
  // Before first use: numbers its work after that of the link that it replaces, which counts as settled.
  void succeed(const Link& previous) { issued_ = settled_ = previous.issued_; }

 protected:
  // Copies, sparing a tiny payload the call to memcpy.
  static void stage(std::byte* room, const std::byte* payload, size_t bytes) {
    if (bytes >= 8 && bytes <= 16) {
      std::memcpy(room, payload, 8);
      std::memcpy(room + bytes - 8, payload + bytes - 8, 8);
    } else if (bytes) {
      std::memcpy(room, payload, bytes);
    }
  }

  uint64_t issued_ = 0, settled_ = 0;
  std::string fault_;
  LinkPath path_;
};

// How the engine should drive a transport's links. The same on every rank. A pair of ranks keeps the traits of its
// best transport when it falls back to another.
struct LinkTraits {
  const char* name;
  unsigned depth;              // blocks of one call in flight; a link should have room for twice as many
  unsigned burst;              // blocks that one step handles before the next has its turn
  size_t direct_from;          // bytes from which a transfer is worth a window
  bool maps;                   // windows are mapped and not written to
  bool grows;                  // it finds more memory for arrivals when those that it has lent are kept
  unsigned pool = UINT32_MAX;  // blocks for which the links have room together, beyond one each
};

struct LinkRequest {
  Descriptor socket;        // to the peer's end of the same link: connected, authenticated, not blocking
  bool dialled;             // true at exactly one end
  size_t max_payload;       // the same at both ends
  std::string peer;         // for messages: "rank 3 (node7, pid 4121)"
  int rank = 0;             // the peer's, in the job
  unsigned round = 0;       // how many choices of ports have just failed
  bool again = false;       // the pair has had a link, and ports may have changed since
  bool last_resort = true;  // there is no other transport to turn to
};

// Makes the links of one kind, and outlives them.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual std::unique_ptr<Link> open(LinkRequest request) = 0;

  // Before the engine looks at every link, which it does when idle: handles events, and gathers in one go what
  // quiet() needs to know.
  virtual void poll() {}
  // After poll(): true if asking this link would find nothing, and would cost a system call.
  virtual bool quiet(const Link& /*link*/) const { return false; }

  // Where this is true the engine leaves idle links alone, and never arms them.
  virtual bool tells_news() const { return false; }
  // After poll(): the peer of a link that has had an arrival, room, unsettled work or a fault since it was last named;
  // or -1.
  virtual int next_news() { return -1; }

  // A sleep is: arm() here and on each link, look at every link once more, wait for the descriptor without the lock,
  // disarm(). Another thread may use the links in between.
  virtual int descriptor() const = 0;
  virtual void arm() {}
  virtual void disarm() {}
};

}  // namespace tutti::core
