// What the back end does about links at its start, while the job can still be left to MPI. Each gives what is wrong, or
// "", and the collective ones may throw Failure.
#pragma once

#include <tutti/tutti.h>

#include <string>

namespace tutti::preload {

// Where links could take much of the program's allowance, raises the limit by what they need.
std::string reserve_descriptors();
// Collective. Makes every link of a small job, and those of a barrier in a large one.
std::string make_links(tutti_comm* context);
// Collective. MPI may have a fabric that Tutti cannot use, and the job would then be slower than under MPI alone.
std::string race_with_mpi(tutti_comm* context);

}  // namespace tutti::preload
