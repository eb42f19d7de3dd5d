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
  int first = -1;        // of the parts here, if they are numbered otherwise than the step's
  bool operator==(const Place&) const = default;
  bool remote() const { return buffer == Buffer::link; }
};

inline constexpr Place input{Buffer::input}, output{Buffer::output};
inline Place from(int peer, bool partial = false) { return {Buffer::link, partial, peer}; }
inline Place at(Place place, int first) { return place.first = first, place; }

// Combines its sources, in the canonical tree over their order, and gives the result to every sink.
struct Step {
  Parts parts;
  std::vector<Place> sources, sinks;
  bool reduces = false;     // else it moves its one source unchanged
  int scaled = -1;          // the source that is first multiplied by this rank's factor
  int slice = -1;           // unless negative, it handles only this chunk of each block of its parts
  bool narrow = false;      // its blocks are one chunk each, and so more than those of other steps
  bool read_again = false;  // a later step reads the local sink

  // The caller's buffer that holds this step's result (for a step that only sends, its source) ...
  bool lendable = false;   // ... may be read by peers until the call ends.
  bool offerable = false;  // ... is lendable, and complete from the start of the call.
  bool placeable = false;  // ... may be written by the sender from the start of the call.

  Parts parts_in(Place place) const { return {place.first < 0 ? parts.first : place.first, parts.count}; }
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
  int parts = 1;    // in a block
  int widest = 1;   // most parts in one message
  int slices = 1;   // chunks in the widest message: one on the network, and as many in shared memory
  int stripes = 1;  // equal stretches of one vector, each with its own run of parts in every block
  int lanes = 1;    // ranks of each host that use the network
  int lead = 1;     // rounds by which a rank's sends may run ahead of its receives
};

struct Plan {
  Cut cut;
  std::vector<Step> steps;
  // Where a plan packs parts into messages, part i of scratch is the elements from slots[i] to slots[i + 1], and
  // steps on it have one block. Otherwise this is empty, and the parts of scratch are like those of any buffer.
  std::vector<size_t> slots;
};

// Lets an algorithm that shares out equal runs of parts share out any lists of them. It works on cells, and cell c
// stands for parts[bounds[c]] up to parts[bounds[c + 1]].
struct Cells {
  std::vector<int> bounds{0}, parts;
  bool packed = false;  // they lie in scratch in this order, so that a run of cells is one message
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
  Builder(const Call& call, Cut cut) : call_(call), plan_{cut} {}

  const Call& call() const { return call_; }
  const Cut& cut() const { return plan_.cut; }
  // Where partial results wait.
  Place accumulator() const;
  // Whether a partial result that has all its operands still differs from the finished one.
  bool must_finish() const { return call_.widens() || call_.op == TUTTI_AVG; }

  void send(Parts parts, Place source, int peer);
  void receive(Parts parts, int peer, Place sink = output);
  void copy(Parts parts, Place source, Place sink);
  // The reduction is finished, and so divided and rounded, where `sink` is not partial.
  void reduce(Parts parts, std::vector<Place> operands, Place sink);

  void signal(int peer) { send({}, input, peer); }
  void await(int peer) { receive({}, peer); }

  // Writes the steps once for each slice. Those that depend on each other must be on the same parts.
  template <class Steps>
  void in_slices(Steps steps) {
    if (cut().slices == 1) return steps();
    for (slice_ = 0; slice_ < cut().slices; ++slice_) steps();
    slice_ = -1;
  }
  // In place of slices, for parts that only these steps touch.
  template <class Steps>
  void in_chunks(Steps steps) {
    narrow_ = true;
    steps();
    narrow_ = false;
  }
  // Takes the numbers in the steps for those of cells.
  template <class Steps>
  void in_cells(const Cells& cells, Steps steps) {
    cells_ = &cells;
    steps();
    cells_ = nullptr;
  }
  // Gives the number of a new part of scratch: see Plan::slots.
  int add_slot(size_t elements);

  Plan finish() &&;

 private:
  template <class Write>
  void expand(Parts parts, Write write);
  void add(Step step);
  void add_reduction(Parts parts, std::vector<Place> operands, Place sink);
  bool fuse(Parts parts, Place source, Place sink, size_t reach);
  bool scales(Place source) const { return call_.scaled && source.buffer == Buffer::input; }
  bool same_memory(Place a, Place b) const;
  void drop_dead_stores(int parts);
  void mark_sharing(int parts);

  Call call_;
  Plan plan_;
  int slice_ = -1;
  bool narrow_ = false;
  const Cells* cells_ = nullptr;
};

inline int ceil_log(int value, int base = 2) {
  int power = 0;
  for (int64_t reach = 1; reach < value; reach *= base) ++power;
  return power;
}

}  // namespace tutti::plan
