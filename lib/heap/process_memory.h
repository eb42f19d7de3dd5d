// What the kernel says of this process's memory: how much there is room for, and what has been done to its pages.
#pragma once

#include <string>

#include "lib/heap/extents.h"

namespace tutti::core {

struct MemoryRoom {
  size_t total, available;  // the second counts the page cache as free
};
// The least that the host and the process's cgroups allow. `root` stands for /.
MemoryRoom memory_room(const std::string& root = "");

bool address_space_is_limited();
// False only if no card or GPU can be holding a page of the process.
bool pages_may_be_pinned();

// Of whole pages, up to a huge page of them.
bool all_resident(Extent pages);

// The shared pages that are not plain read-write memory, as they were at one moment.
class Protections {
 public:
  static Protections now();

  // Gives them back to those of these pages that had them.
  void apply_to(Extent pages) const;
  bool readable(const std::byte* address) const;

 private:
  struct Run {
    Extent pages;
    int access;
  };
  std::vector<Run> runs_;
};

}  // namespace tutti::core
