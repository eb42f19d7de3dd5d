#include "lib/mpi/preload/abi/exports.h"

#include <dlfcn.h>
#include <string.h>

#include "lib/mpi/preload/abi/loaded.h"
#include "lib/mpi/preload/abi/symbols.h"

static void* late_mpi;
static int has_mpi;

static int ends_with(const char* name, const char* end) {
  return strlen(name) >= strlen(end) && strcmp(name + strlen(name) - strlen(end), end) == 0;
}

/* Of the names in calls.def, those that came after MPI 3. */
static int is_optional(const char* name) {
  return strncmp(name + (*name == 'P'), "MPI", 3) == 0 &&
         (ends_with(name, "_c") || ends_with(name, "_init") || strstr(name, "_get_status_") ||
          strstr(name, "_Isendrecv") || ends_with(name, "_idup_with_info"));
}

static int is_own(const void* address) { return library_at(address) == library_at(&has_mpi); }

static void* in_mpi(const char* name) {
  void* function = has_mpi ? dlsym(RTLD_NEXT, name) : NULL;
  return function || !late_mpi ? function : dlsym(late_mpi, name);
}

static void* export_if_in_mpi(const char* name, void* own) { return !is_optional(name) || in_mpi(name) ? own : NULL; }

/* References were bound while the preload had every such name, or while it had none. */
static void* bind_as_exported(const char* library, const char* name, int weak, void* bound) {
  (void)library;
  if (!bound || !is_optional(name)) return bound;
  if (is_own(bound)) return weak && !in_mpi(name) ? NULL : bound;
  void* const first = late_mpi && bound == in_mpi(name) ? dlsym(RTLD_DEFAULT, name) : NULL;
  return is_own(first) ? first : bound;
}

void match_exports(void* mpi) {
  late_mpi = mpi;
  has_mpi = mpi || dlsym(RTLD_NEXT, "MPI_Init");
  edit_definitions(&has_mpi, export_if_in_mpi);
  edit_references(bind_as_exported, !mpi);
  dlerror();
}

/* The runtime would refuse to start behind a preload, in case that replaces malloc. This one does not. */
const char* __asan_default_options(void) { return "verify_asan_link_order=0"; }  // NOLINT: the runtime's name

static void* own_throw;

static void* bind_throw(const char* library, const char* name, int weak, void* bound) {
  (void)weak;
  return strcmp(name, "__cxa_throw") == 0 && (strstr(library, "libtutti") || strstr(library, "c++")) ? own_throw
                                                                                                     : bound;
}

void let_back_end_throw(void* back_end) {
  if (dlsym(RTLD_DEFAULT, "__asan_init") && (own_throw = dlsym(back_end, "__cxa_throw")))
    edit_references(bind_throw, 0);
  dlerror();
}
