#include "lib/bootstrap/launcher.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>

#include "lib/base/error.h"
#include "lib/settings/values.h"

namespace tutti::core {
namespace {

struct Launcher {
  const char *rank, *size, *local_size;
  const char *job, *step;
};

// The innermost comes first: torchrun and mpirun are often started by srun. A batch script has SLURM_PROCID and
// SLURM_NTASKS although it is one process, so only a step's own variables count.
constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID", ""},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE",
     "OMPI_MCA_orte_precondition_transports"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_JOB_ID", "SLURM_STEP_ID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", "SLURM_JOB_ID", "SLURM_STEP_ID"},
};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::string(trim(value)) : "";
}

std::optional<int> number(const char* name) {
  const std::string value = variable(name);
  if (value.empty()) return {};
  const auto parsed = parse_integer(value, 0, INT32_MAX);
  if (!parsed) fail(TUTTI_ERR_SETTING, name, " is \"", value, "\"; it must be a number");
  return static_cast<int>(*parsed);
}

// Hydra gives no job a name, but each rank holds a socket to the host's proxy, even from behind a wrapper script.
pid_t starter() {
  ucred proxy{};
  socklen_t size = sizeof proxy;
  const auto socket = number("PMI_FD");
  return socket && getsockopt(*socket, SOL_SOCKET, SO_PEERCRED, &proxy, &size) == 0 && proxy.pid ? proxy.pid
                                                                                                 : getppid();
}

}  // namespace

Launch read_launch() {
  Launch launch;
  for (const Launcher& launcher : kLaunchers) {
    if (variable(launcher.rank).empty() || variable(launcher.size).empty()) continue;
    launch.rank = number(launcher.rank);
    launch.size = number(launcher.size);
    const auto local_size = number(launcher.local_size);
    launch.spans_hosts = local_size ? local_size < launch.size : number("SLURM_STEP_NUM_NODES") > 1;
    if (const std::string job = variable(launcher.job); !job.empty()) launch.job = job + "." + variable(launcher.step);
    break;
  }
  launch.local_job = launch.job.empty() ? text(starter()) : launch.job;
  if (const std::string host = variable("MASTER_ADDR"); !host.empty()) {
    const bool bare_v6 = host.find(':') != std::string::npos && !host.starts_with('[');
    launch.rendezvous = text(bare_v6 ? "[" + host + "]" : host, ":", number("MASTER_PORT").value_or(29500) + 1L);
  }
  return launch;
}

}  // namespace tutti::core
