// What tutti_last_error and its kin give.
#pragma once

#include <string_view>

namespace tutti::core {

struct ErrorDetails {
  int culprit = -1;
  const char* mismatch = "";  // never freed
};

void set_last_error(std::string_view what, ErrorDetails details = {}) noexcept;
const char* last_error() noexcept;
ErrorDetails last_error_details() noexcept;

}  // namespace tutti::core
