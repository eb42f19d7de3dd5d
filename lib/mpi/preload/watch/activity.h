// Tells Tutti which of MPI's calls this rank is blocked in, and for whom, so that a wait can be followed through it.
// Tutti asks on a thread of its own, which may not call MPI. So a communicator is looked up when a message first uses
// it.
#pragma once

#include <tutti/tutti.h>

#include "lib/mpi/preload/watch/thread_calls.h"

namespace tutti::preload {

// What a call means for the rank that makes it.
enum class CallRole : uint8_t {
  none,
  blocks,        // for its message, or its two
  waits,         // for requests
  polls,         // and so may be part of a wait, or not
  posts,         // a message, and gives its request
  local,         // on messages, with no wait
  requests,      // something else
  synchronizes,  // with ranks that its arguments do not name
};

inline std::array<Published<Handle>, 256> introduced_communicators;
inline auto& introduced_slot(Handle comm) { return introduced_communicators[comm * 0x9e3779b97f4a7c15 >> 56]; }
inline bool is_introduced(Handle comm) { return introduced_slot(comm).get() == comm; }
void introduce(Handle comm) noexcept;
// When its handle is freed, or given to a new one.
void forget_communicator(Handle comm);

void describe_activity(tutti_activity* activity, void* context) noexcept;

}  // namespace tutti::preload
