#include "lib/mpi/preload/abi/symbols.h"

#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct dl_phdr_info Library;

typedef struct Selection {
  int skip;
  Library* library;
} Selection;

static int select_library(Library* library, size_t size, void* context) {
  Selection* selection = context;
  (void)size;
  if (selection->skip-- > 0) return 0;
  *selection->library = (Library){.dlpi_addr = library->dlpi_addr,
                                  .dlpi_name = library->dlpi_name,
                                  .dlpi_phdr = library->dlpi_phdr,
                                  .dlpi_phnum = library->dlpi_phnum};
  return 1;
}

/* The work is done outside dl_iterate_phdr, under whose lock no symbol may be looked up. */
static int nth_library(int index, Library* library) {
  Selection selection = {index, library};
  return dl_iterate_phdr(select_library, &selection);
}

static const Elf64_Phdr* segment_at(const Library* library, Elf64_Word type, uintptr_t address) {
  for (const Elf64_Phdr* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; ++part)
    if (part->p_type == type && address - library->dlpi_addr - part->p_vaddr < part->p_memsz) return part;
  return NULL;
}

static uintptr_t dynamic_value(const Library* library, Elf64_Sxword tag) {
  for (const Elf64_Phdr* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; ++part) {
    if (part->p_type != PT_DYNAMIC) continue;
    for (const Elf64_Dyn* entry = (const Elf64_Dyn*)(library->dlpi_addr + part->p_vaddr); entry->d_tag; ++entry)
      if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

/* The dynamic linker has added the library's base only where the dynamic section is writable. */
static void* dynamic_table(const Library* library, Elf64_Sxword tag) {
  const uintptr_t value = dynamic_value(library, tag);
  return (void*)(value && !segment_at(library, PT_LOAD, value) ? library->dlpi_addr + value : value);
}

/* Only the hash table knows: the last symbol ends the chain that starts latest. */
static uint32_t symbol_count(const Library* library) {
  const uint32_t *old = dynamic_table(library, DT_HASH), *hash = dynamic_table(library, DT_GNU_HASH);
  if (!hash) return old ? old[1] : 0;
  const uint32_t first = hash[1], *buckets = hash + 4 + 2 * (size_t)hash[2], *chains = buckets + hash[0];
  uint32_t last = 0;
  for (const uint32_t* bucket = buckets; bucket < chains; ++bucket) last = *bucket > last ? *bucket : last;
  if (last < first) return first;
  while (!(chains[last - first] & 1)) ++last;
  return last + 1;
}

/* Makes a range writable, or gives it back the protection that it was loaded with. */
static int set_writable(const Library* library, const void* start, size_t bytes, int writable) {
  const uintptr_t page = (uintptr_t)getpagesize(), at = (uintptr_t)start, first = at & -page;
  const Elf64_Phdr *load = segment_at(library, PT_LOAD, at), *relro = segment_at(library, PT_GNU_RELRO, at);
  if (!load) return 0;
  const int sealed = relro && first + page <= library->dlpi_addr + relro->p_vaddr + relro->p_memsz;
  const int writes = writable || (load->p_flags & PF_W && !sealed);
  return mprotect((void*)first, at + bytes - first,
                  PROT_READ | (writes ? PROT_WRITE : 0) | (load->p_flags & PF_X ? PROT_EXEC : 0)) == 0;
}

int edit_definitions(const void* inside, Definition* edit) {
  Library library;
  int index = 0;
  do {
    if (!nth_library(index++, &library)) return 0;
  } while (!segment_at(&library, PT_LOAD, (uintptr_t)inside));
  Elf64_Sym* const symbols = dynamic_table(&library, DT_SYMTAB);
  const char* const names = dynamic_table(&library, DT_STRTAB);
  const size_t count = symbol_count(&library);
  if (!set_writable(&library, symbols, count * sizeof *symbols, 1)) return 0;
  for (Elf64_Sym* symbol = symbols; symbol < symbols + count; ++symbol) {
    if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
    const uintptr_t before = library.dlpi_addr + symbol->st_value;
    const uintptr_t after = (uintptr_t)edit(names + symbol->st_name, (void*)before);
    if (after && after != before) symbol->st_value = after - library.dlpi_addr;
    if (!after != (ELF64_ST_BIND(symbol->st_info) == STB_LOCAL))
      symbol->st_info = ELF64_ST_INFO(after ? STB_GLOBAL : STB_LOCAL, STT_FUNC);
  }
  return set_writable(&library, symbols, count * sizeof *symbols, 0);
}

static void edit_relocations(const Library* library, Elf64_Sxword table, Elf64_Sxword size, Reference* edit,
                             int only_weak) {
  const Elf64_Sym* const symbols = dynamic_table(library, DT_SYMTAB);
  const char* const names = dynamic_table(library, DT_STRTAB);
  const Elf64_Rela* const all = dynamic_table(library, table);
  const size_t count = all ? dynamic_value(library, size) / sizeof *all : 0;
  for (size_t index = table == DT_RELA ? dynamic_value(library, DT_RELACOUNT) : 0; index < count; ++index) {
    const Elf64_Sym* symbol = symbols + ELF64_R_SYM(all[index].r_info);
    const int type = ELF64_ST_TYPE(symbol->st_info);
    void** const place = (void**)(library->dlpi_addr + all[index].r_offset);
    if (symbol == symbols || (type != STT_FUNC && type != STT_NOTYPE) || (uintptr_t)place % sizeof *place) continue;
    const int weak = ELF64_ST_BIND(symbol->st_info) == STB_WEAK;
    if (only_weak && (!weak || symbol->st_shndx != SHN_UNDEF)) continue;
    void* const bound = *place;
    void* const wanted = edit(library->dlpi_name, names + symbol->st_name, weak, bound);
    if (wanted == bound || !set_writable(library, place, sizeof *place, 1)) continue;
    *place = wanted;
    set_writable(library, place, sizeof *place, 0);
  }
}

void edit_references(Reference* edit, int only_weak) {
  Library library;
  for (int index = 0; nth_library(index, &library); ++index) {
    edit_relocations(&library, DT_RELA, DT_RELASZ, edit, only_weak);
    edit_relocations(&library, DT_JMPREL, DT_PLTRELSZ, edit, only_weak);
  }
}
