/* Programs that must behave under tutti-run --heap as they do without it. The arguments name those to run. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier, cert-dcl*) */
#include <dlfcn.h>
#include <malloc.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

enum { kPage = 4096, kMiB = 1 << 20 };
static int rank, size;

static int is_shared(const void* block) {
  char line[512];
  int found = 0;
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) {
    void *start = NULL, *end = NULL;
    if (sscanf(line, "%p-%p", &start, &end) == 2 && start <= block && block < end)
      found = !!strstr(line, "memfd:tutti");
  }
  fclose(maps);
  return found;
}

static void heap_on(void) {
  void* volatile block = malloc(kMiB);
  EXPECT(is_shared(block));
  free(block);
}

static void heap_off(void) {
  void* volatile block = malloc(kMiB);
  EXPECT(!is_shared(block));
  free(block);
}

static void fill(int* data, int count, int first) {
  for (int index = 0; index < count; ++index) data[index] = first + index;
}

static int holds(const int* data, int count, int first) {
  for (int index = 0; index < count; index += 97)
    if (data[index] != first + index) return 0;
  return 1;
}

/* By MPI, which may keep the buffers registered, and then by Tutti. The data is new each time, so old pages show. */
/* On ordinary memory, UCX and libfabric miss some of these changes by themselves. */
static int checks_messages = 1;
static void only_collectives_count(void) { checks_messages = 0; }

