// semantics CHECK...: what MPI promises beyond results, by a program that knows nothing of Tutti.
#include <array>
#include <chrono>
#include <filesystem>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/mpi/expect.h"

namespace {

using namespace std::chrono_literals;

int rank, size;

MPI_Comm duplicate() {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  return copy;
}

void expect_sum(MPI_Comm comm, int each = 1) {
  int members = 0, sum = 0;
  MPI_Comm_size(comm, &members);
  EXPECT(MPI_Allreduce(&each, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && sum == each * members);
}

int handled_class = MPI_SUCCESS, handler_calls = 0;

void note_error(MPI_Comm* /*comm*/, int* code, ...) {
  MPI_Error_class(*code, &handled_class);
  ++handler_calls;
}

MPI_Comm with_handler() {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm comm = duplicate();
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  return comm;
}

bool failed_with(int wanted, int code) {
  int returned = MPI_SUCCESS;
  MPI_Error_class(code, &returned);
  return returned == wanted && handled_class == wanted && std::exchange(handler_calls, 0) == 1;
}

void bad_arguments() {
  MPI_Comm comm = with_handler();
  std::array<float, 4> in{}, out{};
  MPI_Datatype uncommitted = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_FLOAT, &uncommitted);
  EXPECT(failed_with(MPI_ERR_ROOT, MPI_Bcast(in.data(), 1, MPI_FLOAT, size, comm)));
  EXPECT(failed_with(MPI_ERR_COUNT, MPI_Bcast(in.data(), -1, MPI_FLOAT, 0, comm)));
  EXPECT(failed_with(MPI_ERR_TYPE, MPI_Bcast(in.data(), 1, MPI_DATATYPE_NULL, 0, comm)));
  EXPECT(failed_with(MPI_ERR_TYPE, MPI_Bcast(in.data(), 1, uncommitted, 0, comm)));
  EXPECT(failed_with(MPI_ERR_OP, MPI_Allreduce(in.data(), out.data(), 1, MPI_FLOAT, MPI_BAND, comm)));
  EXPECT(failed_with(MPI_ERR_ARG, MPI_Allreduce(in.data(), in.data() + 1, 2, MPI_FLOAT, MPI_SUM, comm)));
  expect_sum(comm);
  MPI_Type_free(&uncommitted);
  MPI_Comm_free(&comm);
}

int mismatch(MPI_Comm comm) {
  std::vector<int> data(1 + rank);
  return MPI_Allreduce(MPI_IN_PLACE, data.data(), 1 + rank, MPI_INT, MPI_SUM, comm);
}

void handled_mismatch() {
  MPI_Comm comm = with_handler();
  EXPECT(failed_with(MPI_ERR_OTHER, mismatch(comm)));
  expect_sum(MPI_COMM_WORLD);
  MPI_Comm_free(&comm);
}

void threads() {
  std::array comms{duplicate(), duplicate(), duplicate()};
  std::vector<std::jthread> running;
  running.reserve(comms.size());
  for (int each = 1; MPI_Comm & comm : comms)
    running.emplace_back([&comm, each = each++] {
      for (int turn = 0; turn < 200; ++turn) expect_sum(comm, each * turn);
      MPI_Comm_free(&comm);
    });
}

// Rank 1 reaches the barrier only once rank 0, which is already there, has done its half of a transfer.
void progress() {
  std::vector<int> data(1 << 20);
  const int count = static_cast<int>(data.size());
  expect_sum(MPI_COMM_WORLD);
  for (const bool receives : {true, false}) {
    MPI_Request request = MPI_REQUEST_NULL;
    data.assign(count, rank);
    if (rank == 0 && receives) MPI_Irecv(data.data(), count, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 0 && !receives) MPI_Isend(data.data(), count, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) std::this_thread::sleep_for(50ms);
    if (rank == 1 && receives) MPI_Ssend(data.data(), count, MPI_INT, 0, 0, MPI_COMM_WORLD);
    if (rank == 1 && !receives) MPI_Recv(data.data(), count, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(rank > 1 || data.back() == receives);
  }
}

auto threads_and_descriptors() {
  using Listing = std::filesystem::directory_iterator;
  return std::pair(std::distance(Listing("/proc/self/task"), {}), std::distance(Listing("/proc/self/fd"), {}));
}

void freed_communicators() {
  const auto use_one = [](int turn) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank < turn % size, 0, &comm);
    expect_sum(comm);
    MPI_Comm_free(&comm);
  };
  use_one(0);
  const auto before = threads_and_descriptors();
  for (int turn = 0; turn < 20; ++turn) use_one(turn);
  // A thread that has been joined may still be listed for a moment.
  for (int look = 0; look < 100 && threads_and_descriptors() != before; ++look) std::this_thread::sleep_for(10ms);
  EXPECT(threads_and_descriptors() == before);
}

