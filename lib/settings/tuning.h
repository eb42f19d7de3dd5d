// The tuning file: the cost model's parameters as "name = value" lines, after one that gives the format's version.
#pragma once

#include <string>
#include <string_view>

#include "collectives/cost.h"
#include "lib/base/clock.h"

namespace tutti::core {

// What the file leaves out keeps its value in `costs`. Errors are TUTTI_ERR_SETTING, and name the file and the line.
plan::Costs parse_tuning(std::string_view contents, const std::string& file, plan::Costs costs = {});
// An empty name stands for a file that gives nothing. `timeout` limits the wait for the writer of a pipe.
plan::Costs load_tuning(const std::string& file, Duration timeout = kForever, const plan::Costs& costs = {});
// For `costs`: what a file leaves out is then negative, which it cannot give.
inline constexpr plan::Costs kNoCosts{{-1, -1, -1, -1}, {-1, -1, -1, -1}, {-1, -1, -1, -1}};
plan::LinkCost fill_in(const plan::LinkCost& given, const plan::LinkCost& rest);
// Whether only one process can read it. A device counts too: it is what launchers give most ranks as standard input.
bool is_pipe(const std::string& file);

// A whole file, with the lines of these transports.
std::string tuning_text(const plan::Costs& costs, const std::vector<std::string>& transports = {"shm", "verbs", "tcp"});

}  // namespace tutti::core
