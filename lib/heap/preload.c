/* libtutti-heap.so: sends large requests of malloc and its kin to the heap in libtutti, and all others to the allocator
 * that the program would have had. It needs only libc, and passes everything on until the process joins a job. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier, cert-dcl*) */
#include "lib/heap/preload.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct HeapHooks hooks = {SIZE_MAX, NULL, NULL};
extern struct HeapHooks tutti_heap_hooks_2 __attribute__((alias("hooks")));

static bool is_large(size_t bytes) { return __builtin_expect(bytes >= LOAD(hooks.serves_from), 0) && bytes < SIZE_MAX; }

struct HiddenFunctions hidden;

void find_hidden_functions(void) {
  static __thread volatile bool looking __attribute__((tls_model("initial-exec")));
  if (looking) return;
  looking = true;
#define FIND(function) __atomic_store_n(&hidden.next_##function, dlsym(RTLD_NEXT, #function), __ATOMIC_RELEASE);
  HIDDEN_FUNCTIONS(FIND)
  dlerror(); /* an older glibc has no _Fork */
  looking = false;
}

/* ---- Allocation ---- */

void* malloc(size_t bytes) {
  void* const data = is_large(bytes) ? hooks.calls->allocate(bytes, 1, false) : NULL;
  if (data) return data;
  __typeof__(malloc)* const next = NEXT(malloc);
  return next ? next(bytes) : NULL;
}

void* calloc(size_t count, size_t size) {
  size_t bytes = 0;
  const bool large = !__builtin_mul_overflow(count, size, &bytes) && is_large(bytes);
  void* const data = large ? hooks.calls->allocate(bytes, 1, true) : NULL;
  if (data) return data;
  __typeof__(calloc)* const next = NEXT(calloc);
  return next ? next(count, size) : NULL;
}

/* Odd alignments are for the next allocator to judge. */
static void* large_and_aligned(size_t alignment, size_t bytes) {
  const bool sound = alignment >= sizeof(void*) && (alignment & (alignment - 1)) == 0;
  return sound && is_large(bytes) ? hooks.calls->allocate(bytes, alignment, false) : NULL;
}

int posix_memalign(void** result, size_t alignment, size_t bytes) {
  void* const data = large_and_aligned(alignment, bytes);
  if (!data) return NEXT(posix_memalign)(result, alignment, bytes);
  *result = data;
  return 0;
}

void* aligned_alloc(size_t alignment, size_t bytes) {
  void* const data = large_and_aligned(alignment, bytes);
  return data ? data : NEXT(aligned_alloc)(alignment, bytes);
}

void* memalign(size_t alignment, size_t bytes) {
  void* const data = large_and_aligned(alignment, bytes);
  return data ? data : NEXT(memalign)(alignment, bytes);
}

void* valloc(size_t bytes) { return memalign((size_t)getpagesize(), bytes); }

void* pvalloc(size_t bytes) {
  void* const data = large_and_aligned((size_t)getpagesize(), bytes); /* which ends with its last page */
  return data ? data : NEXT(pvalloc)(bytes);
}

__attribute__((cold, noreturn)) static void no_such_block(const char* function, const void* data) {
  dprintf(STDERR_FILENO, "tutti: %s(%p): the pointer is not from malloc, or has been freed\n", function, data);
  abort();
}

void free(void* data) {
  if (is_ours(data)) {
    if (!hooks.calls->release(data)) no_such_block("free", data);
    return;
  }
  __typeof__(free)* const next = NEXT(free);
  if (next) next(data);
}

size_t malloc_usable_size(void* data) {
  return is_ours(data) ? hooks.calls->usable_size(data) : NEXT(malloc_usable_size)(data);
}

static size_t least(size_t one, size_t other) { return one < other ? one : other; }

static void* move_in(void* data, size_t bytes) {
  void* const block = hooks.calls->allocate(bytes, 1, false);
  if (!block) return NULL;
  memcpy(block, data, least(malloc_usable_size(data), bytes));
  free(data);
  return block;
}

static void* move_out(void* block, size_t bytes) {
  void* const data = NEXT(calloc)(bytes, 1);
  if (!data) return NULL;
  hooks.calls->move_out(block, data, least(malloc_usable_size(block), bytes));
  free(block);
  return data;
}

void* realloc(void* data, size_t bytes) {
  if (!data) return malloc(bytes);
  if (!is_ours(data)) {
    /* One that is large already stays where it is, since libc can move it without a copy. */
    const bool becomes_large = is_large(bytes) && !is_large(malloc_usable_size(data));
    void* const moved = becomes_large ? move_in(data, bytes) : NULL;
    return moved ? moved : NEXT(realloc)(data, bytes);
  }
  if (!malloc_usable_size(data)) no_such_block("realloc", data);
  if (bytes == 0) {
    free(data);
    return NULL;
  }
  void* const resized = bytes >= (size_t)getpagesize() ? hooks.calls->resize(data, bytes) : NULL;
  return resized ? resized : move_out(data, bytes);
}

/* ---- Forks ---- */

int pthread_attr_setstack(pthread_attr_t* attributes, void* stack, size_t bytes) {
  if (is_ours(stack)) hooks.calls->make_private(stack, bytes);
  return NEXT(pthread_attr_setstack)(attributes, stack, bytes);
}

static void before_fork(void) {
  if (LOAD(hooks.calls)) hooks.calls->before_fork();
}
static void in_parent(void) {
  if (LOAD(hooks.calls)) hooks.calls->after_fork(false);
}
static void in_child(void) {
  if (LOAD(hooks.calls)) hooks.calls->after_fork(true);
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl*, readability-identifier-naming): the names are glibc's */

/* A fork that runs no handlers. */
pid_t _Fork(void);
pid_t _Fork(void) {
  before_fork();
  const pid_t child = NEXT(_Fork)();
  (child == 0 ? in_child : in_parent)();
  return child;
}

static bool in_next_allocator(void (*function)(void)) {
  Dl_info allocator, other;
  return dladdr(__extension__(void*) NEXT(malloc), &allocator) && dladdr(__extension__(void*) function, &other) &&
         allocator.dli_fbase == other.dli_fbase;
}

/* What pthread_atfork calls. The heap's handlers must come first, so that its snapshot follows all that the others do
 * in the parent, and is in place before they run in the child. Only the next allocator's go ahead, as the heap uses it.
 */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void* library);
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void* library) {
  static bool registered;
  if (!LOAD(registered) && !in_next_allocator(prepare) && !__atomic_exchange_n(&registered, true, __ATOMIC_ACQ_REL)) {
    void* volatile first_use = malloc(1);
    free(first_use);
    NEXT(__register_atfork)(before_fork, in_parent, in_child, NULL);
  }
  return NEXT(__register_atfork)(prepare, parent, child, library);
}

/* NOLINTEND(bugprone-reserved-identifier, cert-dcl*, readability-identifier-naming) */

__attribute__((constructor)) static void register_handlers(void) { pthread_atfork(NULL, NULL, NULL); }
