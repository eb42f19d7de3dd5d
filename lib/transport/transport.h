// Makes the links of one kind, and says how the engine should drive them. table.h lists the transports.
#pragma once

#include <memory>

#include "lib/base/clock.h"
#include "lib/base/descriptor.h"
#include "lib/net/crypto.h"
#include "lib/transport/link.h"

namespace tutti::core {

// Totals over all the links of one tutti_init.
struct Counters {
  uint64_t data_messages = 0;                     // kept by the engine
  uint64_t control_messages = 0;                  // kept by the engine
  uint64_t bytes_sent = 0;                        // kept by the engine: payload, however it moved
  uint64_t bytes_copied = 0;                      // payload that was copied into or out of staging memory
  uint64_t links = 0;                             // kept by the engine
  uint64_t links_healed = 0, link_fallbacks = 0;  // kept by the engine
  uint64_t verbs_requests = 0, verbs_doorbells = 0, verbs_send_completions = 0, verbs_bytes_posted = 0;
  uint64_t tcp_bytes_written = 0, tcp_bytes_saved = 0;
};

// Which remote memory its links have.
enum class RemoteAccess : uint8_t { none, put, mapped };

// What plans are bound to, before any link exists. The same on every rank. A pair of ranks keeps the traits of its best
// transport when it falls back to another.
struct LinkTraits {
  const char* name;
  unsigned depth;      // blocks of one call in flight; a link should have room for twice as many
  unsigned burst = 1;  // blocks that one step handles before the next has its turn
  RemoteAccess access = RemoteAccess::none;
  size_t direct_from = SIZE_MAX;  // bytes from which a transfer is worth a window
  bool shared_slots = false;      // the receiver reads a room in place: sending is one copy, and settles at once
  bool grows = false;             // it finds more memory for arrivals when those that it has lent are kept
  unsigned pool = UINT32_MAX;     // blocks for which the links have room together, beyond one each
};

// What a rank's links could do in its job. Ranks agree on the least.
struct Ability {
  uint32_t payload = 0;   // bytes in the longest message; 0 if it has no such links
  uint32_t megabits = 0;  // as its devices report them, or 0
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
  SessionKeys keys{};       // agreed on that socket, and used for nothing yet
};

// Makes the links of one kind, and outlives them.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual std::unique_ptr<Link> open(LinkRequest request) = 0;
  // For a link whose handshake is given up. A transport keeps it for as long as destroying it would block.
  virtual void discard(std::unique_ptr<Link> link) noexcept { link.reset(); }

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
