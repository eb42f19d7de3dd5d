// What tutti-info says about RDMA.
#pragma once

#include <string>

#include "lib/transport/verbs/settings.h"

namespace tutti::core {

// Lines on this host's ports and GIDs, the choice among them, locked memory, and what to mend. Problems are reported
// and not thrown.
std::string verbs_report(const VerbsSettings& settings);

}  // namespace tutti::core
