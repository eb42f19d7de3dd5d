// The settings that the preload itself acts on.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "lib/mpi/preload/collectives/call.h"

namespace tutti::preload {

using Seconds = std::chrono::duration<double>;

struct Options {
  uint32_t passed = 0;  // a bit for each Kind
  bool warns = true, summarizes = false, reports = false, host_buffers = false, has_timeout = false;
  Seconds roll_call_time{20};  // with a rank that does not answer at the start

  bool passes(CallKind kind) const { return passed >> static_cast<int>(kind) & 1; }
};

inline Options options;

// Where the preload's defaults differ from the library's, for tutti_options.settings.
std::string default_settings();
// A bad value counts as none, and tutti_init will refuse it.
std::string setting(const char* name);
bool program_is_excluded();
void read_options();
// Where the report goes; "" is stderr.
std::string report_path();

}  // namespace tutti::preload
