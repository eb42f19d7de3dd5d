// What travels on a link: a header, and after it data or one of the records below. The format is private to a release.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti::core {

enum class MessageKind : uint8_t {
  // Of the call numbered `sequence`:
  data,             // one block of a transfer
  fragment,         // part of one, if it is too large for a message
  offer,            // any Grants, in place of a clear-to-send; then a Window from which a whole transfer is read
  attachment,       // the same, of memory that only the kernel can read for it
  refusal,          // of an attachment: a Credit for the blocks before the one that cannot be read
  request_to_send,  // the sender has spent its eager budget, and waits for a clear-to-send
  clear_to_send,    // the receiver has started the call; carries its Grants
  credit,           // a Credit
  no_more,          // to a rank that has asked: the sender has no further data for it
  // Of a point-to-point message, whose tag is `sequence`:
  message,       // the whole of it
  announcement,  // an Announcement: the body follows as a call between the two ranks
  // Of a communicator that the sender destroys:
  final_ack,  // `sequence` is the number of the last alltoallv in which it received a part from this rank
  // Of the link:
  put,      // `sequence` more blocks are in the window that was granted under the window id `transfer`
  carried,  // the next block for that window, which the link could not write there
  refund,   // `shape` bytes of the eager budget numbered `transfer` are free again
};

// A link reads `bytes`, owns `link_word`, and carries the rest.
struct Header {
  uint64_t context_id;  // the communicator
  uint64_t shape;       // with `call`, the signature of the call
  uint32_t sequence;
  uint16_t call;
  uint16_t transfer;
  uint32_t bytes : 23;   // enough for the largest chunk
  uint32_t charged : 1;  // to the sender's eager budget, until the receiver refunds it
  MessageKind kind;
  uint32_t link_word;
};
static_assert(sizeof(Header) == 32);

// Of a message in a row of them: its header, its payload, and padding to 8 bytes.
constexpr size_t packed_size(size_t payload) { return sizeof(Header) + (payload + 7) / 8 * 8; }

// Memory that its owner has opened to one peer. The keys mean something only to the transport.
struct Window {
  uint64_t address, bytes;
  std::array<uint32_t, 4> keys;
};

inline constexpr unsigned kWindowIds = 1024;  // grants open at once on a link

struct Grant {
  Window window;
  uint16_t transfer, window_id;
  uint32_t epoch;  // of the link that the window's keys are for
};

static_assert(sizeof(Window) < sizeof(Grant), "an offer's size tells how many Grants it has");

struct PutCount {
  uint16_t window_id, blocks;
};

struct Credit {
  uint32_t consumed;  // blocks of the transfer
  PutCount put;       // of the reply to them, in place of a message of its own
};

struct Announcement {
  uint64_t bytes;
  uint64_t sequence;  // of the call that moves the body, among the sender's
};

}  // namespace tutti::core
