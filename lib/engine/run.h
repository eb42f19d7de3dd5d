// A plan bound to a call's sizes and to links, with its progress. It is what a request is, and what a communicator
// caches, so a warm call only points it at the caller's buffers and starts it.
//
// A transfer is what one step sends to one peer, a block at a time. Its blocks travel in one of three ways, which the
// two ends settle between themselves and which never change the plan:
//   staged   in the link's own memory, on credit from the receiver;
//   placed   written straight to the receiver's buffer, once its `clear` has granted that;
//   offered  read by the receiver from the sender's buffer, on links that map memory.
#pragma once

#include <functional>
#include <optional>

#include "collectives/layout.h"
#include "collectives/select.h"
#include "lib/engine/inbox.h"
#include "lib/reduce/reducer.h"

namespace tutti::core {

struct Stage;
struct Outlet;

inline constexpr size_t kWorthHints = 256;  // bytes

// A run's dealings with one peer.
struct Contact {
  Peer* peer = nullptr;
  Flow* flow = nullptr;
  bool heard = false;  // the peer has started this call
  bool asked = false;
  bool exposed = false;     // it may read or write the caller's buffers
  bool must_clear = false;  // it would otherwise stall
  uint64_t mark = 0;        // the link's work up to here is this run's
  std::vector<Inlet*> inlets;
  std::vector<Outlet*> outlets;
};

struct Transfer {
  Header header{};  // of its data
  Link* link = nullptr;
  Contact* contact = nullptr;
  Stage* stage = nullptr;
  uint32_t width = 1;    // of an element in its messages
  uint32_t credits = 0;  // staged blocks that may be unconsumed
  bool direct = false;   // large enough to be worth a window
  bool maps = false;     // as its link does
  std::shared_ptr<Mapping> mapping;

  size_t window_bytes() const;
};

struct Inlet : Transfer {
  uint32_t arrived = 0;
  uint32_t staged = 0;  // the first blocks may be staged, and the rest placed
  uint32_t credited = 0;
  std::vector<Parcel> parcels;  // by block, modulo their number, which is a power of two
  const std::byte* offer = nullptr;
  int ticket = -1;

  Parcel& parcel(uint32_t block) { return parcels[block & (parcels.size() - 1)]; }
  void count_placed(uint32_t blocks);
};

struct Outlet : Transfer {
  std::byte* room = nullptr;  // for the block in hand
  Inlet* reply_to = nullptr;  // an operand from the same peer, whose slot the result may take
  uint32_t credited = 0;
  bool awaits_clear = false;
  enum class Way : uint8_t { staged, mapped, written, offered } way = Way::staged;
  uint16_t ticket = 0;
  uint32_t unannounced = 0;
  Window grant{};
  std::byte* mapped = nullptr;
};

// A step's elements in one of this rank's buffers. In scratch, blocks take turns in a few slots.
struct Local {
  plan::Buffer buffer = plan::Buffer::link;
  size_t offset = 0, stride = 0;  // bytes
  explicit operator bool() const { return buffer != plan::Buffer::link; }
};

// The commonest forms of a step. Each has its own instance of the code that runs one, without the tests and loops that
// it has no use for.
enum class Shape : uint8_t {
  any,
  send,     // from a buffer to one peer
  receive,  // from a peer to a buffer
  copy,     // between buffers
  combine,  // two operands, by one kernel, to a buffer
};

struct Stage {
  struct Source {
    Inlet* inlet;  // else it is local
    Local local;
  };

  uint32_t done = 0;  // blocks
  uint32_t blocks = 1;
  size_t length = 0, last = 0, stride = 0;  // elements
  std::span<Source> sources;
  std::span<Outlet> outlets;
  Local sink;
  uint32_t width = 1;  // of an element of the result
  Shape shape = Shape::any;
  bool reduces = false;
  Binary kernel = nullptr;  // if one does the whole recipe
  Recipe recipe;
  Local home;  // see plan::Step
  bool lendable = false, offerable = false, placeable = false;
  Hints hints = 0;

  size_t elements(uint32_t block) const { return block + 1 == blocks ? last : length; }
};

inline size_t Transfer::window_bytes() const { return ((stage->blocks - 1) * stage->stride + stage->last) * width; }

// What a `clear` carries, for each transfer that may be placed.
struct Grant {
  Window window;
  uint32_t transfer, ticket;
};

// Whom a run that makes no progress is waiting for.
struct Stall {
  uint64_t moves = UINT64_MAX;
  Time since{}, watched{}, first_asked{}, asked{};
  int asked_whom = -1, culprit = -1;
  bool answered = false, warned = false;
  std::string what;
};

// Everything here runs under the engine's token.
class Run {
 public:
  enum class State : uint8_t { ended, linking, running, settling, draining };

  // Plans the call. Throws TUTTI_ERR_ARGUMENT for one that cannot be made.
  Run(Communicator& owner, Stream& stream, const plan::Call& call, plan::Segments in, plan::Segments out);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  const plan::Call& call() const { return call_; }
  const plan::Segments& segments(plan::Buffer buffer) const { return segments_[static_cast<int>(buffer)]; }
  size_t bytes(plan::Buffer buffer) const { return bytes_[static_cast<int>(buffer)]; }  // to the end of its last part
  const Signature& signature() const { return signature_; }
  const char* algorithm() const { return algorithm_; }
  Stream& stream() const { return *stream_; }
  uint32_t sequence() const { return sequence_; }
  State state() const { return state_; }
  bool ended() const { return state_ == State::ended; }
  uint64_t moves() const { return moves_; }
  Peer* awaited() const { return awaited_ ? awaited_->peer : nullptr; }
  std::string title() const;  // "allreduce #57"

