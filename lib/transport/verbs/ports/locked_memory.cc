#include "lib/transport/verbs/ports/locked_memory.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "lib/base/error.h"
#include "lib/base/host_mpi.h"

namespace tutti::core {
namespace {

// A capability held inside a user namespace does not lift the limit.
bool in_first_user_namespace() {
  uint64_t inside = 0, outside = 0, count = UINT32_MAX;
  std::ifstream("/proc/self/uid_map") >> inside >> outside >> count;
  return count == UINT32_MAX;
}

}  // namespace

LockedMemory LockedMemory::now() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {.process = getpid()};
  uint64_t pinned_kib = 0, capabilities = 0;
  std::ifstream status("/proc/self/status");
  status.imbue(std::locale::classic());
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> std::dec >> pinned_kib;
    if (word == "CapEff:") status >> std::hex >> capabilities;
  }
  if ((capabilities >> CAP_IPC_LOCK & 1) && in_first_user_namespace()) return {.process = getpid()};
  static const bool beside_mpi = host_mpi_version().has_value();
  return {limit.rlim_cur, pinned_kib << 10, getpid(), beside_mpi};
}

std::string LockedMemory::advice() const {
  if (!limit) return "locked memory is not limited, so the machine or the card has run out";
  return text("the locked-memory limit is ", size_text(*limit),
              pinned ? text(", ", size_text(pinned), " of it in use") : "",
              beside_mpi ? ", and half is left to MPI" : "",
              "; raise it with ulimit -l unlimited (in Docker, --ulimit memlock=-1)");
}

}  // namespace tutti::core
