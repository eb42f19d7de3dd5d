// Gives each MPI intracommunicator a Tutti communicator on first use, and frees it with the MPI one.
#pragma once

#include <mpi.h>
#include <tutti/tutti.h>

#include <atomic>

namespace tutti::mpi {

struct Attached {
  tutti_comm* comm = nullptr;  // null where every rank leaves this communicator to MPI
  int rank = 0, size = 0;
  uint64_t handled = 0;
};

// Collective the first time. Null for a communicator that gets no record, such as an intercommunicator.
Attached* attach(MPI_Comm mpi);

// Whenever a communicator is freed, because MPI may reuse its handle.
inline std::atomic<uint64_t> detachments{0};

// Null for a communicator that Tutti does not serve.
inline Attached* attached(MPI_Comm mpi) {
  static thread_local struct {
    MPI_Comm mpi;
    uint64_t detachments;
    Attached* attached;
  } last __attribute__((tls_model("initial-exec")));
  const uint64_t now = detachments.load(std::memory_order_acquire);
  if (!last.attached || last.mpi != mpi || last.detachments != now) [[unlikely]]
    last = {mpi, now, attach(mpi)};
  return last.attached && last.attached->comm ? last.attached : nullptr;
}

inline std::atomic<uint64_t> passed_to_mpi{0};

// Prints the failure, and hands it to the communicator's error handler.
int report(MPI_Comm mpi, tutti_status status);

}  // namespace tutti::mpi
