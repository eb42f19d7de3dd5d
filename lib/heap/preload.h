/* What the files of libtutti-heap.so share. */
#ifndef TUTTI_HEAP_PRELOAD_H
#define TUTTI_HEAP_PRELOAD_H

#include <stdbool.h>

#include "lib/heap/heap_hooks.h"

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)

extern struct HeapHooks hooks __attribute__((visibility("hidden")));

static inline bool is_ours(const void* data) { return __builtin_expect(in_page_map(LOAD(hooks.page_map), data), 0); }

/* clang-format off */
#define HIDDEN_FUNCTIONS(F)                                                                                        \
  F(malloc) F(calloc) F(realloc) F(free) F(posix_memalign) F(aligned_alloc) F(memalign) F(pvalloc)                 \
  F(malloc_usable_size) F(madvise) F(mmap) F(munmap) F(mremap) F(syscall) F(pthread_attr_setstack) F(_Fork)        \
  F(__register_atfork)
/* clang-format on */

/* The definitions that this library's hide. */
#define DECLARE(function) void* next_##function;
extern struct HiddenFunctions { HIDDEN_FUNCTIONS(DECLARE) } hidden __attribute__((visibility("hidden")));
#undef DECLARE

/* All at once, because a later dlsym could free the text of an error while dlerror is using it. */
__attribute__((cold, visibility("hidden"))) void find_hidden_functions(void);

/* Null if it is needed by dlsym itself, which can do without. */
#define NEXT(function)                                          \
  __extension__({                                               \
    if (!LOAD(hidden.next_##function)) find_hidden_functions(); \
    (__typeof__(function)*)LOAD(hidden.next_##function);        \
  })

#endif
