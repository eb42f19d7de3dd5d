#include "lib/mpi/preload/memory.h"

#include <mutex>
#include <unordered_set>

#include "lib/mpi/preload/collectives.h"

namespace tutti::preload {
namespace {

constexpr ptrdiff_t kLeastShared = 64 << 10;  // less is copied anyway, and MPI's own allocator is quicker

struct Blocks {
  std::mutex mutex;
  std::unordered_set<void*> all;
};
Blocks& blocks = *new Blocks;

}  // namespace

// An info object may ask for an alignment or a kind of memory, which is MPI's to give.
int allocate_memory(ptrdiff_t bytes, Word info, void** data) {
  void* block = nullptr;
  if (tutti_started && data && bytes >= kLeastShared && host.handle(info) == host.null_info &&
      tutti_alloc(bytes, &block) == TUTTI_OK) {
    try {
      const std::lock_guard lock(blocks.mutex);
      blocks.all.insert(*data = block);
      return kSuccess;
    } catch (const std::bad_alloc&) {
      tutti_free(block);
    }
  }
  return host.next(ROUTE_MPI_Alloc_mem)(bytes, info, data);
}

int free_memory(void* data) {
  std::unique_lock lock(blocks.mutex);
  const bool ours = blocks.all.erase(data) > 0;
  lock.unlock();
  if (!ours) return host.Free_mem(data);
  return tutti_free(data) == TUTTI_OK ? kSuccess : host.error_other;
}

}  // namespace tutti::preload