static void exchange(int* mine, int* theirs, int count) {
  static int stamp;
  const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  fill(mine, count, (stamp += 1000) + rank);
  MPI_Sendrecv(mine, count, MPI_INT, next, 0, theirs, count, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT(!checks_messages || holds(theirs, count, stamp + previous));
  for (int use = 0; use < 3; ++use) { /* the second pins an ordinary buffer */
    fill(mine, count, (stamp += 1000) + rank);
    MPI_Allreduce(mine, theirs, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    EXPECT(holds(theirs, count, stamp + size - 1));
  }
}

/* Blocks come and go at the same addresses. The larger go back to the kernel, and the smaller are kept. */
static void frees(void) {
  for (int round = 0; round < 4; ++round) {
    const int count = round < 2 ? 5 << 18 : 1 << 16;
    int *mine = malloc(count * sizeof(int)), *theirs = malloc(count * sizeof(int));
    exchange(mine, theirs, count);
    free(mine);
    free(theirs);
  }
}

/* These blocks are libc's, which gives their pages back with its own madvise. */
static void trims(void) {
  enum { kBlocks = 8, kBytes = 60 << 10 };
  for (int round = 0; round < 3; ++round) {
    int* blocks[kBlocks];
    for (int index = 0; index < kBlocks; ++index) blocks[index] = malloc(kBytes);
    void* volatile above = malloc(kBytes);
    exchange(blocks[2], blocks[4], kBytes / sizeof(int));
    for (int index = 0; index < kBlocks; ++index) free(blocks[index]);
    malloc_trim(0);
    free(above);
  }
}

/* `change` leaves zeros in the pages. */
static void around(void (*change)(void* pages, size_t bytes)) {
  enum { kCount = 1 << 16, kBytes = kCount * sizeof(int) };
  int *mine = aligned_alloc(kPage, kBytes), *theirs = aligned_alloc(kPage, kBytes);
  exchange(mine, theirs, kCount);
  change(mine, kBytes);
  change(theirs + kCount / 2, kBytes / 2);
  EXPECT(mine[9] == 0 && theirs[kCount - 1] == 0 && theirs[kCount / 2 - 1] != 0);
  exchange(mine, theirs, kCount);
  free(mine);
  free(theirs);
}

static void advise(void* pages, size_t bytes) { EXPECT(madvise(pages, bytes, MADV_DONTNEED) == 0); }
static void advise_raw(void* pages, size_t bytes) { EXPECT(syscall(SYS_madvise, pages, bytes, MADV_DONTNEED) == 0); }
static void map_over(void* pages, size_t bytes) {
  EXPECT(mmap(pages, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
}
static void move_away(void* pages, size_t bytes) {
  void* moved = mremap(pages, bytes, bytes + 64 * kMiB, MREMAP_MAYMOVE);
  EXPECT(moved != MAP_FAILED && munmap(moved, bytes + 64 * kMiB) == 0);
  map_over(pages, bytes);
}

static void discards(void) { around(advise); }
static void discards_raw(void) { around(advise_raw); }
static void remaps(void) {
  around(move_away); /* first, as mremap needs one mapping, and a watched one does not merge with others */
  around(map_over);
}

static void alloc_mem_discards(void) {
  char* block = NULL;
  MPI_Alloc_mem(kMiB, MPI_INFO_NULL, &block);
  char* page = block + -(uintptr_t)block % kPage;
  *page = 7;
  advise(page, kPage);
  EXPECT(*page == 0 && MPI_Free_mem(block) == MPI_SUCCESS);
}

static void alloc_mem_is_shared(void) {
  void* block = NULL;
  MPI_Alloc_mem(kMiB, MPI_INFO_NULL, &block);
  EXPECT(is_shared(block) && MPI_Free_mem(block) == MPI_SUCCESS);
}

/* The dynamic linker frees an unloaded library's thread-local block when any other is next looked up. */
static void unloads(void) {
  for (int round = 0; round < 3; ++round) {
    void* plugin = dlopen(getenv("PLUGIN"), RTLD_NOW);
    EXPECT(plugin && ((int (*)(void))dlsym(plugin, "count_calls"))() == 1 && dlclose(plugin) == 0);
    heap_on();
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

static int wait_status(pid_t child) {
  int status = 1;
  EXPECT(waitpid(child, &status, 0) == child);
  return status;
}

static void keeps_guard_page(void) {
  volatile char* stack = aligned_alloc(kPage, kMiB);
  EXPECT(mprotect((void*)stack, kPage, PROT_NONE) == 0);
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGSEGV, _exit);
    *stack = 1;
    _exit(0);
  }
  EXPECT(WEXITSTATUS(wait_status(child)) == SIGSEGV);
}

/* For a limit on address space that has room for one such block. */
static void takes_700_mib(void) {
  int* block = calloc(700, kMiB);
  EXPECT(block);
  exchange(block, block + kMiB, kMiB);
  free(block);
}

/* For a cgroup that has room for them only once. */
static void fills_160_mib_and_forks(void) {
  enum { kBlocks = 40, kCount = kMiB };
  int* blocks[kBlocks];
  for (int index = 0; index < kBlocks; ++index) fill(blocks[index] = malloc(kCount * sizeof(int)), kCount, index);
  EXPECT(is_shared(blocks[0]) && !is_shared(blocks[kBlocks - 1]));
  exchange(blocks[0], blocks[1], kCount);
  const pid_t child = fork();
  if (child == 0) _exit(sleep(2) || !holds(blocks[2], kCount, 2));
  exchange(blocks[2], blocks[0], kCount);
  EXPECT(wait_status(child) == 0);
}

/* For a locked-memory limit of 32 MiB. Tutti could pin all of it, and MPI then needs a third. */
static void pins_and_sends(void) {
  enum { kBlocks = 32, kCount = kMiB / sizeof(int) };
  for (int index = 0; index < kBlocks; ++index)
    MPI_Allreduce(MPI_IN_PLACE, calloc(1, kMiB), kCount, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  exchange(malloc(5 * kMiB), malloc(5 * kMiB), 5 * kCount);
}

static void forks_with_a_window(void) {
  const int count = 1 << 16, stamp = 77;
  const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  int *mine = malloc(count * sizeof(int)), *theirs = malloc(count * sizeof(int));
  fill(mine, count, stamp + rank);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(theirs, count * (MPI_Aint)sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Allreduce(mine, theirs, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  EXPECT(holds(theirs, count, stamp + size - 1));
  const pid_t child = fork();
  if (child == 0) _exit(!holds(theirs, count, stamp + size - 1) || !memset(mine, 0, count * sizeof(int)));
  fill(mine, count, -stamp - rank);
  MPI_Win_fence(0, window);
  MPI_Put(mine, count, MPI_INT, next, 0, count, MPI_INT, window);
  MPI_Win_fence(0, window);
  EXPECT(wait_status(child) == 0);
  EXPECT(holds(theirs, count, -stamp - previous) && holds(mine, count, -stamp - rank));
  MPI_Win_free(&window);
  free(mine);
  free(theirs);
}

#define PROGRAM(name) \
  { #name, name }
static const struct Program {
  const char* name;
  void (*run)(void);
} kPrograms[] = {PROGRAM(heap_on),
                 PROGRAM(heap_off),
                 PROGRAM(only_collectives_count),
                 PROGRAM(frees),
                 PROGRAM(trims),
                 PROGRAM(discards),
                 PROGRAM(discards_raw),
                 PROGRAM(remaps),
                 PROGRAM(alloc_mem_discards),
                 PROGRAM(alloc_mem_is_shared),
                 PROGRAM(unloads),
                 PROGRAM(keeps_guard_page),
                 PROGRAM(takes_700_mib),
                 PROGRAM(fills_160_mib_and_forks),
                 PROGRAM(pins_and_sends),
                 PROGRAM(forks_with_a_window),
                 {NULL, NULL}};

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (char** name = argv + 1; *name; ++name) {
    const struct Program* program = kPrograms;
    while (program->name && strcmp(program->name, *name) != 0) ++program;
    EXPECT(program->name);
    program->run();
  }
  return MPI_Finalize();
}
