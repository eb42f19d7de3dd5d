#include "lib/bootstrap/cores.h"

#include <map>

namespace tutti::core {

Cores Cores::of_this_thread(uint64_t kernel) {
  Cores cores{kernel, {}, cpu_quota()};
  cpu_set_t cpus;
  const bool known = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) cores.allowed[cpu] = !known || CPU_ISSET(cpu, &cpus);
  return cores;
}

Sharing share_cores(std::span<const Cores> all, int rank) {
  struct Machine {
    size_t ranks = 0;
    decltype(Cores::allowed) allowed;
    std::map<uint32_t, int> by_group;

    size_t on_a_core() const { return (ranks - 1) / std::max<size_t>(allowed.count(), 1) + 1; }
    bool rations(CpuQuota quota) { return quota.cores > 0 && static_cast<float>(by_group[quota.group]) > quota.cores; }
  };
  const Cores& mine = all[rank];
  std::map<uint64_t, Machine> machines;
  size_t confined = 0;  // to this rank's cores
  for (const Cores& one : all) {
    Machine& machine = machines[one.kernel];
    ++machine.ranks;
    ++machine.by_group[one.quota.group];
    machine.allowed |= one.allowed;
    confined += one.kernel == mine.kernel && (one.allowed & ~mine.allowed).none();
  }
  Machine& here = machines[mine.kernel];
  Sharing sharing{.ranks = static_cast<int>(here.ranks), .rationed = here.rations(mine.quota)};
  sharing.crowded = here.on_a_core() > 1 || confined > mine.allowed.count();
  for (const auto& entry : machines)
    sharing.most_on_a_core = std::max(sharing.most_on_a_core, entry.second.on_a_core());
  return sharing;
}

}  // namespace tutti::core
