// Hands each arrival to the call that it is for, after checking that both ends made the same call, and keeps those
// that have come early.
#pragma once

#include <array>
#include <unordered_map>
#include <vector>

#include "lib/engine/peers.h"
#include "lib/engine/signature.h"

namespace tutti::core {

class Communicator;
class Run;

// A payload that is still in its link, or has been copied out so that the link can go on.
struct Parcel {
  const std::byte* data = nullptr;
  Link* lender = nullptr;  // else `data` is owned
  uint32_t token = 0;
  uint32_t bytes = 0;

  void release() const {
    if (lender) [[likely]]
      lender->release(token);
    else
      delete[] data;
  }
};

// A sender's eager budget towards one peer: what it has sent for calls that the peer may not have started.
struct Flow {
  static constexpr uint32_t kBudget = 512 << 10;
  static constexpr uint32_t kPerMessage = 256;  // what keeping even an empty one costs the receiver
  uint32_t spent = 0;
  uint32_t last = 0;  // the latest of those calls
};

// Calls that ranks number alike: a communicator's collectives, or the messages of one sender, receiver and tag.
struct Stream {
  uint64_t id = 0;
  Communicator* communicator = nullptr;  // null while only a peer knows of the stream
  uint32_t next = first_sequence;
  int tag = -1;
  std::vector<Run*> running;
  std::unordered_map<int, Flow> flows;

  struct Stray {
    Header header;
    Peer* peer;
    Parcel parcel;
  };
  std::vector<Stray> strays;  // from `first_stray` on, in the order of their calls
  size_t first_stray = 0;
  bool has_strays() const { return first_stray != strays.size(); }

  std::array<Signature, 16> history{};  // of the latest calls
  bool started(uint32_t sequence) const { return static_cast<int32_t>(next - sequence) > 0; }
  const Signature* recall(uint32_t sequence) const {
    return started(sequence) && next - sequence <= history.size() ? &history[sequence % history.size()] : nullptr;
  }
  Run* find(uint32_t sequence) const;

  // Just below the wrap, so that every job crosses it in its first moments and not after hours.
  static constexpr uint32_t first_sequence = UINT32_MAX - 15;
  static uint32_t call_number(uint32_t sequence) { return sequence - first_sequence + 1; }
};

class Inbox {
 public:
  explicit Inbox(Engine& engine) : engine_(engine) {}
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox();

  Stream& stream(uint64_t id);
  Stream* find(uint64_t id);
  void discard_strays(Stream& stream);
  void forget(Stream& stream);

  void dispatch(Peer& peer, const Arrival& arrival);
  // Dispatches all that has arrived. True if anything had.
  bool drain(Peer& peer);
  // Gives a call that is starting what came ahead of it.
  void claim(Run& run);
  // Copies out every payload that the peer's link has lent.
  void spill(Peer& peer);

 private:
  void deliver(Stream& stream, Peer& peer, const Header& header, Parcel parcel);

  Engine& engine_;
  std::unordered_map<uint64_t, Stream> streams_;
  std::array<uint64_t, 512> forgotten_{};  // the latest streams to end
  size_t forgettings_ = 0;
};

}  // namespace tutti::core
