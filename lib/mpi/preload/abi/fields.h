// The parameters of calls.def, by name.
#pragma once

#include "lib/mpi/preload/abi/routes.h"

namespace tutti::preload {

// clang-format off
enum class Field {
  in, in_count, in_counts, in_offsets, in_type, in_types,
  out, out_count, out_counts, out_offsets, out_type, out_types,
  data, count, type,  // of both sides
  op, root, comm, request, made,
  to, in_tag, from, out_tag, requests, status,
  info, a, b, c, d, e, f, g
};
// clang-format on

template <Field>
using Argument = Word;

template <Field... kFields>
struct FieldList {
  static constexpr bool has(Field wanted) { return ((kFields == wanted) || ...); }
  // 0 if there is none.
  template <Field kWanted>
  [[gnu::always_inline]] static Word get(Argument<kFields>... words) {
    return ((kFields == kWanted ? words : 0) | ...);
  }
};

}  // namespace tutti::preload
