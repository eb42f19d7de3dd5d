// The state behind the strict device. Each object extends the struct that libibverbs hands out for it.
#pragma once

#include <deque>
#include <mutex>
#include <random>
#include <utility>

#include "tests/verbs/strict/fabric.h"

namespace strict {

struct QueuePair;

struct Host {
  std::optional<uint64_t> limit;
  bool forks_safely;
  uint64_t pinned = 0;
  std::vector<struct Card*> cards;
};

// libibverbs looks for the newer operations just before a context.
struct ExtendedOperations {
  alignas(verbs_context) std::array<std::byte, offsetof(verbs_context, context)> operations;
};

struct Context : ExtendedOperations, ibv_context {
  std::deque<ibv_async_event> events;
  int children = 0;
};

struct Card : ibv_device {
  CardSpec spec;
  Host* host;
  size_t index;  // in the world
  Traffic traffic;
  std::vector<Context*> contexts;
  Cable cable = Cable::whole;
  bool dead = false;
};

struct Domain : ibv_pd {
  int children = 0;
};

struct Region : ibv_mr {
  unsigned access;
  uint64_t pinned;
  std::vector<std::pair<uint64_t, uint64_t>> stale;  // from where to where
  struct Prefetched {
    uint64_t start, end;
    bool writable;
  };
  std::vector<Prefetched> prefetched;  // of one that is paged on demand
};

struct Channel : ibv_comp_channel {
  std::deque<ibv_cq*> events;
};

struct CompletionQueue : ibv_cq {
  struct Entry {
    ibv_wc completion;
    QueuePair* pair;
    uint64_t frees;  // the send slots up to this count
  };
  std::deque<Entry> entries;
  std::vector<QueuePair*> pairs;
  bool armed = false, broken = false;
  unsigned unacknowledged = 0;
};

struct Receives {
  uint32_t depth = 0;
  uint32_t out = 0;  // posted and not yet polled
  std::deque<uint64_t> ids;
};

struct SharedQueue : ibv_srq {
  Receives receives;
  int users = 0;
};

struct Request {
  ibv_send_wr raw;
  std::vector<ibv_sge> pieces;
  std::vector<std::byte> inlined;
  uint32_t bytes;
  std::optional<Fault> fault;
};

struct QueuePair : ibv_qp {
  ibv_qp_cap limits;
  ibv_qp_attr route{};  // as connected
  uint32_t first_packet = 0;
  unsigned access = 0;
  bool signal_all, reaches_peer = false;
  bool may_hold_a_receive = false;  // of a shared queue: from RTR until its last event has been read
  uint16_t partition = 0;
  Receives own_receives;
  // A request's bytes are placed, then the responder is told, and then it is acknowledged and leaves this queue.
  std::deque<Request> sends;
  size_t placed = 0, announced = 0;
  uint64_t posted = 0, acknowledged = 0, freed = 0;
  // Its own, so that what befalls it does not depend on the order in which threads made the queue pairs.
  std::minstd_rand random;
  unsigned stalled = 0;  // turns that it will sit out
  uint64_t turns = 0, history = 0;

  Receives& receives() { return srq ? static_cast<SharedQueue*>(srq)->receives : own_receives; }
  uint64_t below(uint64_t bound) { return (random() >> 8) % bound; }
};

struct World {
  Profile profile;
  uint64_t seed;
  bool prompt = false;
  std::deque<Host> hosts;
  std::deque<Card> cards;
  std::map<uint32_t, QueuePair*> pairs;
  std::map<uint32_t, Region*> local_keys, remote_keys;
  uint32_t next_number = 0x100;
  size_t open_objects = 0;
  std::optional<std::pair<Fault, uint64_t>> fault;
  Cable cable_after_fault = Cable::whole;
  std::optional<uint64_t> setup_failure;
  std::vector<std::string> violations;

  // Returns `code`, for the caller to fail with.
  int violate(const std::string& rule, int code = EINVAL);
};

// Guards everything.
class Mutex {
 public:
  void lock() {
    mutex_.lock();
    held = true;
  }
  void unlock() {
    held = false;
    mutex_.unlock();
  }

  static inline thread_local bool held = false;

 private:
  std::mutex mutex_;
};

inline constexpr uint32_t kMaxMessage = 1 << 30;
inline Mutex mutex;
inline World* world = nullptr;

inline Card& card_of(const ibv_context* context) { return *static_cast<Card*>(context->device); }
Host& current_host();
ibv_gid parse_gid(const std::string& address);
void raise(ibv_context* context, const ibv_async_event& event);
void fail(QueuePair& pair);
void finish(QueuePair& pair);  // all its requests
void seed(QueuePair& pair);

// The data path, which libibverbs reaches through ibv_context::ops.
int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused);
int post_receive(ibv_qp* pair, ibv_recv_wr* first, ibv_recv_wr** refused);
int post_shared_receive(ibv_srq* queue, ibv_recv_wr* first, ibv_recv_wr** refused);
int poll_queue(ibv_cq* queue, int room, ibv_wc* completions);
int arm_queue(ibv_cq* queue, int solicited_only);

}  // namespace strict
