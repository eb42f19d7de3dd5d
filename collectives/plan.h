// A plan is one rank's share of a call: a short program that moves and reduces numbered parts of its buffers.
//
// The engine cuts the call into blocks and runs the program once for each. Within a block the steps run in order, and
// each step takes its blocks in order; nothing else is ordered, so successive blocks form a pipeline. The n-th step
// that sends to a peer meets that peer's n-th step that receives from this rank.
#pragma once

#include <vector>

#include "collectives/call.h"

namespace tutti::plan {

struct Parts {
  int first = 0, count = 1;
  bool operator==(const Parts&) const = default;
  int end() const { return first + count; }
  bool overlaps(Parts other) const { return first < other.end() && other.first < end(); }
};

enum class Buffer : uint8_t { input, output, scratch, link };

// Where a step reads or writes its parts.
struct Place {
  Buffer buffer;
  bool partial = false;  // holds an unfinished reduction
  int peer = -1;         // at the other end of a link
  bool operator==(const Place&) const = default;
  bool remote() const { return buffer == Buffer::link; }
};

inline constexpr Place input{Buffer::input}, output{Buffer::output};
inline Place from(int peer, bool partial = false) { return {Buffer::link, partial, peer}; }

// Combines its sources, in the canonical tree over their order, and gives the result to every sink.
struct Step {
  Parts parts;
  std::vector<Place> sources, sinks;
  bool reduces = false;     // else it moves its one source unchanged
  int scaled = -1;          // the source that is first multiplied by this rank's factor
  bool read_again = false;  // a later step reads the local sink

  // The caller's buffer that holds this step's result (for a step that only sends, its source) ...
  bool lendable = false;   // ... may be read by peers until the call ends.
  bool offerable = false;  // ... is lendable, and complete from the start of the call.
  bool placeable = false;  // ... may be written by the sender from the start of the call.

  const Place* local_sink() const {
    for (const Place& sink : sinks)
      if (!sink.remote()) return &sink;
    return nullptr;
  }
  // The place that the three flags speak of, if there is one.
  const Place* home() const { return !reduces && !sources[0].remote() ? sources.data() : local_sink(); }
};

// The same on every rank.
struct Cut {
  int parts = 1;   // in a block
  int widest = 1;  // most parts in one message
};

struct Plan {
  Cut cut;
  std::vector<Step> steps;
};

// Some of a communicator's ranks, numbered from 0, as one of them sees them.
class Group {
 public:
  Group(int me, int size) : me_(me), size_(size) {}
  Group(int me, std::vector<int> ranks) : me_(me), size_(static_cast<int>(ranks.size())), ranks_(std::move(ranks)) {}

  int me() const { return me_; }
  int size() const { return size_; }
  int wrap(int member) const { return (member % size_ + size_) % size_; }
  int rank(int member) const { return ranks_.empty() ? wrap(member) : ranks_[wrap(member)]; }
  int ahead(int distance) const { return rank(me_ + distance); }
  int behind(int distance) const { return rank(me_ - distance); }

 private:
  int me_, size_;
  std::vector<int> ranks_;
};

// Algorithms write plain steps. The builder fuses each send into the step that made its data, drops stores that nothing
// reads, and works out which buffers peers may touch. For a scaled sum, every step that reads the input reduces.
class Builder {
 public:
  explicit Builder(const Call& call) : call_(call) {}

  // Where partial results wait.
  Place accumulator() const;
  // Whether a partial result that has all its operands still differs from the finished one.
  bool must_finish() const { return call_.widens() || call_.op == TUTTI_AVG; }

  void send(Parts parts, Place source, int peer);
  void receive(Parts parts, int peer);  // into the output
  void copy(Parts parts, Place source, Place sink);
  // The reduction is finished, and so divided and rounded, where `sink` is not partial.
  void reduce(Parts parts, std::vector<Place> operands, Place sink);

  void signal(int peer) { send({}, input, peer); }
  void await(int peer) { receive({}, peer); }

  std::vector<Step> finish() &&;

 private:
  bool scales(Place source) const { return call_.scaled && source == input; }
  bool same_memory(Place a, Place b) const;
  void drop_dead_stores(int parts);
  void mark_sharing(int parts);

  Call call_;
  std::vector<Step> steps_;
};

inline int ceil_log(int value, int base = 2) {
  int power = 0;
  for (int64_t reach = 1; reach < value; reach *= base) ++power;
  return power;
}

}  // namespace tutti::plan
