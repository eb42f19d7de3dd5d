// libtutti-mpi: Tutti's allgather callback over MPI. It uses the PMPI names, so that it is safe beneath any interposer.
#include <tutti/mpi.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <thread>
#include <tuple>
#include <utility>

#include "lib/base/clock.h"

namespace {

int allgather(const void* mine, void* all, size_t bytes, void* context) try {
  const auto& [mpi, size, options] = *static_cast<std::tuple<MPI_Comm, int, const tutti_options*>*>(context);
  const int count = static_cast<int>(bytes);
  if (!options->cancel && options->timeout_ms <= 0)
    return PMPI_Allgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, mpi);

  // MPI cannot cancel a collective, so one that is given up keeps its buffer for ever.
  auto buffer = std::make_unique<char[]>(bytes * (size + 1));
  std::memcpy(buffer.get(), mine, bytes);
  MPI_Request request = MPI_REQUEST_NULL;
  int status = PMPI_Iallgather(buffer.get(), count, MPI_BYTE, buffer.get() + bytes, count, MPI_BYTE, mpi, &request);
  auto looked = std::chrono::steady_clock::now();
  std::chrono::duration<double, std::milli> waited{};
  for (int done = 0; status == MPI_SUCCESS && !done; std::this_thread::yield()) {
    const auto now = std::chrono::steady_clock::now();
    waited += std::min(now - std::exchange(looked, now), tutti::core::kLongestNap);  // a longer gap is a suspension
    if (tutti_cancel_triggered(options->cancel) ||
        (options->timeout_ms > 0 && waited.count() > static_cast<double>(options->timeout_ms))) {
      [[maybe_unused]] const char* abandoned = buffer.release();
      return MPI_ERR_PENDING;
    }
    status = PMPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  std::memcpy(all, buffer.get() + bytes, bytes * size);
  return status;
} catch (const std::bad_alloc&) {
  return MPI_ERR_NO_MEM;
}

}  // namespace

tutti_status tutti_init_mpi(MPI_Comm mpi, const tutti_options* given, tutti_comm** comm) {
  // Options of a size that tutti_init refuses go to it as they are, for it to explain.
  union {
    tutti_options options = TUTTI_OPTIONS_INIT;
    char longest[4096];
  };
  if (given && (given->struct_size < sizeof options || given->struct_size > sizeof longest))
    return tutti_init(given, comm);
  if (given) std::memcpy(&options, given, given->struct_size);
  int initialized = 0, finalized = 0, inter = 0;
  PMPI_Initialized(&initialized);
  PMPI_Finalized(&finalized);
  options.rank = 0;
  options.size = -1;
  if (initialized && !finalized && mpi != MPI_COMM_NULL && PMPI_Comm_test_inter(mpi, &inter) == MPI_SUCCESS && !inter) {
    PMPI_Comm_rank(mpi, &options.rank);
    PMPI_Comm_size(mpi, &options.size);
  }
  std::tuple<MPI_Comm, int, const tutti_options*> context{mpi, options.size, &options};
  options.allgather = allgather;
  options.allgather_context = &context;
  return tutti_init(&options, comm);
}
