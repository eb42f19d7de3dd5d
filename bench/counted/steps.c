/* With the trap flag set, the processor raises SIGTRAP after each instruction. */
#define _GNU_SOURCE
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "probes.h"

enum { kTrapFlag = 0x100, kMostSteps = 1 << 16, kMostObjects = 1024 };

static struct Object {
  const char* name; /* empty for the program */
  uintptr_t base, begin, end;
  int provides, counts;
} objects[kMostObjects];
static int object_count;

static struct Trace {
  long length;
  uintptr_t steps[kMostSteps];
} traces[kSlots], *trace;
static uintptr_t previous, provider_frame;

static int note_object(struct dl_phdr_info* info, size_t size, void* spared) {
  (void)size;
  const char* const name = info->dlpi_name;
  const int provides = strstr(name, "-rdmav") || strstr(name, "/libibverbs.") || strstr(name, "/libmlx") ||
                       strstr(name, "/libefa.") || strstr(name, "/libhns.") || strstr(name, "/libmana.");
  const int counts = !provides && name[0] && !(spared && strstr(name, spared));
  for (const ElfW(Phdr)* part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; ++part) {
    const uintptr_t begin = info->dlpi_addr + part->p_vaddr;
    if (part->p_type == PT_LOAD && (part->p_flags & PF_X) && object_count < kMostObjects)
      objects[object_count++] = (struct Object){name, info->dlpi_addr, begin, begin + part->p_memsz, provides, counts};
  }
  return 0;
}

static const struct Object* object_at(uintptr_t address) {
  static const struct Object generated = {"generated code", 0, 0, 0, 0, 1};
  for (const struct Object* object = objects; object < objects + object_count; ++object)
    if (address >= object->begin && address < object->end) return object;
  return &generated;
}

#ifdef __x86_64__
static void on_step(int signal, siginfo_t* info, void* context) {
  (void)signal, (void)info;
  const greg_t* const registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  const uintptr_t address = registers[REG_RIP], stack = registers[REG_RSP];
  if (stack <= provider_frame || address == previous) return; /* a string instruction traps at each repetition */
  const struct Object* const object = object_at(previous = address);
  provider_frame = object->provides ? stack : 0;
  if (object->counts && trace->length < kMostSteps) trace->steps[trace->length++] = address;
}
#endif

void start_stepping(int slot, const char* spared) {
  object_count = 0;
  dl_iterate_phdr(note_object, (void*)spared);
  trace = &traces[slot];
  trace->length = 0;
#ifdef __x86_64__
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
  __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | kTrapFlag);
#endif
}

long stop_stepping(void) {
#ifdef __x86_64__
  __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~kTrapFlag);
#endif
  return __atomic_load_n(&trace->length, __ATOMIC_SEQ_CST);
}

void print_steps(int slot, const char* side, const char* call) {
  for (long index = 0; index < traces[slot].length; ++index) {
    const uintptr_t address = traces[slot].steps[index];
    const struct Object* const object = object_at(address);
    printf("step,%s,%s,%s,%lx\n", side, call, object->name, (unsigned long)(address - object->base));
  }
}
