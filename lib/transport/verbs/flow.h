// The flow control of one link, as arithmetic alone: where messages lie in the receiver's ring, and when there is room.
//
// Every message and every direct write is announced by a notice, the 32-bit immediate of an RDMA write. Notices are
// numbered across all rails, and at most kImmediates are unretired, which keeps a receive posted for each. The receiver
// retires them in order and returns the count. That one number is all the credit there is: the sender remembers how
// much of the ring each notice took.
//
// A link starts with small rings. A sender that finds no room pins larger ones and offers them, and its peer does the
// same. Each then moves when it next lacks room, with a notice that has its place among the messages.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "lib/transport/transport.h"

namespace tutti::core {

inline constexpr uint32_t kImmediates = 128;
// Credit goes back by itself only for a quarter of the notices, half of the first ring or a quarter of the larger. So
// no more than this many unnumbered notices can be on their way: 4, 3 and 6 for those (a ring has its skipped end too),
// the test write, an offer and a goodbye.
inline constexpr uint32_t kUnnumberedNotices = 16;
// Counters start here, so that every link crosses their wrap at once and not after hours.
inline constexpr uint32_t kCounterStart = 0U - 40;

// Counts travel as their low 8 bits, which is enough within a window of kImmediates.
class Immediate {
 public:
  enum class Type : uint32_t {
    none,
    message,  // in the ring
    bare,     // the same without its header, which `detail` names among the RecentHeaders
    put,      // in the window whose id is `detail`
    moved,    // later messages are in the larger ring
    credit,   // unnumbered
    goodbye,  // unnumbered; `number` is how many notices its sender had received
    offer,    // unnumbered; of larger rings
  };

  Immediate() = default;
  explicit Immediate(uint32_t raw) : raw_(raw) {}
  Immediate(Type type, uint32_t number, uint32_t retired, uint32_t detail = 0)
      : raw_(static_cast<uint32_t>(type) << 29 | detail << 16 | (number & 0xff) << 8 | (retired & 0xff)) {}

  uint32_t raw() const { return raw_; }
  Type type() const { return static_cast<Type>(raw_ >> 29); }
  bool numbered() const { return type() < Type::credit; }
  uint16_t detail() const { return raw_ >> 16 & 0x1fff; }
  uint8_t number() const { return raw_ >> 8; }
  uint8_t retired() const { return raw_; }

 private:
  uint32_t raw_ = 0;
};
static_assert(kWindowIds <= 0x2000 && kImmediates < 0x100);

// The last header of each kind of call, which both ends of a link remember. Most calls are like the last of their kind
// but for their number. Without its header, a payload of up to 28 bytes fits in one 64-byte block of an mlx5 queue.
class RecentHeaders {
 public:
  void remember(const Header& header) { headers_[header.call % kKinds] = header; }

  bool implies(const Header& header) const {
    const Header& last = headers_[header.call % kKinds];
    return last.context_id == header.context_id && last.shape == header.shape &&
           (last.sequence ^ header.sequence) < kSequences &&
           std::memcmp(&last.call, &header.call, offsetof(Header, link_word) - offsetof(Header, call)) == 0;
  }
  static uint32_t detail(const Header& header) { return header.call % kKinds | header.sequence % kSequences * kKinds; }
  const Header& expand(uint32_t detail) {
    Header& header = headers_[detail % kKinds];
    header.sequence = header.sequence / kSequences * kSequences | detail / kKinds;
    return header;
  }

 private:
  static constexpr uint32_t kKinds = 16, kSequences = 0x2000 / kKinds;
  std::array<Header, kKinds> headers_{};
};

// What a payload takes of the ring, with its header.
constexpr uint32_t record_bytes(size_t payload) { return (sizeof(Header) + payload + 63) & ~size_t{63}; }

// The next place in a ring. It returns to the start once the longest record would not fit, so the receiver finds each
// message without being told where.
class RingCursor {
 public:
  RingCursor() = default;
  // The ring holds at least two of the longest record.
  RingCursor(uint32_t ring, uint32_t longest) : ring_(ring), longest_(longest), last_start_(ring - longest) {}

  // Its skipped end is too short to make credit due, so small messages in both directions need no other.
  static RingCursor first(uint32_t ring) { return {ring, ring * 3 / 8 & ~63U}; }

