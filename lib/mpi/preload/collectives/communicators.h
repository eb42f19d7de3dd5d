// Gives each intracommunicator a Tutti communicator, a subset of the one context that the process has.
//
// Making one sends nothing. Its ranks derive the same label from the parent's, and from how many communicators the
// parent has made, so first calls on different communicators may come in any order. The record is an attribute of
// MPI's communicator, and ends with it.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "lib/mpi/preload/collectives/small_parts.h"

namespace tutti::preload {

// Until this is set, calls are only counted.
inline bool tutti_started = false;

struct CommRecord {
  std::atomic<Handle> handle{0};  // while it is in the cache
  tutti_comm* tutti = nullptr;    // from its first collective on
  int rank = 0, size = 0;
  uint64_t handled = 0;  // by all that this record has served
  SlotHistory slots;

  uint64_t label = 0, children = 0;
  std::shared_ptr<const std::vector<int>> members;  // ranks in MPI_COMM_WORLD
  std::atomic<int> users{0};                        // MPI's communicator, and requests
  std::atomic<bool> freed{false};                   // MPI's communicator
  std::vector<double> waited;                       // for each rank, as far as the report has counted

  uint64_t next_label();
};

// Records are never freed, so a stale entry can be read, and has another handle.
inline std::array<std::atomic<CommRecord*>, 256> communicator_cache;
inline auto& cache_slot(Handle comm) { return communicator_cache[comm * 0x9e3779b97f4a7c15 >> 56]; }

inline CommRecord* cached(Handle comm) {
  CommRecord* found = cache_slot(comm).load(std::memory_order_acquire);
  return found && found->handle.load(std::memory_order_acquire) == comm ? found : nullptr;
}

// Ready for calls, or null for a communicator that stays with MPI.
CommRecord* attached(Handle comm);
// Of its ranks, or null likewise.
std::shared_ptr<const std::vector<int>> world_ranks(Handle comm);
std::string communicator_name(Handle comm);

// The same ranks, with a sequence of calls of their own. The caller is its one user.
CommRecord& private_copy(CommRecord& parent);
void release(CommRecord& communicator);

// How a new communicator that is no duplicate gets its label: as a child of its parent, all of whose ranks make the
// call; or from its own members, by a broadcast.
enum class Lineage { child, members };
void note_creation(Lineage lineage, Handle parent, Handle made);

// `context` has the ranks of MPI_COMM_WORLD, and outlives close_communicators, which counts the calls handled.
void open_communicators(tutti_comm* context);
uint64_t close_communicators();

}  // namespace tutti::preload
