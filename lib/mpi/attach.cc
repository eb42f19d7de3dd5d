#include "lib/mpi/attach.h"

#include <strings.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "lib/mpi/bootstrap.h"

namespace tutti::mpi {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<MPI_Comm, Attached> all;
  uint64_t handled = 0;  // by those that are gone
  bool finalizing = false;
  std::once_flag once;
  int key = MPI_KEYVAL_INVALID;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

int detach(MPI_Comm mpi, int /*key*/, void* /*value*/, void* /*context*/) {
  std::unique_lock lock(registry().mutex);
  const auto entry = registry().all.extract(mpi);
  if (!entry) return MPI_SUCCESS;
  registry().handled += entry.mapped().handled;
  ++detachments;
  lock.unlock();
  tutti_destroy(entry.mapped().comm);
  return MPI_SUCCESS;
}

thread_local std::vector<MPI_Comm> being_freed;

// The destructor of another attribute may make collectives, which must not attach a communicator that is going away.
int release(MPI_Comm* mpi, int (*host_free)(MPI_Comm*)) {
  if (!mpi || *mpi == MPI_COMM_WORLD || *mpi == MPI_COMM_SELF) return host_free(mpi);  // for MPI to refuse
  detach(*mpi, 0, nullptr, nullptr);
  being_freed.push_back(*mpi);
  const int code = host_free(mpi);
  being_freed.pop_back();
  return code;
}

// A rank that waits in Tutti may be what another's send or receive is waiting for. A probe turns MPI's engine only if
// it finds nothing, and only on a communicator with other ranks.
int keep_mpi_moving(void* /*context*/) {
  constexpr int kTags = 32768;  // that every MPI has
  static thread_local int tag = kTags - 1;
  int found = 0;
  PMPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  if (found) tag = (tag + 1) % kTags;
  return 0;
}

bool logs_info() {
  const char* level = std::getenv("TUTTI_LOG");
  return level && (strcasestr(level, "info") || strcasestr(level, "debug"));
}

}  // namespace

Attached* attach(MPI_Comm mpi) {
  Registry& known = registry();
  {
    const std::lock_guard lock(known.mutex);
    if (const auto found = known.all.find(mpi); found != known.all.end()) return &found->second;
    if (known.finalizing || std::ranges::count(being_freed, mpi)) return nullptr;
  }
  int initialized = 0, inter = 0;
  PMPI_Initialized(&initialized);
  if (!initialized || mpi == MPI_COMM_NULL || PMPI_Comm_test_inter(mpi, &inter) != MPI_SUCCESS || inter) return nullptr;

  Attached fresh;
  PMPI_Comm_rank(mpi, &fresh.rank);
  PMPI_Comm_size(mpi, &fresh.size);
  tutti_options options = TUTTI_OPTIONS_INIT;
  options.idle = keep_mpi_moving;
  if (const char* timeout = std::getenv("TUTTI_TIMEOUT"); !timeout || !*timeout) options.timeout_ms = TUTTI_NO_TIMEOUT;
  int worst = init(mpi, &options, &fresh.comm);
  if (worst != TUTTI_OK)
    std::fprintf(stderr, "tutti[%d]: warning: leaving a communicator to MPI: %s\n", fresh.rank, tutti_last_error());
  PMPI_Allreduce(MPI_IN_PLACE, &worst, 1, MPI_INT, MPI_MAX, mpi);
  if (worst != TUTTI_OK) tutti_destroy(std::exchange(fresh.comm, nullptr));

  std::call_once(known.once, [&] { PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, detach, &known.key, nullptr); });
  PMPI_Comm_set_attr(mpi, known.key, nullptr);
  const std::lock_guard lock(known.mutex);
  return &(known.all[mpi] = fresh);
}

int report(MPI_Comm mpi, tutti_status status) {
  std::fprintf(stderr, "tutti: %s\n", tutti_last_error());
  const int code = status == TUTTI_ERR_ARGUMENT ? MPI_ERR_ARG : MPI_ERR_OTHER;
  PMPI_Comm_call_errhandler(mpi, code);
  return code;
}

}  // namespace tutti::mpi

extern "C" TUTTI_API int MPI_Comm_free(MPI_Comm* comm) { return tutti::mpi::release(comm, PMPI_Comm_free); }
extern "C" TUTTI_API int MPI_Comm_disconnect(MPI_Comm* comm) { return tutti::mpi::release(comm, PMPI_Comm_disconnect); }

// Collectives that attribute destructors make inside PMPI_Finalize go to MPI, on every rank alike.
extern "C" TUTTI_API int MPI_Finalize() {
  using namespace tutti::mpi;
  registry().finalizing = true;
  while (!registry().all.empty()) detach(registry().all.begin()->first, 0, nullptr, nullptr);
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0 && logs_info())
    std::fprintf(stderr, "tutti: %llu collectives handled, %llu passed to MPI\n",
                 static_cast<unsigned long long>(registry().handled),
                 static_cast<unsigned long long>(passed_to_mpi.load()));
  return PMPI_Finalize();
}
