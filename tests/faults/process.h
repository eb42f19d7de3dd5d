// What a rank does to its own process, and finds in it, apart from calling Tutti.
#pragma once

#include <string>

namespace faults {

// "descriptors=3 threads=1 mappings=0 handlers=0 heap=81920", where the mappings are those of Tutti's shared memory.
// It leaves out the descriptor and the two threads of one watch on pinned buffers, which lasts as long as the process.
std::string census();
// Makes "memfd_create", or else access to other processes, fail with EPERM, as a container's filter would.
void deny(const std::string& what);
// From now on a signal that restarts no system call comes every 200 microseconds.
void start_signals();
long signals_taken();
// Moves one of the queue pairs, if there are any, to the error state, as a card does when it gives up.
void break_queue_pair(unsigned choice);

}  // namespace faults
