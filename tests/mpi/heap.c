/* MPI's own transfers on blocks of the heap, between Tutti's. An MPI may keep them registered from one to the next, so
 * blocks come and go at the same addresses, and the ranks fork. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

static int rank, size;

static int heap_is_shared(void) {
  char line[512];
  int found = 0;
  void* volatile block = malloc(1 << 20);
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) {
    void *start = NULL, *end = NULL;
    if (sscanf(line, "%p-%p", &start, &end) == 2 && start <= block && block < end)
      found = !!strstr(line, "memfd:tutti");
  }
  fclose(maps);
  free(block);
  return found;
}

static void fill(int* data, int count, int first) {
  for (int index = 0; index < count; ++index) data[index] = first + index;
}

static int holds(const int* data, int count, int first) {
  for (int index = 0; index < count; index += 97)
    if (data[index] != first + index) return 0;
  return 1;
}

static void one_round(int count, int stamp) {
  const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  int *mine = malloc(count * sizeof(int)), *theirs = malloc(count * sizeof(int));
  fill(mine, count, stamp + rank);
  MPI_Sendrecv(mine, count, MPI_INT, next, 0, theirs, count, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT(holds(theirs, count, stamp + previous));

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
  int status = 1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  EXPECT(holds(theirs, count, -stamp - previous) && holds(mine, count, -stamp - rank));
  MPI_Win_free(&window);
  free(mine);
  free(theirs);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  EXPECT(heap_is_shared());
  /* The larger blocks go back to the kernel when they are freed, and the smaller are kept. */
  for (int round = 0; round < 4; ++round) one_round(round < 2 ? 5 << 18 : 1 << 16, 1000 * round);
  return MPI_Finalize();
}
