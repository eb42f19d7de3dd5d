/* How libtutti-heap.so reaches the heap, which is in libtutti. The preload defines one such record, and the first
 * libtutti that a process loads fills it in. The number in its name changes whenever its layout or meaning does. */
#ifndef TUTTI_HEAP_HOOKS_H
#define TUTTI_HEAP_HOOKS_H

#include <stddef.h>
#include <stdint.h>

#define TUTTI_HEAP_HOOKS "tutti_heap_hooks_2"

/* Segments start and end on multiples of 2^25, below 2^48. A page map has a byte for each such granule. */
enum { kHeapGranuleBits = 25, kHeapGranules = 1 << (48 - kHeapGranuleBits) };

static inline size_t heap_granule(const void* address) {
  return ((uintptr_t)address >> kHeapGranuleBits) % kHeapGranules;
}

static inline int in_page_map(const unsigned char* page_map, const void* address) {
  return page_map && __atomic_load_n(&page_map[heap_granule(address)], __ATOMIC_RELAXED);
}

/* See class Heap. None of them throws or changes errno. */
struct HeapCalls {
  void* (*allocate)(size_t bytes, size_t alignment, int zeroed);
  int (*release)(void* data);
  void* (*resize)(void* data, size_t bytes);
  void (*move_out)(void* data, void* to, size_t bytes);
  size_t (*usable_size)(void* data);
  int (*discard)(void* pages, size_t bytes);
  void (*make_private)(void* data, size_t bytes);
  void (*make_anonymous)(void* pages, size_t bytes);
  void (*mark_replaced)(void* pages, size_t bytes);
  void (*before_fork)(void); /* NOLINT(modernize-redundant-void-arg): also C */
  void (*after_fork)(int in_child);
};

struct HeapHooks {
  size_t serves_from; /* bytes; SIZE_MAX until this process joins a job */
  const unsigned char* page_map;
  const struct HeapCalls* calls;
};

#endif
