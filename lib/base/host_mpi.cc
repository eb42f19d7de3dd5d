#include "lib/base/host_mpi.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

namespace tutti::core {
namespace {

// Every MPI answers this, even before MPI_Init.
std::optional<std::string> mpi_version_in(void* library) {
  const auto get = reinterpret_cast<int (*)(char*, int*)>(dlsym(library, "PMPI_Get_library_version"));
  if (!get) return {};
  constexpr size_t kLongest = 32768;  // of MPI_MAX_LIBRARY_VERSION_STRING in any MPI
  std::string version(kLongest, '\0');
  int length = 0;
  get(version.data(), &length);
  version.resize(std::strcspn(version.c_str(), "\n"));
  std::ranges::replace(version, '\t', ' ');
  const auto both_spaces = [](char one, char other) { return one == ' ' && other == ' '; };
  version.erase(std::unique(version.begin(), version.end(), both_spaces), version.end());
  return version;
}

// The visitor runs under the dynamic linker's lock, so it must not throw.
std::vector<const char*> libraries_named_mpi() {
  constexpr size_t kMost = 64;
  std::vector<const char*> paths;
  paths.reserve(kMost);
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* context) -> int {
    auto& found = *static_cast<std::vector<const char*>*>(context);
    if (std::strstr(basename(library->dlpi_name), "mpi")) found.push_back(library->dlpi_name);
    return found.size() == kMost;
  };
  dl_iterate_phdr(visit, &paths);
  return paths;
}

}  // namespace

std::optional<std::string> host_mpi_version() {
  std::optional<std::string> version = mpi_version_in(RTLD_DEFAULT);
  for (const char* path : libraries_named_mpi()) {
    if (version) break;
    const std::unique_ptr<void, int (*)(void*)> library(dlopen(path, RTLD_LAZY | RTLD_NOLOAD), dlclose);
    if (library) version = mpi_version_in(library.get());
  }
  dlerror();  // a failed search is not the program's error
  return version;
}

}  // namespace tutti::core
