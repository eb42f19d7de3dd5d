#include "lib/base/parse.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

// A number and the unit that follows it.
std::optional<std::pair<double, std::string>> quantity(std::string_view value) {
  value = trim(value);
  double number = 0;
  const auto [rest, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return {};
  return std::pair(number, lower(trim(value.substr(rest - value.data()))));
}

size_t edits(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j)
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])}));
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view value) {
  // With those that come along from web pages and word processors: no-break, thin, wide and of no width.
  constexpr std::array<std::string_view, 10> kBlanks{" ",      "\t",     "\r",     "\n",     "\u00a0",
                                                     "\u2009", "\u200b", "\u202f", "\u3000", "\ufeff"};
  for (size_t before = 0; std::exchange(before, value.size()) != value.size();) {
    for (const std::string_view blank : kBlanks) {
      while (value.starts_with(blank)) value.remove_prefix(blank.size());
      while (value.ends_with(blank)) value.remove_suffix(blank.size());
    }
  }
  return value;
}

std::string_view unquote(std::string_view value) {
  value = trim(value);
  using Pair = std::pair<std::string_view, std::string_view>;
  for (const auto& [open, close] : {Pair{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}})
    if (value.size() >= 2 * open.size() && value.starts_with(open) &&
        value.find(close, open.size()) == value.size() - close.size())
      return trim(value.substr(open.size(), value.size() - 2 * open.size()));
  return value;
}

std::string hidden_cause(std::string_view value) {
  const auto plain = [](char letter) { return (letter >= ' ' && letter <= '~') || letter == '\t'; };
  const size_t at = std::ranges::find_if_not(value, plain) - value.begin();
  if (at == value.size()) return "";
  return text(" (character ", at + 1, " of \"", value.substr(0, 80), "\" is not printable ASCII; type it afresh)");
}

std::string lower(std::string_view value) {
  std::string result(value);
  for (char& letter : result)
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  return result;
}

std::vector<std::string_view> split(std::string_view list, char separator) {
  std::vector<std::string_view> items;
  for (size_t start = 0, end = 0; start <= list.size(); start = end + 1) {
    end = std::min(list.find(separator, start), list.size());
    if (const auto item = trim(list.substr(start, end - start)); !item.empty()) items.push_back(item);
  }
  return items;
}

std::optional<int64_t> parse_integer(std::string_view value, int64_t least, int64_t most) {
  value = trim(value);
  int64_t number = 0;
  const auto [rest, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error != std::errc() || rest != value.data() + value.size() || number < least || number > most) return {};
  return number;
}

std::optional<double> parse_number(std::string_view value) {
  const auto given = quantity(value);
  return given && given->second.empty() ? std::optional(given->first) : std::nullopt;
}

std::optional<bool> parse_switch(std::string_view value) {
  const std::string word = lower(trim(value));
  if (word == "1" || word == "on" || word == "yes" || word == "true") return true;
  if (word == "0" || word == "off" || word == "no" || word == "false") return false;
  return {};
}

std::optional<uint64_t> parse_size(std::string_view value) {
  const auto given = quantity(value);
  if (!given) return {};
  auto [bytes, unit] = *given;
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    unit.erase(0, 1);
    if (power == std::string_view::npos || !(unit.empty() || unit == "b" || unit == "ib")) return {};
    bytes = std::floor(std::ldexp(bytes, 10 * static_cast<int>(power + 1)));
  }
  if (bytes != std::floor(bytes) || bytes > 0x1p53) return {};
  return static_cast<uint64_t>(bytes);
}

std::optional<Duration> parse_duration(std::string_view value) {
  if (lower(trim(value)) == "off") return kForever;
  const auto given = quantity(value);
  if (!given) return {};
  const auto& [number, unit] = *given;
  const double scale = unit == "ms"                   ? 1e6
                       : unit == "s"                  ? 1e9
                       : unit == "m" || unit == "min" ? 60e9
                       : unit == "h"                  ? 3600e9
                                                      : 0;
  if (number * scale < 1e6) return {};
  return Duration(static_cast<int64_t>(std::min(number * scale, static_cast<double>(kForever.count()))));
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  return *std::ranges::min_element(candidates, {},
                                   [&](const std::string& candidate) { return edits(word, candidate); });
}

}  // namespace tutti::core
