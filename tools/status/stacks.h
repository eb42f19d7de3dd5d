// A process's stack, through whichever debugger the machine has. That stops the process for a moment.
#pragma once

#include <string>

namespace tutti::tools {

// Or why there is none.
std::string stack_of(int pid);

}  // namespace tutti::tools
