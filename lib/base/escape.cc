#include "lib/base/escape.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstdio>

namespace tutti::core {
namespace {

constexpr char32_t kNotUtf8 = 0x110000;

// Takes one character off the front, or one byte of what is none.
std::pair<char32_t, std::string_view> take_character(std::string_view& rest) {
  constexpr std::array<char32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  const auto first = static_cast<uint8_t>(rest[0]);
  const size_t length = std::countl_one(first);
  char32_t code = first & 0x7f >> length;
  bool valid = length != 1 && length < kLeast.size() && length <= rest.size();
  for (size_t at = 1; valid && at < length; ++at) {
    valid = (rest[at] & 0xc0) == 0x80;
    code = code << 6 | (rest[at] & 0x3f);
  }
  valid = valid && code >= kLeast.at(length) && code < kNotUtf8 && (code < 0xd800 || code > 0xdfff);
  const std::string_view bytes = rest.substr(0, valid && length ? length : 1);
  rest.remove_prefix(bytes.size());
  return {valid ? code : kNotUtf8, bytes};
}

bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string escape(const char* prefix, int digits, unsigned value) {
  std::array<char, 16> written{};
  std::snprintf(written.data(), written.size(), "%s%0*x", prefix, digits, value);
  return written.data();
}

}  // namespace

std::string printable(std::string_view name) {
  std::string safe;
  while (!name.empty()) {
    const auto [code, bytes] = take_character(name);
    if (code != kNotUtf8 && !is_control(code))
      safe += bytes;
    else
      for (const char byte : bytes) safe += escape("\\x", 2, static_cast<uint8_t>(byte));
  }
  return safe;
}

std::string json_string(std::string_view name) {
  std::string quoted = "\"";
  while (!name.empty()) {
    const auto [code, bytes] = take_character(name);
    if (code == kNotUtf8 || is_control(code))
      quoted += escape("\\u", 4, code == kNotUtf8 ? 0xfffd : code);
    else
      quoted.append(code == '"' || code == '\\' ? "\\" : "").append(bytes);
  }
  return quoted + '"';
}

}  // namespace tutti::core
