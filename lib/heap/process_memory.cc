#include "lib/heap/process_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "lib/base/cgroup.h"
#include "lib/memory/address_space.h"
#include "lib/memory/arena.h"

namespace tutti::core {
namespace {

// From the first line that starts with `label`. No limit is written "max".
std::optional<size_t> number_in(const std::string& path, const std::string& label = "") {
  std::ifstream file(path);
  for (std::string line; getline(file, line);) {
    if (!line.starts_with(label)) continue;
    char* end = nullptr;
    const size_t number = std::strtoull(&line[label.size()], &end, 10);
    return end == &line[label.size()] ? std::nullopt : std::optional(number);
  }
  return {};
}

}  // namespace

MemoryRoom memory_room(const std::string& root) {
  struct Names {
    const char *limit, *usage, *active_cache, *inactive_cache;
  };
  constexpr std::array kVersions{
      Names{"/memory.max", "/memory.current", "active_file ", "inactive_file "},
      Names{"/memory.limit_in_bytes", "/memory.usage_in_bytes", "total_active_file ", "total_inactive_file "}};

  MemoryRoom room{};
  room.available = room.total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (const auto kib = number_in(root + "/proc/meminfo", "MemAvailable:")) room.available = *kib << 10;
  const size_t host = room.total;
  for (const std::string& folder : cgroup_folders("memory", root)) {
    for (const Names& names : kVersions) {
      const size_t limit = number_in(folder + names.limit).value_or(host);
      if (limit >= host) continue;
      const auto cache = [&](const char* label) { return number_in(folder + "/memory.stat", label).value_or(0); };
      const size_t gross = limit + cache(names.active_cache) + cache(names.inactive_cache);
      room.total = std::min(room.total, limit);
      room.available = std::min(room.available, gross - std::min(gross, number_in(folder + names.usage).value_or(0)));
    }
  }
  return room;
}

bool address_space_is_limited() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// Not every driver counts its pins, but each is used through a mapping of its device.
bool pages_may_be_pinned() {
  return number_in("/proc/self/status", "VmPin:") != 0 || any_mapped_area([](const MappedArea& area) {
           const std::string_view path = area.name;
           return path.starts_with("/dev/") && !path.starts_with("/dev/shm/") && !path.starts_with("/dev/zero");
         });
}

bool all_resident(Extent pages) {
  std::array<unsigned char, kHugePage / 4096> resident{};
  return mincore(pages.data(), pages.size(), resident.data()) == 0 &&
         std::all_of(resident.data(), resident.data() + pages.size() / page_size(), [](auto page) { return page & 1; });
}

Protections Protections::now() {
  Protections all;
  any_mapped_area([&](const MappedArea& area) {
    if (area.shared && area.access != (PROT_READ | PROT_WRITE)) all.runs_.push_back({area.pages, area.access});
    return false;
  });
  return all;
}

void Protections::apply_to(Extent pages) const {
  for (const Run& run : runs_)
    if (const Extent part = overlap(run.pages, pages); !part.empty()) mprotect(part.data(), part.size(), run.access);
}

bool Protections::readable(const std::byte* address) const {
  const auto run = std::ranges::upper_bound(runs_, address, {}, [](const Run& one) { return end_of(one.pages); });
  return run == runs_.end() || address < run->pages.data() || (run->access & PROT_READ);
}

}  // namespace tutti::core
