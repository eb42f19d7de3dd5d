// What ranks say to each other on the control plane. Ranks here are numbered as in the whole job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

namespace tutti::core::message {

// ---- Liveness and links ----

struct Goodbye {
  auto fields() { return std::tie(); }
};
// Flooded.
struct Death {
  int32_t rank;
  uint8_t certain;  // the process has ended, and is not merely out of reach
  std::string how;
  auto fields() { return std::tie(rank, certain, how); }
};
// Counters that only rise, and of which a rank keeps the highest: see Membership.
struct Gossip {
  uint32_t alarm = 0;
  uint8_t asks = 0;                        // for the receiver's own
  std::vector<uint32_t> alive{}, voice{};  // by host
  auto fields() { return std::tie(alarm, asks, alive, voice); }
};
// The higher rank of a pair dials their link, so that two ends that want one at once get one.
struct DialMe {
  uint8_t over_tcp;
  auto fields() { return std::tie(over_tcp); }
};

// Keeps a frame within its limit.
inline constexpr size_t kLongestText = 4096;

// These three choose a pair's path: see ConnectionManager.
struct Try {
  uint32_t option, round;
  auto fields() { return std::tie(option, round); }
};
struct Verdict {
  int32_t status;
  std::string why;
  auto fields() { return std::tie(status, why); }
};
struct GiveUp {
  int32_t status;
  std::string why;
  auto fields() { return std::tie(status, why); }
};

// These four end a link without loss: see Handover.
struct Halted {
  std::string why;
  auto fields() { return std::tie(why); }
};
struct Tally {
  uint64_t arrived;
  auto fields() { return std::tie(arrived); }
};
struct Missing {
  uint8_t last;
  std::string bytes;
  auto fields() { return std::tie(last, bytes); }
};
struct Recovered {
  auto fields() { return std::tie(); }
};

// ---- Failure ----

// "Our link has failed: are you still there?"
struct Probe {
  auto fields() { return std::tie(); }
};
struct Alive {
  auto fields() { return std::tie(); }
};
// Flooded: the communicator has failed.
struct Revoke {
  uint64_t communicator;
  int32_t status;
  int32_t culprit;  // or -1
  std::string cause;
  uint32_t number = 0;  // of the collective in which ranks differ, or 0
  uint16_t call = 0;    // of its signature
  auto fields() { return std::tie(communicator, status, culprit, cause, number, call); }
};
// Asks for Fenced once the peer has stopped using the asker's memory for a communicator that has been revoked.
struct Fence {
  uint64_t communicator;
  auto fields() { return std::tie(communicator); }
};
struct Fenced {
  uint64_t communicator;
  auto fields() { return std::tie(communicator); }
};

// ---- The stall inquiry ----

// "I am waiting for you in this call."
struct StallQuery {
  uint64_t communicator, question, shape;
  uint32_t number;  // a collective's sequence, or a message's tag
  uint16_t call;
  uint8_t role;
  auto fields() { return std::tie(communicator, question, shape, number, call, role); }
};
struct StallReply {
  uint64_t question;
  int32_t culprit;
  std::string what;                // the culprit is doing
  uint8_t circular = 0;            // it is held up in another call, by a rank that waits for it
  uint32_t still_ms = UINT32_MAX;  // since a long call last moved, there or at a rank that it waits for
  auto fields() { return std::tie(question, culprit, what, circular, still_ms); }
};

// ---- Shrinking: see Agreement ----

// "Vote in this ballot, and in no lower one."
struct Poll {
  enum Ultimatum : uint8_t { none, if_late, overdue };  // when an absent member must resign
  uint64_t communicator, ballot;
  uint8_t ultimatum = none;
  auto fields() { return std::tie(communicator, ballot, ultimatum); }
};
// "I am here", with the last proposal that this rank has accepted.
struct Vote {
  uint64_t communicator, ballot, accepted_in;
  std::vector<int32_t> accepted;
  auto fields() { return std::tie(communicator, ballot, accepted_in, accepted); }
};
struct Propose {
  uint64_t communicator, ballot;
  std::vector<int32_t> survivors;
  auto fields() { return std::tie(communicator, ballot, survivors); }
};
struct Accept {
  uint64_t communicator, ballot;
  auto fields() { return std::tie(communicator, ballot); }
};
struct Decision {
  uint64_t communicator;
  std::vector<int32_t> survivors;
  std::string trouble{};  // why this rank has reached none; never sent
  auto fields() { return std::tie(communicator, survivors); }
};

// ---- Looking in ----

// It bypasses the engine: see Mesh::divert_notes.
struct Note {
  enum Topic : uint8_t { status, host_library };
  uint8_t topic;
  std::string bytes;
  auto fields() { return std::tie(topic, bytes); }
};

using Any =
    std::variant<Goodbye, Death, Gossip, DialMe, Revoke, Fence, Fenced, StallQuery, StallReply, Poll, Vote, Propose,
                 Accept, Decision, Probe, Alive, Try, Verdict, GiveUp, Halted, Tally, Missing, Recovered, Note>;

std::string encode(Any message);
// Nothing, unless the frame is exactly one message and every rank in it is below `size`.
std::optional<Any> decode(std::string_view frame, int size);

}  // namespace tutti::core::message
