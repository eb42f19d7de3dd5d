// The reference for elements of every type, those with two parts and opaque ones among them, and for user-defined ops.
#pragma once

#include "tests/support/reference.h"

namespace support {

// A number's bits; a real and an imaginary part; a value and an index; or the 14 bytes that an opaque element repeats.
struct Element {
  uint64_t first = 0, second = 0;
};

// These stand for the ops that a test makes. The first two are for opaque types.
inline constexpr tutti_op kCommuting = TUTTI_MAXLOC + 1, kOrdered = kCommuting + 1, kScaledSum = kOrdered + 1;
const char* name_of(tutti_op op);
// The op that a rank passes for `op`. One that is not built in is the caller's to destroy.
tutti_op make_op(tutti_op op, int rank);

bool has_meaning(tutti_dtype dtype, tutti_op op);
void store(std::byte* data, size_t index, tutti_dtype dtype, Element element);
// The elements are those of ranks 0 on. Floats are reduced in the canonical order.
Element reduce(std::vector<Element> elements, tutti_dtype dtype, tutti_op op);
// As sample(), for one rank.
Element sample(uint64_t key, int rank, tutti_dtype dtype, tutti_op op);

}  // namespace support
