#include "lib/control/messages.h"

#include <algorithm>
#include <cstring>

#include "lib/net/crypto.h"

namespace tutti::core::message {
namespace {

// A byte for the kind, then the fields: numbers as they lie in memory, and lists after their length.

template <class Field>
void put(std::string& frame, const Field& field) {
  if constexpr (std::is_arithmetic_v<Field>) {
    frame += bytes_of(field);
  } else {
    put(frame, static_cast<uint32_t>(field.size()));
    for (const auto item : field) put(frame, item);
  }
}

template <class Field>
bool take(std::string_view& frame, Field& field) {
  if constexpr (std::is_arithmetic_v<Field>) {
    if (frame.size() < sizeof field) return false;
    std::memcpy(&field, frame.data(), sizeof field);
    frame.remove_prefix(sizeof field);
    return true;
  } else {
    uint32_t length = 0;
    if (!take(frame, length) || length > frame.size() / sizeof field[0]) return false;
    field.resize(length);
    return std::ranges::all_of(field, [&](auto& item) { return take(frame, item); });
  }
}

template <class Message>
bool ranks_exist(const Message& message, int size) {
  const auto exists = [&](int rank) { return rank >= 0 && rank < size; };
  if constexpr (std::is_same_v<Message, Death>) return exists(message.rank);
  if constexpr (std::is_same_v<Message, Revoke>)
    return message.status > 0 && (message.culprit == -1 || exists(message.culprit));
  if constexpr (std::is_same_v<Message, GiveUp>) return message.status > 0;
  if constexpr (std::is_same_v<Message, StallReply>) return exists(message.culprit);
  if constexpr (requires { message.ballot; })
    if (!exists(static_cast<int32_t>(message.ballot))) return false;
  if constexpr (std::is_same_v<Message, Vote>) return std::ranges::all_of(message.accepted, exists);
  if constexpr (requires { message.survivors; }) return std::ranges::all_of(message.survivors, exists);
  return true;
}

template <size_t kIndex = 0>
std::optional<Any> decode_as(size_t kind, std::string_view frame, int size) {
  if constexpr (kIndex < std::variant_size_v<Any>) {
    if (kind != kIndex) return decode_as<kIndex + 1>(kind, frame, size);
    std::variant_alternative_t<kIndex, Any> message{};
    const bool whole = std::apply([&](auto&... field) { return (take(frame, field) && ...); }, message.fields());
    if (whole && frame.empty() && ranks_exist(message, size)) return message;
  }
  return {};
}

}  // namespace

std::string encode(Any message) {
  std::string frame(1, static_cast<char>(message.index()));
  std::visit([&](auto& one) { std::apply([&](auto&... field) { (put(frame, field), ...); }, one.fields()); }, message);
  return frame;
}

std::optional<Any> decode(std::string_view frame, int size) {
  return frame.empty() ? std::nullopt : decode_as(static_cast<uint8_t>(frame[0]), frame.substr(1), size);
}

}  // namespace tutti::core::message
