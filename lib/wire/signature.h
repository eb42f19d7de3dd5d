// What two ranks' calls must have in common, small enough to ride in every header.
#pragma once

#include <span>
#include <string>

#include "collectives/call.h"

namespace tutti::core {

inline constexpr size_t kMostElements = (size_t{1} << 40) - 1;

struct Signature {
  uint64_t shape = 0;  // count in the low 40 bits, and root above
  uint16_t call = 0;   // kind, type, op, and whether it is a v form

  static Signature of(const plan::Call& call, size_t count);
  // For a v form that has no root: tells it from one with other counts.
  void add_counts(std::span<const size_t> counts);
  bool operator==(const Signature&) const = default;
  // Each transfer of a v form has its own count, which is no part of the call's signature.
  Signature without_own_count() const;
  size_t count() const;
  // Whether the two only move data, and differ at most in that no part is longer than its slot.
  bool fits(int rank, const Signature& other, int other_rank) const;

  bool of_message() const { return call % 16 == static_cast<int>(plan::Collective::message); }
  // Whether its empty parts are not sent at all.
  bool sparse() const;

  const char* name() const;       // "allreduce"
  const char* form_name() const;  // "allgatherv"
  std::string describe() const;   // "allreduce(1000 x float32, sum)"
};

}  // namespace tutti::core
