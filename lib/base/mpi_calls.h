// MPI's collectives by name, for the preload and for the setting that lists some.
#pragma once

#include <algorithm>
#include <array>

#include "lib/base/parse.h"

namespace tutti::core {

// clang-format off
inline constexpr std::array kMpiCollectives{
  "barrier", "bcast", "allgather", "gather", "scatter", "alltoall",
  "allgatherv", "gatherv", "scatterv", "alltoallv", "alltoallw",
  "allreduce", "reduce", "scan", "exscan", "reduce_scatter_block", "reduce_scatter",
  "neighbor_allgather", "neighbor_allgatherv", "neighbor_alltoall", "neighbor_alltoallv", "neighbor_alltoallw"};
// clang-format on

// A bit for each of those that the list names. Any form of a call stands for all its forms.
inline std::optional<uint32_t> parse_mpi_collectives(std::string_view list) {
  uint32_t named = 0;
  for (const std::string_view item : split(list, ',')) {
    std::string name = lower(unquote(item));
    if (name.starts_with("mpi_")) name.erase(0, 4);
    if (name.ends_with("_c")) name.resize(name.size() - 2);
    if (name.ends_with("_init")) name.resize(name.size() - 5);
    if (name.starts_with('i')) name.erase(0, 1);
    const auto* kind = std::ranges::find(kMpiCollectives, name == "broadcast" ? "bcast" : name);
    if (kind != kMpiCollectives.end())
      named |= 1U << (kind - kMpiCollectives.begin());
    else if (name == "all")
      named = ~0U;
    else if (name != "none")
      return {};
  }
  return named;
}

}  // namespace tutti::core
