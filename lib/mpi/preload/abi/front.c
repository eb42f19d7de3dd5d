/* libtutti-pmpi: MPI's names, each a jump to the back end or to the MPI that the process has.
 *
 * It needs only the C library, and loads the back end after MPI_Init. So it can be preloaded into any process, and
 * neither Tutti's libraries nor C++'s take the place of the versions that the program or its MPI came with. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/mpi/preload/abi/exports.h"
#include "lib/mpi/preload/abi/loaded.h"
#include "lib/mpi/preload/abi/routes.h"
#include "lib/mpi/preload/abi/symbols.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

static Route routes[ROUTES];

__attribute__((cold, noinline)) static void* resolve(void** place, const char* name) {
  void* function = find_symbol(name);
  if (!function) { /* as the dynamic linker would have */
    fprintf(stderr, "tutti: the program calls %s, which none of its libraries defines\n", name);
    _exit(127);
  }
  STORE(*place, function);
  return function;
}

static inline void* resolved(void** place, const char* name) {
  void* function = LOAD(*place);
  return function ? function : resolve(place, name);
}

/* MPI's Fortran bindings convert their arguments, and then call the C functions by their PMPI_ names. Taking those
 * calls serves every binding and compiler. The answers are kept by page, as the page's number and a bit. */
static Word call_sites[256];

__attribute__((cold, noinline)) static Word classify(const void* site) {
  static const char* const kBindings[] = {"mpifort", "mpichfort", "_mpifh", "_usempi", NULL};
  return (Word)site >> 12 << 1 | is_in_library(site, kBindings);
}

static inline int from_fortran(const void* site) {
  const Word page = (Word)site >> 12;
  Word known = LOAD(call_sites[page % 256]);
  if (known >> 1 != page) STORE(call_sites[page % 256], known = classify(site));
  return (int)(known & 1);
}

