// Parsers for the values that people type. Each gives nothing if the text has another form or is out of range.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/clock.h"

namespace tutti::core {

std::string_view trim(std::string_view value);
std::string_view unquote(std::string_view value);  // trimmed, and without a pair of quotes around it
// The end of a complaint about a value with a character that only looks right, or cannot be seen. Else empty.
std::string hidden_cause(std::string_view value);
std::string lower(std::string_view value);
std::vector<std::string_view> split(std::string_view list, char separator);  // trimmed, without empty items

std::optional<int64_t> parse_integer(std::string_view value, int64_t least, int64_t most);
std::optional<double> parse_number(std::string_view value);      // finite, and 0 or more
std::optional<bool> parse_switch(std::string_view value);        // 1, on, yes, true, and their opposites
std::optional<uint64_t> parse_size(std::string_view value);      // 4096, 64k, 1.2G, 64MB, 64MiB: all powers of two
std::optional<Duration> parse_duration(std::string_view value);  // 500ms, 30s, 10m, 2h, off

// The candidate that is the fewest edits away.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace tutti::core
