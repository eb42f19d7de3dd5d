#include "lib/mpi/preload/abi/loaded.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>

typedef struct Search {
  uintptr_t address;        /* that the library holds, or 0 */
  const char* const* words; /* of which its name holds one, or NULL */
  int skip;                 /* so many that match */
  const char* found;
} Search;

static int visit(struct dl_phdr_info* library, size_t size, void* context) {
  Search* search = context;
  int holds = !search->address, named = !search->words;
  (void)size;
  for (const ElfW(Phdr)* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; ++part)
    holds |= part->p_type == PT_LOAD && search->address - library->dlpi_addr - part->p_vaddr < part->p_memsz;
  for (const char* const* word = search->words; word && *word; ++word)
    named |= strstr(basename(library->dlpi_name), *word) != NULL;
  if (holds && named && search->skip-- == 0) search->found = library->dlpi_name;
  return search->found != NULL;
}

static const char* find_library(const void* address, const char* const* words, int skip) {
  Search search = {(uintptr_t)address, words, skip, NULL};
  dl_iterate_phdr(visit, &search);
  return search.found;
}

const char* library_at(const void* address) {
  const char* path = address ? find_library(address, NULL, 0) : NULL;
  return path ? path : "";
}

int is_in_library(const void* address, const char* const* words) { return find_library(address, words, 0) != NULL; }

void* find_symbol(const char* name) {
  static const char* const kMpi[] = {"mpi", NULL};
  static const char own = 0;
  void* symbol = dlsym(RTLD_NEXT, name);
  /* Every library is searched only in a process where none has "mpi" in its name and defines MPI_Init. */
  for (int pass = 0, seen_mpi = 0; pass < 2 && !seen_mpi; ++pass) {
    const char* path = NULL;
    for (int index = 0; !symbol && (path = find_library(NULL, pass ? NULL : kMpi, index)); ++index) {
      void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
      if (!library) continue;
      const void* init = dlsym(library, "MPI_Init");
      if (init && library_at(init) != library_at(&own)) {
        seen_mpi = 1;
        symbol = dlsym(library, name);
      }
      dlclose(library);
    }
  }
  dlerror();
  return symbol;
}
