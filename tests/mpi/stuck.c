/* Programs that hang, are late, or end early. The first argument names one. The last rank is the one at fault. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int rank, size, faulty, value, received;

static void hang(void) {
  for (;;) pause();
}

static void allreduce(void) { MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD); }

static void sendrecv_ring(void) {
  MPI_Sendrecv(&value, 1, MPI_INT, (rank + 1) % size, 0, &received, 1, MPI_INT, (rank + size - 1) % size, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* With both neighbours, on a communicator that numbers the ranks backwards. */
static void halo(MPI_Comm reversed) {
  MPI_Request requests[5] = {MPI_REQUEST_NULL};
  MPI_Status statuses[5];
  int in[2];
  for (int side = 0; side < 2; ++side) {
    const int peer = (2 * size - 1 - rank + (side ? 1 : -1)) % size;
    MPI_Irecv(&in[side], 1, MPI_INT, peer, 0, reversed, &requests[1 + side]);
    MPI_Isend(&value, 1, MPI_INT, peer, 0, reversed, &requests[3 + side]);
  }
  MPI_Waitall(5, requests, statuses);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
}

static void own_handler(int number) {
  static const char kWords[] = "own handler\n";
  _exit(write(STDOUT_FILENO, kWords, sizeof kWords - 1) > 0 ? 40 + (number == SIGTERM) : 1);
}

static void spin(double seconds) {
  for (const double began = MPI_Wtime(); MPI_Wtime() - began < seconds;) continue;
}

int main(int argc, char** argv) {
#define IS(name) (strcmp(argv[1], name) == 0)
  if (IS("early_handler")) signal(SIGTERM, own_handler);
  MPI_Init(&argc, &argv);
  if (IS("late_handler")) signal(SIGTERM, own_handler);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  faulty = rank == size - 1;
  if (IS("ring") || IS("stopped_ring")) {
    if (faulty) IS("ring") ? hang() : (void)raise(SIGSTOP);
    sendrecv_ring();
    allreduce();
  } else if (IS("halo")) {
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Comm_set_name(reversed, "\033[2J\"halo\"");
    for (int turn = 0; !(faulty && turn == 3); ++turn) halo(reversed);
    hang();
  } else if (IS("any_source") || IS("dup")) {
    MPI_Comm copy;
    if (faulty) hang();
    if (rank == 0 && IS("dup")) MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Recv(&value, 1, MPI_INT, rank == 0 ? MPI_ANY_SOURCE : 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else if (IS("deadlock")) {
    if (faulty) MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    allreduce();
  } else if (IS("late")) {
    for (int turn = 0; turn < 300; ++turn) spin(faulty * 1e-3), MPI_Barrier(MPI_COMM_WORLD);
    spin(faulty * 0.3);
    sendrecv_ring();
  } else {
    for (int turn = 0; turn < 10; ++turn) allreduce();
    if (faulty && IS("abort")) usleep(200000), MPI_Abort(MPI_COMM_WORLD, 7);
    printf("ready %d\n", getpid()), fflush(stdout);
    if (faulty) hang();
    allreduce();
  }
  return MPI_Finalize();
}