#define WORD(name) Word name
#define CALL(name, callers, ...)                                                                 \
  __attribute__((cold, noinline)) static int first_##name(EACH(WORD, __VA_ARGS__)) {             \
    return ((__typeof__(first_##name)*)resolve(&routes[ROUTE_##name].next, #name))(__VA_ARGS__); \
  }                                                                                              \
  int name(EACH(WORD, __VA_ARGS__)) {                                                            \
    void* target = LOAD(routes[ROUTE_##name].taken);                                             \
    if (!target) target = LOAD(routes[ROUTE_##name].next);                                       \
    return (target ? (__typeof__(name)*)target : first_##name)(__VA_ARGS__);                     \
  }                                                                                              \
  int P##name(EACH(WORD, __VA_ARGS__)) {                                                         \
    void* target = LOAD(routes[ROUTE_##name].beneath);                                           \
    if (!target || ((callers) == FROM_PROGRAM && !from_fortran(__builtin_return_address(0))))    \
      target = resolved(&routes[ROUTE_##name].host, "P" #name);                                  \
    return ((__typeof__(name)*)target)(__VA_ARGS__);                                             \
  }
#include "lib/mpi/preload/abi/calls.def"

static const struct {
  const char* name; /* with its P */
  int callers;
} kCalls[] = {
#define CALL(name, callers, ...) {"P" #name, callers},
#include "lib/mpi/preload/abi/calls.def"
};

static void* find_next(int route) { return resolve(&routes[route].next, kCalls[route].name + 1); }
static void* find_host(int route) { return resolve(&routes[route].host, kCalls[route].name); }

/* The route of a call that is taken from anyone, by either of its names; or -1. */
static int route_from_anyone(const char* name) {
  static int chosen[ROUTES], count; /* listed by the constructor, or else in MPI_Init */
  if (count == 0)
    for (int route = 0; route < ROUTES; ++route)
      if (kCalls[route].callers == FROM_ANYONE) chosen[count++] = route;
  name += *name == 'P';
  if (strncmp(name, "MPI_", 4) != 0) return -1;
  for (const int* route = chosen; route < chosen + count; ++route)
    if (name[4] == kCalls[*route].name[5] && strcmp(name, kCalls[*route].name + 1) == 0) return *route;
  return -1;
}

static void* find_in_mpi(const char* name) {
  const int route = route_from_anyone(name);
  return route < 0 ? find_symbol(name) : *name == 'P' ? routes[route].host : routes[route].next;
}

/* Language bindings look MPI's functions up in its own library, and would so wait for Tutti's requests behind its back.
 * Its table therefore gets the front's functions, once the routes hold the real ones. */
static int sees_every_wait;

static void* lead_to_front(const char* name, void* function) {
  const int route = route_from_anyone(name);
  return route >= 0 && routes[route].host ? dlsym(RTLD_DEFAULT, kCalls[route].name) : function;
}

/* `late` is the handle of an MPI that was not there when the process started, or NULL. */
static void meet_mpi(void* late) {
  match_exports(late);
  if (!late && !dlsym(RTLD_NEXT, "PMPI_Wait")) return;
  for (int route = 0; route < ROUTES; ++route) {
    if (kCalls[route].callers != FROM_ANYONE) continue;
    const char* name = kCalls[route].name;
    STORE(routes[route].host, late ? find_symbol(name) : dlsym(RTLD_NEXT, name));
    STORE(routes[route].next, late ? find_symbol(name + 1) : dlsym(RTLD_NEXT, name + 1));
  }
  sees_every_wait = edit_definitions(routes[ROUTE_MPI_Wait].host, lead_to_front);
}

/* Another library's constructor may have started MPI already. */
__attribute__((constructor)) static void meet_linked_mpi(void) {
  if (!sees_every_wait) meet_mpi(NULL);
  dlerror();
}

static void meet_late_mpi(void) {
  if (sees_every_wait) return;
  void* const wait = find_symbol("PMPI_Wait");
  void* const library = wait ? dlopen(library_at(wait), RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (library) meet_mpi(library);
}

static void step_aside(const char* why, const char* detail) {
  const char* level = getenv("TUTTI_LOG");
  if (!level || !strcasestr(level, "error"))
    fprintf(stderr, "tutti: warning: leaving this job to MPI: %s%s\n", why, detail);
}

/* An unknown MPI cannot be asked. */
static int launched_first(void) {
  static const char* const kRanks[] = {"PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", NULL};
  for (const char* const* name = kRanks; *name; ++name)
    if (getenv(*name)) return strcmp(getenv(*name), "0") == 0;
  return 1;
}

/* The version alone does not tell the binary interface, as the same MPIs also come with the standard's own. */
static int host_is(const char* marker, const char* const* versions) {
  char version[8192] = "";
  int length = 0;
  int (*get_version)(char*, int*) = (int (*)(char*, int*))find_symbol("PMPI_Get_library_version");
  const char* library = library_at((void*)get_version);
  if (!*library || strstr(library, "mpi_abi") || library != library_at(find_symbol(marker))) return 0;
  get_version(version, &length);
  while (*versions && !strstr(version, *versions)) ++versions;
  return *versions != NULL;
}

static void start(void) {
  meet_late_mpi();
  static const char* const kOpenMpi[] = {"Open MPI v3.", "Open MPI v4.", "Open MPI v5.", NULL};
  static const char* const kMpich[] = {"MPICH", "MVAPICH", "Intel(R) MPI", NULL};
  const Front front = {
      ROUTES, routes, find_in_mpi, find_next, find_host, host_is("OMPI_C_MPI_COMM_DUP_FN", kOpenMpi), sees_every_wait};
  if (!front.open_mpi && !host_is("MPIR_Dup_fn", kMpich)) {
    if (launched_first()) step_aside("Tutti does not know the MPI in ", library_at(find_symbol("MPI_Init")));
    return;
  }
  /* Beside this library; a program that has the front linked in takes the installed one. */
  char own[PATH_MAX], path[PATH_MAX + 32];
  if (realpath(library_at(routes), own))
    *strrchr(own, '/') = 0;
  else
    snprintf(own, sizeof own, "%s", LIBDIR);
  snprintf(path, sizeof path, "%s/libtutti-pmpi-backend.so", own);
  void* back_end = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  StartBackEnd* entry = back_end ? (StartBackEnd*)dlsym(back_end, START_BACK_END) : NULL;
  if (!entry) {
    step_aside("cannot load ", dlerror());
    return;
  }
  let_back_end_throw(back_end);
  entry(&front);
}

/* Anyone's initialization counts, a profiler's too. One of these four may call another. */
#define INITIALIZER(name, ...)                                                 \
  int name(EACH(WORD, __VA_ARGS__)) {                                          \
    static void* next;                                                         \
    ++depth;                                                                   \
    const int code = ((__typeof__(name)*)resolved(&next, #name))(__VA_ARGS__); \
    if (--depth == 0 && code == 0 && !started++) start();                      \
    return code;                                                               \
  }
static int depth, started;
INITIALIZER(MPI_Init, argc, argv)
INITIALIZER(PMPI_Init, argc, argv)
INITIALIZER(MPI_Init_thread, argc, argv, required, provided)
INITIALIZER(PMPI_Init_thread, argc, argv, required, provided)
