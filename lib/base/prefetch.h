// Asks for a cache line in the state in which this core may write it.
#pragma once

namespace tutti::core {

[[gnu::always_inline]] inline void fetch_for_writing(const void* line) {
#ifdef __x86_64__
  // The builtin would need -mprfchw. The few CPUs without the instruction do nothing.
  asm volatile("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace tutti::core
