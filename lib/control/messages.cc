#include "lib/control/messages.h"

#include <algorithm>

#include "lib/base/fields.h"

namespace tutti::core::message {
namespace {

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
    if (take_field(frame, message) && frame.empty() && ranks_exist(message, size)) return message;
  }
  return {};
}

}  // namespace

// A byte for the kind, and then the fields.
std::string encode(Any message) {
  std::string frame(1, static_cast<char>(message.index()));
  std::visit([&](auto& one) { put_field(frame, one); }, message);
  return frame;
}

std::optional<Any> decode(std::string_view frame, int size) {
  return frame.empty() ? std::nullopt : decode_as(static_cast<uint8_t>(frame[0]), frame.substr(1), size);
}

}  // namespace tutti::core::message
