#include "lib/base/last_error.h"

#include <array>

namespace tutti::core {
namespace {

// With no destructor and no allocation, it works while a thread exits and when memory has run out.
thread_local std::array<char, 2048> message;
thread_local ErrorDetails last_details;

}  // namespace

void set_last_error(std::string_view what, ErrorDetails details) noexcept {
  message[what.copy(message.data(), message.size() - 1)] = 0;
  last_details = details;
}

ErrorDetails last_error_details() noexcept { return last_details; }

const char* last_error() noexcept { return message.data(); }

}  // namespace tutti::core
