// The text behind tutti_last_error.
#pragma once

#include <string_view>

namespace tutti::core {

void set_last_error(std::string_view what) noexcept;
const char* last_error() noexcept;

}  // namespace tutti::core
