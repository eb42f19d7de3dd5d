#include "lib/mpi/preload/memory.h"

#include <mutex>
#include <unordered_set>

#include "lib/mpi/preload/collectives.h"

namespace tutti::preload {
namespace {

// Under libtutti-heap.so, MPI's own blocks may come from the heap too, and must still go back through MPI.
struct Blocks {
  std::mutex mutex;
  std::unordered_set<void*> all;
};
Blocks& blocks = *new Blocks;

}  // namespace

// An info object may ask for an alignment or a kind of memory, which is MPI's to give.
int allocate_memory(ptrdiff_t bytes, Word info, void** data) {
  const bool plain = tutti_started && data && bytes > 0 && host.handle(info) == host.null_info;
  if (void* const block = plain ? tutti_heap_alloc(bytes) : nullptr) {
    try {
      const std::lock_guard lock(blocks.mutex);
      blocks.all.insert(*data = block);
      return kSuccess;
    } catch (const std::bad_alloc&) {
      tutti_heap_free(block);
    }
  }
  return host.next(ROUTE_MPI_Alloc_mem)(bytes, info, data);
}

int free_memory(void* data) {
  std::unique_lock lock(blocks.mutex);
  const bool ours = blocks.all.erase(data) > 0;
  lock.unlock();
  if (!ours) return host.Free_mem(data);
  return tutti_heap_free(data) ? kSuccess : host.error_other;
}

}  // namespace tutti::preload
