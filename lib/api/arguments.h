// Checks a call's arguments, and points an execution at its buffers. Nothing is touched if this throws.
#pragma once

#include "lib/api/guard.h"
#include "lib/engine/runtime/message.h"

namespace tutti::core {

// The counts of one buffer of a v form: an array with optional offsets, or this rank's own count.
struct Counts {
  const size_t *all = nullptr, *offsets = nullptr;
  size_t own = 0;
};

struct Arguments {
  plan::Collective kind;
  const void* in = nullptr;
  void* out = nullptr;
  size_t count = 0;
  tutti_dtype dtype = TUTTI_UINT8;
  tutti_op op = TUTTI_SUM;
  int root = 0;
  bool varied = false;
  Counts in_counts{}, out_counts{};
};

// The arguments of a send or a receive.
struct P2pArguments {
  bool sends, strict;
  const void* data;
  size_t count;
  tutti_dtype dtype;
  int peer, tag;
  tutti_envelope* envelope = nullptr;
};
MessageArguments prepare(const Communicator& communicator, const P2pArguments& given);

Lease prepare_afresh(Communicator& communicator, Arguments arguments);

// Where this rank's part lies in the larger buffer, finds whether the call is in place, and spells that one way.
struct Buffers {
  const std::byte* in;
  std::byte* out;
  std::byte* result = nullptr;

  [[gnu::always_inline]] bool settle_in_place(plan::Collective kind, size_t own_offset) {
    if (!in || !out) return false;
    if (!holds_all_parts(kind, plan::Buffer::input)) {
      if (in == out) in += own_offset;
      return in == out + own_offset;
    }
    if (holds_all_parts(kind, plan::Buffer::output)) return in == out;
    if (in == out) {
      if (kind == plan::Collective::reduce_scatter && own_offset) result = out;
      out += own_offset;
    }
    return out == in + own_offset;
  }
};

[[gnu::always_inline]] inline Buffers buffers_of(const Arguments& arguments, int rank) {
  using enum plan::Collective;
  const bool root = rank == arguments.root;
  const bool no_output = root ? arguments.kind == exscan : arguments.kind == reduce || arguments.kind == gather;
  return {arguments.kind == scatter && !root ? nullptr : static_cast<const std::byte*>(arguments.in),
          no_output ? nullptr : static_cast<std::byte*>(arguments.out)};
}

[[gnu::always_inline]] inline size_t own_offset(plan::Collective kind, const plan::Call& call, int rank) {
  return plan::Call{.kind = kind}.segmented() ? rank * call.count * call.width() : 0;
}

[[gnu::always_inline]] inline bool doubtful(const Schedule& schedule, const Buffers& buffers) {
  const auto in = reinterpret_cast<uintptr_t>(buffers.in), out = reinterpret_cast<uintptr_t>(buffers.out);
  const auto [in_bytes, out_bytes] = schedule.all_bytes;
  const bool overlap = !schedule.call.in_place && in < out + out_bytes && out < in + in_bytes;
  return (!in && in_bytes) || (!out && out_bytes) || overlap;
}

[[gnu::always_inline]] inline void aim(Execution& execution, const Buffers& buffers) noexcept {
  execution.aim(buffers.in, buffers.out,
                buffers.result && execution.schedule().all_bytes[1] ? buffers.result : nullptr);
}

// A call like the last of its kind has had all but its buffers checked. This gives an idle execution for one, which is
// not leased, and so serves only while the lock is kept. It gives null for any other call, and for doubtful buffers.
[[gnu::always_inline]] inline ScheduleCache::Slot* prepare_repeat(const Communicator& communicator,
                                                                  const Arguments& arguments) noexcept {
  const ScheduleCache::Entry* entry = arguments.varied ? nullptr : communicator.recent(arguments.kind);
  if (!entry || !entry->idle) [[unlikely]]
    return nullptr;
  const plan::Call& last = entry->schedule.call;
  const int rank = communicator.rank();
  Buffers buffers = buffers_of(arguments, rank);
  if (last.count != arguments.count || last.dtype != arguments.dtype || last.op != arguments.op ||
      last.root != arguments.root || arguments.op >= TUTTI_FIRST_USER_OP ||
      last.in_place != buffers.settle_in_place(arguments.kind, own_offset(arguments.kind, last, rank)) ||
      doubtful(entry->schedule, buffers)) [[unlikely]]
    return nullptr;
  aim(*entry->idle, buffers);
  return entry->idle;
}

[[gnu::always_inline]] inline Lease prepare(Communicator& communicator, const Arguments& arguments) {
  const ScheduleCache::Slot* const repeat = prepare_repeat(communicator, arguments);
  return repeat ? Lease(ScheduleCache::take(repeat->entry)) : prepare_afresh(communicator, arguments);
}

}  // namespace tutti::core
