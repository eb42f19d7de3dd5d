// semantics CHECK...: what MPI promises beyond results, by a program that knows nothing of Tutti.
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <limits>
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
#if MPICH_NUMVERSION >= 50000000  // its own calls succeed once a handler has returned
  if (code == MPI_SUCCESS) returned = wanted;
#endif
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
  expect_sum(comm);
  MPI_Type_free(&uncommitted);
  MPI_Comm_free(&comm);
}

int mismatch(MPI_Comm comm) {
  std::vector<int> data(1 + rank);
  return MPI_Allreduce(MPI_IN_PLACE, data.data(), 1 + rank, MPI_INT, MPI_SUM, comm);
}

void fatal_mismatch() { mismatch(MPI_COMM_WORLD); }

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

// MPICH has room for about 2,000 communicators.
void many_communicators() {
#ifdef MPICH
  std::vector<MPI_Comm> comms(1000);
#else
  std::vector<MPI_Comm> comms(10000);
#endif
  const rlimit usual{1024, 1024};
  setrlimit(RLIMIT_NOFILE, &usual);
  expect_sum(MPI_COMM_WORLD);
  const auto before = threads_and_descriptors();
  for (MPI_Comm& comm : comms) expect_sum(comm = duplicate());
  EXPECT(threads_and_descriptors() == before);
  for (MPI_Comm& comm : comms) expect_sum(comm, 2), MPI_Comm_free(&comm);
}

void every_constructor() {
  std::array<MPI_Comm, 10> made{};
  MPI_Comm half = MPI_COMM_NULL, across = MPI_COMM_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  const int one = 1, next = (rank + 1) % size, previous = (rank + size - 1) % size;
  MPI_Comm_group(MPI_COMM_WORLD, &group);
  MPI_Comm_idup(MPI_COMM_WORLD, &made[0], &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_dup_with_info(made[0], MPI_INFO_NULL, &made[1]);
  MPI_Comm_create(MPI_COMM_WORLD, group, &made[2]);
  MPI_Comm_create_group(MPI_COMM_WORLD, group, 3, &made[3]);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &made[4]);
  MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &one, 1, &made[5]);
  MPI_Cart_sub(made[5], &one, &made[6]);
  MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, 0, &made[7]);
  MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &previous, &one, 1, &next, &one, MPI_INFO_NULL, 0, &made[8]);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &across);
  MPI_Intercomm_merge(across, rank % 2 == 0, &made[9]);
  int neighbor = -1;
  MPI_Neighbor_allgather(&rank, 1, MPI_INT, &neighbor, 1, MPI_INT, made[8]);
  EXPECT(neighbor == previous);

  // First calls on different communicators may start in any order.
  std::array<MPI_Request, made.size()> requests{};
  std::array<int, made.size()> sums{};
  for (size_t turn = 0; turn < made.size(); ++turn) {
    const size_t index = rank % 2 ? made.size() - 1 - turn : turn;
    sums[index] = static_cast<int>(index);
    MPI_Iallreduce(MPI_IN_PLACE, &sums[index], 1, MPI_INT, MPI_SUM, made[index], &requests[index]);
  }
  MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
  for (int index = 0; MPI_Comm & comm : made) {
    EXPECT(sums.at(index) == index * size);
    ++index;
    MPI_Comm_free(&comm);
  }
}

// Rank 1 sends only once its allreduce has ended, which needs rank 0, which is by then waiting in MPI.
void requests_advance() {
  MPI_Win window = MPI_WIN_NULL;
  int token = 0, *base = nullptr;
  MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
  for (const int way : {0, 1, 2}) {
    std::vector<int> data(1 << 20, rank + way);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, data.data(), 1 << 20, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request);
    if (rank != 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1 && way < 2) MPI_Send(&token, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    if (rank == 0 && way == 1) MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0 && way < 2) MPI_Recv(&token, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (way == 2) MPI_Win_fence(0, window);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(data.front() == size - 1 + way && data.back() == data.front());
  }
  MPI_Win_free(&window);
}

// What a request uses may be freed as soon as it has started.
void freed_while_running() {
  MPI_Comm comm = duplicate();
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Op add = MPI_OP_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &spaced);
  MPI_Type_commit(&spaced);
  const auto function = [](void* in, void* inout, int* /*count*/, MPI_Datatype* /*type*/) {
    for (const int index : {0, 2}) static_cast<int*>(inout)[index] += static_cast<int*>(in)[index];
  };
  MPI_Op_create(function, 1, &add);
  std::array data{1, rank, 2};
  MPI_Iallreduce(MPI_IN_PLACE, data.data(), 1, spaced, add, comm, &request);
  MPI_Op_free(&add);
  MPI_Type_free(&spaced);
  MPI_Comm_free(&comm);
  EXPECT(add == MPI_OP_NULL && spaced == MPI_DATATYPE_NULL);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT(data == (std::array{size, rank, 2 * size}));
}

