#include "lib/memory/address_space.h"

#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <fstream>
#include <string>

namespace tutti::core {

bool any_mapped_area(const std::function<bool(const MappedArea&)>& visit) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; getline(maps, line);) {
    void *start = nullptr, *end = nullptr;
    std::array<char, 4> flags{};
    char inode = 0;  // its first digit
    int name = 0;
    if (std::sscanf(line.c_str(), "%p-%p %4c %*s %*s %c%n", &start, &end, flags.data(), &inode, &name) != 4) continue;
    const int access =
        (flags[0] == 'r' ? PROT_READ : 0) | (flags[1] == 'w' ? PROT_WRITE : 0) | (flags[2] == 'x' ? PROT_EXEC : 0);
    const size_t label = std::min(line.find_first_not_of("0123456789 ", name), line.size());
    if (visit({{static_cast<std::byte*>(start), static_cast<std::byte*>(end)},
               access,
               flags[3] == 's',
               inode != '0',
               std::string_view(line).substr(label)}))
      return true;
  }
  return false;
}

}  // namespace tutti::core
