#include "lib/bootstrap/store.h"

#include <dlfcn.h>
#include <link.h>

#include <vector>

namespace tutti::core {
namespace {

// Python loads its modules' libraries privately, so each object is asked.
void* find_mpi_initialized() {
  std::vector<std::string> objects;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &objects);
  for (const std::string& name : objects) {
    void* object = dlopen(name.empty() ? nullptr : name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!object) continue;
    void* function = dlsym(object, "PMPI_Initialized");
    dlclose(object);
    if (function) return function;
  }
  return nullptr;
}

}  // namespace

void Store::keep_waiting(InitDeadline& deadline) {
  if (deadline.warning_due()) deadline.warn("the other ranks, in the launcher's barrier");
  if (deadline.spent())
    fail(TUTTI_ERR_TIMEOUT, "not every rank that the launcher started came to tutti_init within ",
         duration_text(deadline.timeout), "; with TUTTI_RENDEZVOUS set, rank 0 says which are absent");
}

bool mpi_is_loaded() { return find_mpi_initialized() != nullptr; }

bool mpi_has_started() {
  int started = 0;
  if (void* function = find_mpi_initialized()) reinterpret_cast<int (*)(int*)>(function)(&started);
  return started != 0;
}

}  // namespace tutti::core
