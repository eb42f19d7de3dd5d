// Writes and reads records that list their members in fields(): numbers as they lie in memory, and lists after their
// length. What is read may be anything, and never makes a list longer than the bytes that are left.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>

namespace tutti::core {

template <class Field>
void put_field(std::string& bytes, Field& field) {
  if constexpr (std::is_scalar_v<Field>) {
    bytes.append(reinterpret_cast<const char*>(&field), sizeof field);
  } else if constexpr (requires { field.fields(); }) {
    std::apply([&](auto&... member) { (put_field(bytes, member), ...); }, field.fields());
  } else {
    const auto length = static_cast<uint32_t>(field.size());
    put_field(bytes, length);
    for (auto& item : field) put_field(bytes, item);
  }
}

template <class Field>
bool take_field(std::string_view& bytes, Field& field) {
  if constexpr (std::is_scalar_v<Field>) {
    if (bytes.size() < sizeof field) return false;
    std::memcpy(&field, bytes.data(), sizeof field);
    bytes.remove_prefix(sizeof field);
    return true;
  } else if constexpr (requires { field.fields(); }) {
    return std::apply([&](auto&... member) { return (take_field(bytes, member) && ...); }, field.fields());
  } else {
    uint32_t length = 0;
    if (!take_field(bytes, length) || length > bytes.size()) return false;
    for (field.clear(); field.size() < length;)
      if (field.push_back({}); !take_field(bytes, field.back())) return false;
    return true;
  }
}

}  // namespace tutti::core