  // `result`, unless null, is where the output is moved at the end.
  void aim(const void* in, void* out, void* result = nullptr) {
    bases_[0] = static_cast<std::byte*>(const_cast<void*>(in));
    bases_[1] = static_cast<std::byte*>(out);
    result_ = result;
  }
  // Goes as far as it can. `patient` lets it spin briefly for a message, which suits a caller that would wait anyway.
  void start(bool patient);
  // Does a bounded amount of work. True if it did any.
  bool advance();

  // A message from a peer for this call. True if the run keeps the parcel.
  bool accept(Peer& peer, const Header& header, const Parcel& parcel);
  void visit_parcels(const std::function<void(Parcel&)>& visit);

  // After a failure: stop(), wait until no contact can touch the buffers, and end().
  void stop();
  std::span<Contact> contacts() { return contacts_; }
  void withdraw_buffers();
  void end(tutti_status status, const std::string& cause);

  // The communicator's, and the request's.
  Communicator* owner;  // null once that is destroyed
  bool taken = false;
  uint64_t last_used = 0;
  int waiters = 0;
  tutti_status status = TUTTI_OK;
  std::string error;
  tutti_callback callback = nullptr;
  void* callback_context = nullptr;
  Stall stall;

 private:
  friend class Binder;

  // pipeline.cc. kBulk is false where the call is one block and nothing is direct.
  void begin();
  void borrow_scratch();
  void close_bulk();
  bool fire_any(Stage& stage, unsigned tries);
  bool advance_single(unsigned tries);
  bool advance_bulk();
  template <bool kBulk, Shape kShape>
  bool fire(Stage& stage, uint32_t block, unsigned tries = 1);
  template <bool kBulk>
  std::byte* address(const Local& local, uint32_t block) const;
  template <bool kBulk>
  bool find_room(Outlet& outlet, uint32_t block, size_t bytes);
  template <bool kBulk>
  void send(Outlet& outlet, uint32_t block, const std::byte* value, size_t bytes);
  template <bool kBulk>
  void consume(Inlet& inlet, uint32_t block);
  template <bool kBulk>
  bool pull(Inlet& inlet, uint32_t block, unsigned tries);
  bool settle();
  bool conclude();
  void finish();

  // handshake.cc
  bool link_up();
  void open_windows();
  void close_windows();
  void clear(Contact& contact, std::span<const Grant> grants);
  void take_grants(Contact& contact, const Parcel& parcel);
  bool await_word(Contact& contact);
  void announce(Outlet& outlet);
  void note(Contact& contact, Kind kind, uint16_t transfer, std::span<const std::byte> payload = {});
  bool expose(const Transfer& transfer, Window& window);
  void hear(Contact& contact) const {
    contact.heard = true;
    if (static_cast<int32_t>(sequence_ - contact.flow->last) >= 0) contact.flow->spent = 0;
  }
  Region* region(const Local& local) const {
    return local.buffer <= plan::Buffer::output ? pinned_[static_cast<int>(local.buffer)].region.get() : nullptr;
  }

  plan::Call call_;
  Engine& engine_;
  Stream* stream_;
  State state_ = State::ended;
  bool linked_ = false, bulk_ = false;
  bool must_settle_ = false;  // links, notes or offers may be unfinished when the steps are
  bool noted_ = false, unannounced_ = false;
  uint32_t sequence_ = 0;
  std::array<std::byte*, 3> bases_{};  // by plan::Buffer
  void* result_ = nullptr;
  std::vector<Stage> stages_;
  Stage *first_stage_ = nullptr, *end_stage_ = nullptr;  // that have blocks left
  unsigned patience_ = 1;                                // looks at a link that are worth making in a row
  Contact* awaited_ = nullptr;
  uint64_t moves_ = 0;
  Signature signature_;

  std::vector<Stage::Source> sources_;
  std::vector<Inlet> inlets_;
  std::vector<Outlet> outlets_;
  std::vector<Contact> contacts_;  // by rank in the job
  std::vector<const std::byte*> operands_;
  Reducer reducer_;

  uint32_t blocks_ = 1, depth_ = 1, window_ = 1, burst_ = 1;
  uint32_t offers_ = 0;  // that their readers have not finished with
  size_t scratch_bytes_ = 0;
  std::vector<std::byte> scratch_;
  struct Pinned {
    const void* data = nullptr;
    uint64_t table_version = 0;
    std::weak_ptr<Region> known;
    std::shared_ptr<Region> region;  // while running
    unsigned generation = 0;
  };
  std::array<Pinned, 2> pinned_;
  std::vector<Grant> grants_;

  std::array<plan::Segments, 2> segments_;
  std::array<size_t, 2> bytes_{};
  const char* algorithm_ = "";
  Time began_{};  // if traced
};

}  // namespace tutti::core
