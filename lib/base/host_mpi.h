// The MPI that shares this process, if any. It has its own registration cache, and draws on the same limits.
#pragma once

#include <optional>
#include <string>

namespace tutti::core {

// The first line of MPI_Get_library_version, with single spaces. It finds an MPI that was opened with RTLD_LOCAL too.
std::optional<std::string> host_mpi_version();

}  // namespace tutti::core
