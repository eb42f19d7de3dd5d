/* The system calls that act otherwise on the heap's shared pages than on malloc's private ones, or that replace them.
 *
 * UCX, libfabric and Open MPI overwrite whichever of these functions dlsym finds. So they are exported only under
 * glibc's version, and not as its default: programs bind to that, while dlsym passes over it and finds libc's. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier, cert-dcl*) */
#include <errno.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/heap/preload.h"

#define EXPORT_AS(function, name)        \
  __asm__(".symver " #function ", " name \
          "@GLIBC_2.2.5\n"               \
          ".symver " #function ", " name \
          "@GLIBC_2.17\n"                \
          ".symver " #function ", " name "@GLIBC_2.27")

/* Older headers lack these. */
enum { kDontNeedLocked = 24, kGuardInstall = 102, kFixedNoReplace = 0x100000 };

/* ---- Before and after the kernel's part. Each may run twice for one call. ---- */

static bool is_locked(void* pages, size_t bytes) {
  const int code = errno;
  const bool locked = NEXT(syscall)(SYS_msync, pages, bytes, MS_INVALIDATE) != 0 && errno == EBUSY;
  errno = code;
  return locked;
}

/* True if that was all that the call had to do. */
static bool before_madvise(void* pages, size_t bytes, int advice) {
  if (!is_ours(pages)) return false;
  const bool discards = advice == MADV_DONTNEED || advice == MADV_FREE || advice == kDontNeedLocked;
  if (discards && !is_locked(pages, bytes)) return hooks.calls->discard(pages, bytes);
  if (advice == MADV_DONTNEED || advice == MADV_FREE) return false; /* for the kernel to refuse */
  if (discards || advice == MADV_REMOVE || advice == MADV_WIPEONFORK || advice == kGuardInstall)
    hooks.calls->make_anonymous(pages, bytes);
  return false;
}

static void* after_mmap(void* pages, size_t bytes) {
  if (pages != MAP_FAILED && is_ours(pages)) hooks.calls->mark_replaced(pages, bytes);
  return pages;
}

/* The kernel must not give the hole to another allocator, whose blocks would be taken for the heap's. */
static void after_unmapping(void* pages, size_t bytes) {
  if (!bytes || !is_ours(pages)) return;
  const int code = errno;
  hooks.calls->mark_replaced(pages, bytes);
  NEXT(mmap)(pages, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | kFixedNoReplace, -1, 0);
  errno = code;
}

static int after_munmap(int result, void* pages, size_t bytes) {
  if (result == 0) after_unmapping(pages, bytes);
  return result;
}

static void before_mremap(void* pages, size_t bytes) {
  if (is_ours(pages)) hooks.calls->make_anonymous(pages, bytes);
}

static void* after_mremap(void* result, char* pages, size_t bytes, size_t new_bytes) {
  if (result == MAP_FAILED) return result;
  const size_t page = (size_t)getpagesize(), kept = result == pages ? (new_bytes + page - 1) / page * page : 0;
  if (kept < bytes) after_unmapping(pages + kept, bytes - kept);
  return after_mmap(result, new_bytes);
}

/* ---- The functions ---- */

int on_madvise(void* pages, size_t bytes, int advice);
int on_madvise(void* pages, size_t bytes, int advice) {
  return before_madvise(pages, bytes, advice) ? 0 : NEXT(madvise)(pages, bytes, advice);
}
EXPORT_AS(on_madvise, "madvise");

void* on_mmap(void* pages, size_t bytes, int access, int flags, int file, off_t offset);
void* on_mmap(void* pages, size_t bytes, int access, int flags, int file, off_t offset) {
  __typeof__(mmap)* const next = NEXT(mmap);
  return next ? after_mmap(next(pages, bytes, access, flags, file, offset), bytes) : MAP_FAILED;
}
EXPORT_AS(on_mmap, "mmap");
EXPORT_AS(on_mmap, "mmap64");

int on_munmap(void* pages, size_t bytes);
int on_munmap(void* pages, size_t bytes) { return after_munmap(NEXT(munmap)(pages, bytes), pages, bytes); }
EXPORT_AS(on_munmap, "munmap");

void* on_mremap(void* pages, size_t bytes, size_t new_bytes, int flags, ...);
void* on_mremap(void* pages, size_t bytes, size_t new_bytes, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void* const to = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void*) : NULL;
  va_end(rest);
  before_mremap(pages, bytes);
  return after_mremap(NEXT(mremap)(pages, bytes, new_bytes, flags, to), pages, bytes, new_bytes);
}
EXPORT_AS(on_mremap, "mremap");

/* Like libc's, it takes six arguments however many were given. */
long on_syscall(long number, long a, long b, long c, long d, long e, long f);
long on_syscall(long number, long a, long b, long c, long d, long e, long f) {
  __typeof__(syscall)* const next = NEXT(syscall);
  if (!next) return errno = ENOSYS, -1;
  void* const pages = (void*)a;
  switch (number) {
    case SYS_madvise: return before_madvise(pages, b, (int)c) ? 0 : next(number, a, b, c);
    case SYS_mmap: return (long)after_mmap((void*)next(number, a, b, c, d, e, f), b);
    case SYS_munmap: return after_munmap((int)next(number, a, b), pages, b);
    case SYS_mremap:
      before_mremap(pages, b);
      return (long)after_mremap((void*)next(number, a, b, c, d, e), pages, b, c);
    default: return next(number, a, b, c, d, e, f);
  }
}
EXPORT_AS(on_syscall, "syscall");