// The standard does not promise that a small call returns before its peers arrive, but every MPI lets it.
void runs_ahead() {
  for (const bool broadcasts : {true, false}) {
    MPI_Comm comm = duplicate();
    int token = 0, value = rank + 1, sum = 0;
    if (rank == 1) MPI_Recv(&token, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    broadcasts ? MPI_Bcast(&value, 1, MPI_INT, 0, comm) : MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_MIN, 1, comm);
    if (rank == 0) MPI_Send(&token, 1, MPI_INT, 1, 0, comm);
    EXPECT(rank != 1 || (broadcasts ? value : sum) == 1);
    MPI_Comm_free(&comm);
  }
}

// Erroneous, and MPI does not look.
void mixed_signs() {
  int sum = 1;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, rank ? MPI_INT : MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
  EXPECT(sum == size);
  MPI_Barrier(MPI_COMM_WORLD);
}

// A type from MPI_Type_create_f90_real is predefined, although its combiner is not MPI_COMBINER_NAMED.
void unusual_types() {
  MPI_Datatype real = MPI_DATATYPE_NULL, triple = MPI_DATATYPE_NULL;
  MPI_Type_create_f90_real(15, 300, &real);
#if MPI_VERSION >= 4
  MPI_Datatype one = MPI_DATATYPE_NULL;
  MPI_Type_contiguous_c(1, real, &one);
  MPI_Type_vector_c(2, 1, 2, one, &triple);
  MPI_Type_free(&one);
#else
  MPI_Type_vector(2, 1, 2, real, &triple);
#endif
  MPI_Type_commit(&triple);
  std::array<double, 3> data{rank + 1.0, rank + 2.0, rank + 3.0};
  MPI_Bcast(data.data(), 1, triple, 0, MPI_COMM_WORLD);
  EXPECT(data == (std::array<double, 3>{1, rank + 2.0, 3}));
  MPI_Type_free(&triple);
}

long peak_kib() {
  rusage usage{};
  return getrusage(RUSAGE_SELF, &usage), usage.ru_maxrss;
}

// 128 MiB as structs with no gaps, and as one item with gaps. The v form's parts pass the size of its blocks.
void large_types() {
  constexpr int kPairs = 8 << 20;
  std::vector<int64_t> data(2 * kPairs);
  std::array<MPI_Datatype, 2> types{};
  const std::array lengths{1, 2};
  const std::array<MPI_Aint, 2> starts{0, 8};
  const std::array<MPI_Datatype, 2> members{MPI_INT64_T, MPI_INT};
  MPI_Type_create_struct(2, lengths.data(), starts.data(), members.data(), &types[0]);
  MPI_Type_vector(kPairs, 1, 2, MPI_INT64_T, &types[1]);
  for (MPI_Datatype& type : types) MPI_Type_commit(&type);
  const auto holds = [&](int even, int odd) {
    for (int index = 0; index < 2 * kPairs; ++index)
      if (data[index] != index + (index % 2 ? odd : even)) return false;
    return true;
  };
  const long before = peak_kib();
  for (const bool gaps : {false, true}) {
    std::iota(data.begin(), data.end(), rank);
    MPI_Bcast(data.data(), gaps ? 1 : kPairs, types.at(gaps), 0, MPI_COMM_WORLD);
    EXPECT(holds(0, gaps ? rank : 0) && peak_kib() - before < 8 << 10);
  }
  std::vector<int> counts(size), zeros(size);
  if (rank < 2) counts[1 - rank] = 1;
  std::iota(data.begin(), data.end(), rank);
  MPI_Alltoallv(MPI_IN_PLACE, counts.data(), zeros.data(), types[1], data.data(), counts.data(), zeros.data(), types[1],
                MPI_COMM_WORLD);
  EXPECT(holds(rank < 2 ? 1 - rank : rank, rank) && peak_kib() - before < 48 << 10);

  std::iota(counts.begin(), counts.end(), kPairs / size - size);
  std::exclusive_scan(counts.begin(), counts.end(), zeros.begin(), 0);
  std::iota(data.begin(), data.end(), rank);
  MPI_Gatherv(&data[kPairs], counts[rank], MPI_INT64_T, data.data(), counts.data(), zeros.data(), MPI_INT64_T, 0,
              MPI_COMM_WORLD);
  for (int peer = 0; rank == 0 && peer < size; ++peer)
    EXPECT(data[zeros[peer] + counts[peer] - 1] == kPairs + counts[peer] - 1 + peer);
}

