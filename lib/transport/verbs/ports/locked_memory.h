// The kernel's limit on memory that cards may pin for this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tutti::core {

struct LockedMemory {
  std::optional<uint64_t> limit;  // none if it is unlimited, or the process is privileged to ignore it
  uint64_t pinned = 0;            // by anyone in the process; 0 without a limit
  int process = 0;
  bool beside_mpi = false;  // which fails when it cannot pin, where Tutti would copy

  static LockedMemory now();
  // What Tutti may pin in all.
  uint64_t share() const { return limit ? *limit / (beside_mpi ? 2 : 1) : UINT64_MAX; }
  // "the locked-memory limit is 8 MiB; raise it with ..."
  std::string advice() const;
};

}  // namespace tutti::core
