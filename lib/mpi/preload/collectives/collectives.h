// The two ways in which a collective call is taken: a short one for the usual call, and one for every call.
#pragma once

#include <optional>

#include "lib/mpi/preload/collectives/communicators.h"
#include "lib/mpi/preload/collectives/operation.h"
#include "lib/mpi/preload/requests/progress.h"
#include "lib/mpi/preload/start/device.h"

namespace tutti::preload {

// Where there is no such call, or Tutti has refused it, nothing has been touched and the long way is still open.
inline constexpr tutti_status kTakeLongWay = TUTTI_ERR_ARGUMENT;

constexpr bool has_short_way(CallKind kind) {
  return kind < CallKind::allgatherv || (is_reduction(kind) && kind != CallKind::reduce_scatter);
}

// With `started`, the nonblocking form.
template <auto kBlocking, auto kNonblocking, class Started, class... Arguments>
[[gnu::always_inline]] inline tutti_status issue(Started started, Arguments... arguments) {
  if constexpr (std::is_null_pointer_v<Started>)
    return kBlocking(arguments...);
  else
    return kNonblocking(arguments..., started);
}
#define SHORT_CALL(name, ...) issue<tutti_##name, tutti_i##name>(started, on.tutti __VA_OPT__(, ) __VA_ARGS__)

// The bytes of one part, if its type is predefined and has no gaps; else a number too large to go whole.
[[gnu::always_inline]] inline size_t plain_bytes(const CallSide& side) {
  const Predefined* type = find_predefined(side.type);
  return type && type->gapless && static_cast<size_t>(side.count) <= kWholeCall ? side.count * type->bytes
                                                                                : kWholeCall + 1;
}

template <CallKind kKind, class Started>
[[gnu::always_inline]] inline tutti_status reduce_plainly(const MpiCall& call, const CommRecord& on, Started started) {
  using enum CallKind;
  const Predefined* type = find_predefined(call.in.type);
  if (!type || !type->gapless || call.in.count < 0 || host.is_in_place(call.out.data)) return kTakeLongWay;
  const auto [dtype, op] = type->methods[find_op(call.op)];
  const bool in_place = host.is_in_place(call.in.data);
  if (op < 0 || (kKind == reduce && in_place && on.rank != call.root)) return kTakeLongWay;
  char *const out = call.out.data, *const in = in_place ? out : call.in.data;
  if (may_be_skipped(kKind) && call.in.count == 0) return kTakeLongWay;
  if constexpr (kKind == reduce) return SHORT_CALL(reduce, in, out, call.in.count, dtype, op, call.root);
  // In place, only the start of the buffer may be written.
  if (kKind == reduce_scatter_block && in == out) {
    alignas(64) std::array<char, 4096> result;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const size_t bytes = call.in.count * type->bytes;
    if (!std::is_null_pointer_v<Started> || bytes > result.size() || on_device({0, 1, 0, bytes}, out))
      return kTakeLongWay;
    const tutti_status status = tutti_reduce_scatter(on.tutti, in, result.data(), call.in.count, dtype, op);
    if (status == TUTTI_OK) std::copy_n(result.data(), bytes, out);
    return status;
  }
  if constexpr (kKind == allreduce) return SHORT_CALL(allreduce, in, out, call.in.count, dtype, op);
  if constexpr (kKind == scan) return SHORT_CALL(scan, in, out, call.in.count, dtype, op);
  if constexpr (kKind == exscan) return SHORT_CALL(exscan, in, out, call.in.count, dtype, op);
  return SHORT_CALL(reduce_scatter, in, out, call.in.count, dtype, op);
}

template <CallKind kKind, class Started>
[[gnu::always_inline]] inline tutti_status move_plainly(const MpiCall& call, const CommRecord& on, Started started) {
  using enum CallKind;
  const CallSide &own = kKind == scatter ? call.out : call.in, &whole = kKind == scatter ? call.in : call.out;
  const bool has_whole = kKind == allgather || kKind == alltoall || (kKind != bcast && on.rank == call.root);
  const bool in_place = host.is_in_place(own.data);
  const size_t bytes = plain_bytes(has_whole ? whole : own);
  if (bytes == 0 || !goes_whole(bytes, kKind == bcast ? 1 : on.size)) return kTakeLongWay;
  const auto fits = [&]() __attribute__((always_inline)) {
    return (own.type == whole.type && own.count == whole.count) || plain_bytes(own) == bytes;
  };
  if (has_whole ? host.is_in_place(whole.data) || (!in_place && (own.data == whole.data || !fits())) : in_place)
    return kTakeLongWay;
  char* const part = in_place ? whole.data : own.data;
  if constexpr (kKind == bcast) return SHORT_CALL(broadcast, part, bytes, TUTTI_UINT8, call.root);
  if constexpr (kKind == gather) return SHORT_CALL(gather, part, whole.data, bytes, TUTTI_UINT8, call.root);
  if constexpr (kKind == scatter) return SHORT_CALL(scatter, whole.data, part, bytes, TUTTI_UINT8, call.root);
  if constexpr (kKind == allgather) return SHORT_CALL(allgather, part, whole.data, bytes, TUTTI_UINT8);
  return SHORT_CALL(alltoall, part, whole.data, bytes, TUTTI_UINT8);
}

// It makes the same call to Tutti as the long way, so ranks need not agree on the way.
template <CallKind kKind, class Started>
[[gnu::always_inline]] inline tutti_status take_short_way(const MpiCall& call, const CommRecord& on, Started started) {
  const InsideTutti inside;
  if constexpr (kKind == CallKind::barrier)
    return SHORT_CALL(barrier);
  else if constexpr (is_reduction(kKind))
    return reduce_plainly<kKind>(call, on, started);
  else
    return move_plainly<kKind>(call, on, started);
}

#undef SHORT_CALL

// The same call, with the arguments that it came with, to MPI.
struct Pass {
  int route;
  int (*function)(const Word* arguments);
  const Word* arguments;
};
int take_long_way(const MpiCall& call, Pass pass);

}  // namespace tutti::preload