void profiling_names() {
  int sum = 1;
  PMPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  EXPECT(sum == size);
  expect_sum(MPI_COMM_WORLD);
}

void like_fortran() {
  int number = rank + 7;
  double total = rank + 1;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Bcast(&number, 1, MPI_INTEGER, 0, MPI_COMM_WORLD);
  MPI_Comm copy = duplicate();
  MPI_Iallreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, copy, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_free(&copy);
  EXPECT(number == 7 && 2 * total == size * (size + 1));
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

  // Buffers that overlap are erroneous, and MPI does not look.
  std::array shifted{1, 2, 3};
  MPI_Allreduce(&shifted[1], &shifted[0], 2, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  EXPECT(shifted[0] == 2 && shifted[1] == 3);
}

// Rank 0 is in MPI_Finalize before the others take its data, and they go on without it.
void early_finalize() {
  MPI_Comm others = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &others);
  if (rank != 0) std::this_thread::sleep_for(1500ms);
  for (int turn = 0; turn < 100; ++turn) {
    std::vector<int> data(500, rank + turn);
    MPI_Bcast(data.data(), 500, MPI_INT, 0, MPI_COMM_WORLD);
    EXPECT(data.back() == turn);
  }
  if (rank != 0) std::this_thread::sleep_for(100ms);
  expect_sum(others);
}

// As under a sampling profiler, in a program that runs commands.
void signals_and_children() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) {};
  sigaction(SIGALRM, &action, nullptr);
  ualarm(200, 200);
  for (int turn = 0; turn < 10; ++turn) {
    std::vector<int> data(1 << 18, rank + turn);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, data.data(), 1 << 18, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &request);
    EXPECT(turn % size != rank || std::system("true") == 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(data.back() == turn);
  }
  ualarm(0, 0);
}

// MPI-IO makes collectives and communicators of its own, beneath the preload.
void file_io() {
  MPI_File file = MPI_FILE_NULL;
  std::vector<int> all(size);
  EXPECT(MPI_File_open(MPI_COMM_WORLD, "ranks", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file) == MPI_SUCCESS);
  MPI_File_write_at_all(file, rank * MPI_Offset{sizeof rank}, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_sync(file);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_File_sync(file);
  MPI_File_iread_at_all(file, 0, all.data(), size, MPI_INT, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
  EXPECT(all.back() == size - 1);
}

// An index of -1, taken for a float, is not a number; and the largest values overflow in any arithmetic.
void no_false_traps() {
  constexpr float kHuge = std::numeric_limits<float>::infinity();
  for (const int count : {1, 37, 100001}) {
    for (MPI_Op op : {MPI_MINLOC, MPI_MAXLOC}) {
      std::vector<std::pair<float, int>> pairs(count, {kHuge, -1 - rank});
      MPI_Allreduce(MPI_IN_PLACE, pairs.data(), count, MPI_FLOAT_INT, op, MPI_COMM_WORLD);
      EXPECT(pairs.back() == std::pair(kHuge, -size));
    }
    for (MPI_Op op : {MPI_MIN, MPI_MAX, MPI_SUM, MPI_PROD}) {
      std::vector<float> values(count, kHuge);
      MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_FLOAT, op, MPI_COMM_WORLD);
      EXPECT(values.back() == kHuge);
    }
  }
}

void late_rank() {
  expect_sum(MPI_COMM_WORLD);
  if (rank == 1) std::this_thread::sleep_for(700ms);
  expect_sum(MPI_COMM_WORLD);
}

}  // namespace

int main(int argc, char** argv) {
#define CHECK(name) \
  { #name, name }
  const std::map<std::string, void (*)()> checks{
      CHECK(bad_arguments),    CHECK(early_finalize),       CHECK(every_constructor), CHECK(file_io),
      CHECK(no_false_traps),   CHECK(signals_and_children), CHECK(fatal_mismatch),    CHECK(freed_while_running),
      CHECK(handled_mismatch), CHECK(large_types),          CHECK(late_rank),         CHECK(like_fortran),
      CHECK(mixed_signs),      CHECK(many_communicators),   CHECK(odd_addresses),     CHECK(profiling_names),
      CHECK(progress),         CHECK(requests_advance),     CHECK(reused_handles),    CHECK(runs_ahead),
      CHECK(threads),          CHECK(unusual_types)};
  int level = 0;
  const int wanted = argc > 1 && argv[1] == std::string("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  WITH_TRAPS(MPI_Init_thread(&argc, &argv, wanted, &level));
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  EXPECT(level >= wanted && size > 1 && argc > 1);
  for (int index = 1; index < argc; ++index) checks.at(argv[index])();
  return MPI_Finalize();
}
