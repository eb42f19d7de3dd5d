// A plan bound to a call's sizes and to peers. It never changes, and knows no buffer, so any number of calls on any
// communicators with the same members can run it at once.
#pragma once

#include <functional>

#include "collectives/layout.h"
#include "collectives/select.h"
#include "lib/engine/transfer/transfer.h"
#include "lib/reduce/reducer.h"
#include "lib/transport/transport.h"

namespace tutti::core {

// A step's elements in one of this rank's buffers. In scratch, blocks take turns in a few slots.
struct Local {
  plan::Buffer buffer = plan::Buffer::link;
  size_t offset = 0, stride = 0;  // bytes
  explicit operator bool() const { return buffer != plan::Buffer::link; }
};

// What is known of a step at compile time. The first five are of a call whose transfers are all one eager block.
enum class StepForm : uint8_t {
  send,     // from a buffer to one peer, and perhaps to another buffer
  receive,  // from a peer to a buffer
  copy,     // between buffers
  combine,  // a buffer's block and a peer's, by one kernel, to a buffer
  any,
  bulk,  // anything, on any block, in any way
};

struct ScheduleStep {
  struct Source {
    int receive = -1;  // in Transfers::receives; else it is local
    Local local;
    bool remote() const { return receive >= 0; }
  };

  StepForm form = StepForm::any;
  bool reduces = false;
  uint32_t blocks = 1;
  size_t length = 0, last = 0;  // elements in a block, and in the last
  size_t width = 1;             // of an element of the result
  std::vector<Source> sources;
  uint32_t first_send = 0, sends = 0;  // in Transfers::sends
  Local sink;
  Binary kernel = nullptr;  // if one does the whole recipe
  Hints hints = 0;
  Recipe recipe;

  size_t elements(uint32_t block) const { return block + 1 == blocks ? last : length; }
};

// All that a schedule depends on besides the call.
struct Placement {
  const plan::Cluster& cluster;
  std::span<const int> members;  // ranks in the job
  int rank;
  const plan::Preferences& preferences;
  std::function<const LinkTraits&(int member)> traits;
  size_t cache_share;                    // of the last-level cache, for this rank
  size_t eager_limit;                    // towards one peer
  bool crowded;                          // ranks outnumber cores
  std::optional<bool> attaches = false;  // large exchanges; if unset, where that proves faster
};

struct Schedule {
  // Chooses the algorithm. Throws TUTTI_ERR_ARGUMENT for a call that cannot be made. A v form has `in` and `out`.
  Schedule(const plan::Call& call, const plan::Segments& in, const plan::Segments& out, const Placement& placement);

  const plan::Segments& segments(plan::Buffer buffer) const { return all_segments[static_cast<int>(buffer)]; }
  size_t bytes(plan::Buffer buffer) const { return all_bytes[static_cast<int>(buffer)]; }  // to its last part's end

  plan::Call call;
  std::array<size_t, 2> all_bytes{};
  const char* algorithm = "";
  std::vector<ScheduleStep> steps;
  Transfers transfers;
  Reducer reducer;

  uint32_t blocks = 1;       // of the longest step
  uint32_t depth = 1;        // blocks in flight: a power of two
  uint32_t burst = 1;        // blocks that one step handles before the next has its turn
  unsigned spins = 1;        // looks at a link that are worth making in a row
  size_t scratch_bytes = 0;  // for all the blocks in flight
  size_t most_operands = 0;
  std::array<plan::Segments, 2> all_segments;
};

}  // namespace tutti::core
