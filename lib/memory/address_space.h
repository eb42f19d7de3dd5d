// The mappings of this process, as the kernel lists them.
#pragma once

#include <functional>
#include <string_view>

#include "lib/memory/extent.h"

namespace tutti::core {

struct MappedArea {
  Extent pages;
  int access;  // as for mprotect
  bool shared, has_file;
  std::string_view name;  // a path, a label such as "[heap]", or empty
};

// From the lowest address up, until `visit` gives true. Gives whether it did.
bool any_mapped_area(const std::function<bool(const MappedArea&)>& visit);

}  // namespace tutti::core