  uint32_t ring() const { return ring_; }
  uint32_t longest() const { return longest_; }
  uint32_t offset() const { return offset_; }
  // All the bytes ever passed, skipped ones included.
  uint32_t position() const { return lap_ + offset_; }

  // The position goes on counting.
  void move_to(RingCursor larger) {
    larger.lap_ = position();
    *this = larger;
  }

  void advance(uint32_t record) {
    offset_ += record;
    if (offset_ <= last_start_) return;
    lap_ += ring_;
    offset_ = 0;
  }

 private:
  uint32_t ring_ = 0, longest_ = 0, last_start_ = 0, offset_ = 0, lap_ = kCounterStart;
};

class Outflow {
 public:
  Outflow() = default;
  explicit Outflow(RingCursor cursor) : cursor_(cursor) {}

  uint32_t offset() const { return cursor_.offset(); }
  bool has_immediate() const { return sent_ - retired_ < kImmediates; }
  bool has_space(uint32_t record) const {
    return record <= cursor_.longest() && cursor_.position() + record - freed_ <= cursor_.ring();
  }
  void move_to(RingCursor larger) { cursor_.move_to(larger); }
  // Returns the notice's number. A direct write takes a record of 0.
  uint32_t take(uint32_t record) {
    cursor_.advance(record);
    ends_[sent_ % kImmediates] = cursor_.position();
    return sent_++;
  }
  uint32_t last() const { return sent_ - 1; }
  uint32_t unretired() const { return sent_ - retired_; }
  void credit(uint8_t retired) {
    const uint8_t more = retired - retired_;
    if (more == 0) return;
    retired_ += more;
    freed_ = ends_[(retired_ - 1) % kImmediates];
  }
  // Whether the notice `number` is among the first `count`.
  bool among(uint32_t number, uint8_t count) const { return sent_ - number > static_cast<uint8_t>(sent_ - count); }

 private:
  RingCursor cursor_;
  uint32_t sent_ = kCounterStart, retired_ = kCounterStart, freed_ = kCounterStart;
  std::array<uint32_t, kImmediates> ends_{};
};

class Inflow {
 public:
  Inflow() = default;
  explicit Inflow(RingCursor first) : cursor_(first), credit_step_(first.ring() / 2) {}

  // In any order, as rails deliver.
  void arrive(Immediate immediate) { slots_[immediate.number() % kImmediates].arrived = immediate; }
  // The one whose turn it is, or Type::none.
  Immediate next() const { return arrived(received_); }
  Immediate arrived(uint32_t number) const { return slots_[number % kImmediates].arrived; }
  uint32_t offset() const { return cursor_.offset(); }
  uint32_t longest() const { return cursor_.longest(); }
  uint32_t received() const { return received_; }
  void move_to(RingCursor larger) {
    cursor_.move_to(larger);
    credit_step_ = larger.ring() / 4;
  }

  // Hands out next(), and returns its token.
  uint32_t lend(uint32_t record) {
    cursor_.advance(record);
    const uint32_t token = received_++ % kImmediates;
    slots_[token] = {Immediate(), cursor_.position(), true};
    return token;
  }
  void release(uint32_t token) {
    slots_[token].lent = false;
    if (token != retired_ % kImmediates) return;
    do freed_ = slots_[retired_ % kImmediates].end;
    while (++retired_ != received_ && !slots_[retired_ % kImmediates].lent);
  }

  // Less than this is never missed: the rest of the ring still holds the longest record.
  bool credit_due() const { return retired_ - told_ >= kImmediates / 4 || freed_ - told_freed_ >= credit_step_; }
  // The count to send, which the peer is then taken to know.
  uint32_t tell() {
    told_freed_ = freed_;
    return told_ = retired_;
  }
  bool congested() const {
    return retired_ != received_ &&
           (received_ - told_ >= kImmediates || cursor_.position() + cursor_.longest() - told_freed_ > cursor_.ring());
  }

 private:
  struct alignas(16) Slot {
    Immediate arrived;
    uint32_t end = 0;
    bool lent = false;
  };

  RingCursor cursor_;
  uint32_t credit_step_ = 0;
  uint32_t received_ = kCounterStart, retired_ = kCounterStart, told_ = kCounterStart;
  uint32_t freed_ = kCounterStart, told_freed_ = kCounterStart;
  std::array<Slot, kImmediates> slots_{};
};

}  // namespace tutti::core
