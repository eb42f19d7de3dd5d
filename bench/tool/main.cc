// tutti-bench: starts the ranks if asked to, and runs one command on each.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "bench/tool/commands.h"

using namespace tutti::bench;

namespace {

int run(const Options& options) {
  int rank = -1;
  try {
    tutti::Communicator comm;
    rank = comm.rank();
    (options.command == "check" ? check : options.command == "tune" ? tune : sweep)(comm, options);
    return 0;
  } catch (const std::exception& error) {
    // What every rank meets alike is said once.
    const auto* own = dynamic_cast<const tutti::Error*>(&error);
    if (rank <= 0 || (own && own->status() != TUTTI_ERR_ARGUMENT))
      std::fprintf(stderr, "tutti-bench: %s\n", error.what());
    return 1;
  }
}

// One core each, if there are enough.
void bind_to_core(int rank, int size) {
  cpu_set_t allowed, one;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < size) return;
  CPU_ZERO(&one);
  const int each = CPU_COUNT(&allowed) / size;
  for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &allowed) && seen++ / each == rank) CPU_SET(cpu, &one);
  sched_setaffinity(0, sizeof one, &one);
}

int run_local(const Options& options) {
  // The ranks meet as the children of this process, whatever started it.
  for (const char* name :
       {"TUTTI_RENDEZVOUS", "MASTER_ADDR", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_FD", "SLURM_PROCID"})
    unsetenv(name);
  setenv("TUTTI_SIZE", std::to_string(options.local).c_str(), 1);
  for (int rank = 0; rank < options.local; ++rank) {
    const pid_t child = fork();
    if (child < 0)
      return std::fprintf(stderr, "tutti-bench: cannot start rank %d: %s\n", rank, std::strerror(errno)), 1;
    if (child > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("TUTTI_RANK", std::to_string(rank).c_str(), 1);
    bind_to_core(rank, options.local);
    return run(options);
  }
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status != 0;
  return failed;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  try {
    options = parse_options(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tutti-bench: %s\nTry tutti-bench --help.\n", error.what());
    return 2;
  }
  if (options.command == "help") return std::fputs(kUsage, stdout) < 0;
  if (options.command == "version") return std::printf("tutti-bench %s\n", tutti_version()) < 0;
  setenv("TUTTI_COMPRESS", "0", 0);  // its data is regular, and it is the network that is to be measured
  return options.local ? run_local(options) : run(options);
}