// MPI gives a new communicator the handle of one that is gone, which must not bring back what was known of that one.
void reused_handles() {
  MPI_Comm half = MPI_COMM_NULL, comm = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &comm);
  MPI_Barrier(comm);
  MPI_Comm_free(&comm);
  if (rank == 0) expect_sum(MPI_COMM_SELF);
  comm = duplicate();
  expect_sum(comm);
  MPI_Comm_free(&comm);

  // Libraries make collectives in the destructors of attributes, at free and at finalize.
  int key = MPI_KEYVAL_INVALID;
  const auto destructor = [](MPI_Comm dying, int /*key*/, void* /*value*/, void* /*context*/) {
    expect_sum(dying == MPI_COMM_SELF ? MPI_COMM_WORLD : dying);
    return MPI_SUCCESS;
  };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, destructor, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  for (MPI_Comm parent : {MPI_COMM_WORLD, half, MPI_COMM_WORLD}) {
    MPI_Comm_dup(parent, &comm);
    MPI_Comm_set_attr(comm, key, nullptr);
    expect_sum(comm);
    MPI_Comm_free(&comm);
  }
  MPI_Comm_free(&half);
}

void odd_addresses() {
  // One address for both buffers is not in place when the displacements keep them apart.
  std::vector<int> memory(1 + size, -1), starts(size);
  const std::vector<int> ones(size, 1);
  std::iota(starts.begin(), starts.end(), 1);
  int* both = memory.data();
  memory[0] = rank + 1;
  MPI_Allgatherv(both, 1, MPI_INT, both, ones.data(), starts.data(), MPI_INT, MPI_COMM_WORLD);
  EXPECT(std::equal(starts.begin(), starts.end(), both + 1));
  memory[0] = -1;
  MPI_Scatterv(both, ones.data(), starts.data(), MPI_INT, both, 1, MPI_INT, 0, MPI_COMM_WORLD);
  EXPECT(memory[0] == rank + 1);
  memory[1] = -1;
  MPI_Gatherv(both, 1, MPI_INT, both, ones.data(), starts.data(), MPI_INT, 0, MPI_COMM_WORLD);
  EXPECT(rank || memory[1] == 1);

  MPI_Aint address = 0;
  MPI_Datatype absolute = MPI_DATATYPE_NULL;
  MPI_Get_address(both, &address);
  MPI_Type_create_hindexed(1, ones.data(), &address, MPI_INT, &absolute);
  MPI_Type_commit(&absolute);
  MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, MPI_COMM_WORLD);
  EXPECT(memory[0] == 2);
  MPI_Type_free(&absolute);
}

void late_rank() {
  expect_sum(MPI_COMM_WORLD);
  if (rank == 1) std::this_thread::sleep_for(1500ms);
  expect_sum(MPI_COMM_WORLD);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> checks{{"bad_arguments", bad_arguments},
                                                 {"handled_mismatch", handled_mismatch},
                                                 {"fatal_mismatch", [] { mismatch(MPI_COMM_WORLD); }},
                                                 {"threads", threads},
                                                 {"progress", progress},
                                                 {"freed_communicators", freed_communicators},
                                                 {"reused_handles", reused_handles},
                                                 {"odd_addresses", odd_addresses},

                                                 {"late_rank", late_rank}};
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  EXPECT(level == MPI_THREAD_MULTIPLE && size > 1 && argc > 1);
  for (int index = 1; index < argc; ++index) checks.at(argv[index])();
  return MPI_Finalize();
}
