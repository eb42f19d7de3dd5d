#include "lib/mpi/preload/abi/host.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "lib/base/parse.h"

namespace tutti::preload {
namespace {

constexpr Abi kOpenMpi{.handle_mask = UINT64_MAX,
                       .in_place = 1,
                       .status_ignore = 0,
                       .any_source = -1,
                       .proc_null = -2,
                       .status_bytes = 24,
                       .status_error = 8,
                       .error_argument = 13,
                       .error_truncate = 15,
                       .error_other = 16,
                       .error_in_status = 18,
                       .error_no_memory = 39,
                       .first_combiner = 0,
                       .order_c = 0,
                       .distribute_block = 0,
                       .distribute_none = 2,
                       .default_distribution = -1};

constexpr Abi kMpich{.handle_mask = UINT32_MAX,
                     .in_place = -1,
                     .status_ignore = 1,
                     .any_source = -2,
                     .proc_null = -1,
                     .status_bytes = 20,
                     .status_error = 16,
                     .error_argument = 12,
                     .error_truncate = 14,
                     .error_other = 15,
                     .error_in_status = 17,
                     .error_no_memory = 34,
                     .first_combiner = 1,
                     .order_c = 56,
                     .distribute_block = 121,
                     .distribute_none = 123,
                     .default_distribution = -49767};

}  // namespace

// The program may hold the object itself, by a copy relocation, so it is searched first.
Handle Host::predefined(const char* symbol, Handle number) const {
  if (!front.open_mpi) return number;
  void* object = dlsym(RTLD_DEFAULT, symbol);
  return reinterpret_cast<Handle>(object ? object : front.find(symbol));
}

bool Host::tolerates_faults() const {
  if (const auto* enabled = reinterpret_cast<const bool*>(predefined("ompi_ftmpi_enabled", 0))) return *enabled;
  constexpr std::array kSwitches{"MPIR_CVAR_ENABLE_FT", "MPIR_PARAM_ENABLE_FT", "MPICH_ENABLE_FT",
                                 "I_MPI_FAULT_CONTINUE"};
  return !front.open_mpi && std::ranges::any_of(kSwitches, [](const char* name) {
    const char* value = std::getenv(name);
    return value && *value && core::parse_switch(value).value_or(true);
  });
}

void adopt_host(const Front& front) {
  static_cast<Abi&>(host) = front.open_mpi ? kOpenMpi : kMpich;
  host.front = front;
#define FIND(name) host.name = {front.find("PMPI_" #name)};
  HOST_FUNCTIONS(FIND)
#undef FIND
  if (front.open_mpi) host.progress = {front.find("opal_progress")};
  host.world = host.predefined("ompi_mpi_comm_world", 0x44000000);
  host.self = host.predefined("ompi_mpi_comm_self", 0x44000001);
  host.null_comm = host.predefined("ompi_mpi_comm_null", 0x04000000);
  host.null_request = host.predefined("ompi_request_null", 0x2c000000);
  host.empty_request = host.predefined("ompi_request_empty", 0);
  host.null_type = host.predefined("ompi_mpi_datatype_null", 0x0c000000);
  host.null_op = host.predefined("ompi_mpi_op_null", 0x18000000);
  host.null_info = host.predefined("ompi_mpi_info_null", 0x1c000000);
  host.byte = host.predefined("ompi_mpi_byte", 0x4c00010d);
  host.Comm_rank(host.world, &host.rank);
  host.Comm_size(host.world, &host.size);
}

int copy_no_attribute(Word /*object*/, int /*key*/, void* /*context*/, void* /*value*/, void* /*copy*/, int* copied) {
  *copied = 0;
  return kSuccess;
}

}  // namespace tutti::preload
