// The ways in which the backend comes by a communicator. None needs the GIL.
#pragma once

#include <tutti/tutti.h>

#include <chrono>
#include <memory>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace tutti::pytorch {

// Whoever is starting a call holds it, so that it is never destroyed beneath one.
using Comm = std::shared_ptr<tutti_comm>;
// As PyTorch means it: none unless it is positive.
using Timeout = std::chrono::milliseconds;
using Until = std::chrono::steady_clock::time_point;

inline constexpr Timeout kCtrlCPeriod{100};

inline Until until(Timeout limit) {
  const bool none = limit <= Timeout::zero() || limit > std::chrono::years(100);
  return none ? Until::max() : Until::clock::now() + limit;
}

// A context of its own, with the store carrying the ranks' introductions.
Comm meet(c10d::Store& store, int rank, int size, Timeout timeout);

// Local, and in the context of `comm`. The ranks make those with the same list and no label in the same order.
Comm subset(const Comm& comm, const std::vector<int>& ranks, uint64_t label = 0);
Comm duplicate(const Comm& comm, uint64_t label = 0);

// As tutti_shrink, tutti_grow and tutti_join.
Comm survivors_of(const Comm& comm);
Comm grow(const Comm& comm, const std::string& rendezvous, int most, Timeout wait);
Comm join(const std::string& rendezvous, Timeout timeout);
// The same ranks in a context of their own, so that errors use their numbers, in groups made from it too.
inline Comm renew(const Comm& comm) { return grow(comm, "", 0, {}); }

void set_deadline(const Comm& comm, Timeout timeout);

}  // namespace tutti::pytorch
