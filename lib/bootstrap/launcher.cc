#include "lib/bootstrap/launcher.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "lib/base/parse.h"
#include "lib/net/socket.h"

namespace tutti::core {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::string(trim(value)) : "";
}

bool is_set(const char* name) { return !variable(name).empty(); }

std::optional<int> number(const char* name) {
  const std::string value = variable(name);
  if (value.empty()) return {};
  const auto parsed = parse_integer(value, 0, INT32_MAX);
  if (!parsed) fail(TUTTI_ERR_SETTING, name, " is \"", value, "\"; it must be a number", hidden_cause(value));
  return static_cast<int>(*parsed);
}

// A launcher's account of the job, and where it stands.
struct Claim {
  Launch launch;
  std::string source;
};

std::optional<Claim> claim(const char* rank, const char* size) {
  if (!is_set(rank) || !is_set(size)) return {};
  return Claim{{number(rank), number(size)}, text(rank, "=", variable(rank), " and ", size, "=", variable(size))};
}

Launch::Hosts hosts_by(const char* local_size, const Launch& launch) {
  if (const auto local = number(local_size)) return local < launch.size ? Launch::Hosts::several : Launch::Hosts::one;
  if (const auto nodes = number("SLURM_STEP_NUM_NODES")) return nodes > 1 ? Launch::Hosts::several : Launch::Hosts::one;
  return Launch::Hosts::unknown;
}

std::string job_name(const char* job, const char* step) {
  return is_set(job) ? variable(job) + "." + variable(step) : "";
}

// Of a list such as "gpu[07-09,12]-ib,cpu3".
std::string first_host(std::string_view list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

std::optional<Claim> open_mpi() {
  auto found = claim("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  if (!found) return {};
  found->launch.hosts = hosts_by("OMPI_COMM_WORLD_LOCAL_SIZE", found->launch);
  found->launch.job = job_name("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports");
  if (is_set("PMIX_RANK")) found->launch.store = pmix_store;
  return found;
}

// Hydra gives no job a name, but each rank holds a socket to the host's proxy, even from behind a wrapper script.
pid_t proxy_process(int socket) {
  ucred proxy{};
  socklen_t size = sizeof proxy;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &proxy, &size) == 0 ? proxy.pid : 0;
}

// Hydra, which is MPICH's and Intel's mpiexec, and Flux. Slurm, which sets PMI_JOBID, has a function of its own.
std::optional<Claim> pmi(bool placed, InitDeadline& deadline) {
  auto found = claim("PMI_RANK", "PMI_SIZE");
  const bool by_port = !found && !placed && is_set("PMI_PORT") && is_set("PMI_ID");
  if (by_port) {
    const Store& store = pmi_store(deadline);
    found = {{store.rank(), store.size()}, text("the launcher at PMI_PORT=", variable("PMI_PORT"))};
  }
  if (!found) return {};
  Launch& launch = found->launch;
  launch.hosts = hosts_by("MPI_LOCALNRANKS", launch);
  launch.job = job_name("SLURM_JOB_ID", "SLURM_STEP_ID");
  if (by_port) launch.local_job = variable("PMI_PORT");
  const auto socket = number("PMI_FD");
  if (by_port || socket) launch.store = pmi_store;
  if (!socket) return found;
  if (const pid_t proxy = proxy_process(*socket)) launch.local_job = text("proxy ", proxy);
  if (!in_this_network(*socket)) launch.hosts = Launch::Hosts::unknown;
  return found;
}

// A batch script has SLURM_PROCID and SLURM_NTASKS although it is one process, so only a step's own variables count.
std::optional<Claim> slurm() {
  auto found = claim("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  if (!found) return {};
  Launch& launch = found->launch;
  launch.hosts = hosts_by("", launch);
  launch.job = job_name("SLURM_JOB_ID", "SLURM_STEP_ID");
  if (const std::string host = first_host(variable("SLURM_STEP_NODELIST")); !host.empty())
    launch.first_node = {host, number("SLURM_JOB_ID").value_or(0) * 97UL + number("SLURM_STEP_ID").value_or(0),
                         "SLURM_STEP_NODELIST"};
  // Slurm's PMI serves one client in a task's life, so an MPI that is there must have it.
  if (const auto socket = number("PMI_FD"); socket && !mpi_is_loaded()) {
    launch.store = pmi_store;
    if (!in_this_network(*socket)) launch.hosts = Launch::Hosts::unknown;
  } else if (variable("PMIX_NAMESPACE").starts_with("slurm.")) {
    launch.store = pmix_store;
  }
  return found;
}

// The innermost comes first: mpirun and Flux start their daemons through srun.
std::optional<Claim> process_manager(bool placed, InitDeadline& deadline) {
  if (auto found = open_mpi()) return found;
  const bool slurms_pmi = is_set("PMI_JOBID") && !is_set("MPI_LOCALNRANKS") && !is_set("FLUX_JOB_ID");
  if (auto found = slurms_pmi ? slurm() : std::nullopt) return found;
  if (auto found = pmi(placed, deadline)) return found;
  if (auto found = slurm()) return found;
  if (placed || !is_set("PMIX_RANK") || !is_set("PMIX_NAMESPACE")) return {};
  const Store& store = pmix_store(deadline);
  return Claim{{.rank = store.rank(), .size = store.size(), .job = variable("PMIX_NAMESPACE"), .store = pmix_store},
               text("the PMIx server of PMIX_NAMESPACE=", variable("PMIX_NAMESPACE"))};
}

// RANK and WORLD_SIZE come from torchrun, from scripts that copy a process manager's numbers or start several ranks in
// each of its tasks, and from environments in which somebody has left them.
Launch innermost(bool placed, InitDeadline& deadline) {
  auto torch = claim("RANK", "WORLD_SIZE");
  const bool by_torchrun = torch && is_set("TORCHELASTIC_RUN_ID");
  auto outer = by_torchrun ? std::nullopt : process_manager(placed, deadline);
  if (outer) outer->launch.managed = true;
  if (!torch) return outer ? outer->launch : Launch{};
  Launch& launch = torch->launch;
  if (outer && outer->launch.size == launch.size && outer->launch.rank == launch.rank) return outer->launch;
  if (outer && outer->launch.size > 1 && outer->launch.size >= launch.size) {
    if (placed) return outer->launch;
    fail(TUTTI_ERR_SETTING, torch->source, " disagree with ", outer->source, ", by which this is rank ",
         outer->launch.rank.value_or(0), " of ", outer->launch.size.value_or(1),
         "; unset RANK and WORLD_SIZE, or settle it with TUTTI_RANK and TUTTI_SIZE");
  }
  launch.hosts = hosts_by("LOCAL_WORLD_SIZE", launch);
  // A job that is larger than its step may reach beyond the step's node.
  if (launch.hosts == Launch::Hosts::one && !is_set("LOCAL_WORLD_SIZE")) launch.hosts = Launch::Hosts::unknown;
  launch.job = job_name("TORCHELASTIC_RUN_ID", "");
  return launch;
}

}  // namespace

Launch read_launch(bool placed, InitDeadline& deadline) {
  Launch launch = innermost(placed, deadline);
  if (launch.local_job.empty()) launch.local_job = launch.job.empty() ? text(getppid()) : launch.job;
  if (const std::string host = variable("MASTER_ADDR"); !host.empty())
    launch.master = {host, static_cast<uint64_t>(number("MASTER_PORT").value_or(29500)), "MASTER_ADDR"};
  return launch;
}

}  // namespace tutti::core
