// What Tutti sees of this machine, and what is wrong with it.
#pragma once

#include <string>

namespace tutti::tools {

// Throws if a setting is bad.
std::string describe_machine();

}  // namespace tutti::tools
