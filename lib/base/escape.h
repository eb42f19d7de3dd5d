// Keeps names that came from a user or a job, whatever bytes they hold, mere text where they are written.
#pragma once

#include <string>
#include <string_view>

namespace tutti::core {

// For a terminal or a log: control characters, those that reorder text, and bytes that are not UTF-8 become \xNN.
std::string printable(std::string_view name);
// With its quotes. A byte that is not UTF-8 becomes U+FFFD.
std::string json_string(std::string_view name);
inline std::string json_string_or_null(std::string_view name) { return name.empty() ? "null" : json_string(name); }

}  // namespace tutti::core
