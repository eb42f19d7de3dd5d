/* Questions about the libraries that the process has loaded. */
#pragma once

#pragma GCC visibility push(hidden)

/* The first definition outside the preload, even in a library that was opened with RTLD_LOCAL; or NULL. */
void* find_symbol(const char* name);
/* The path of the library that holds an address, or "". */
const char* library_at(const void* address);
/* Whether the file name of the library that holds an address has one of these words. The list ends with NULL. */
int is_in_library(const void* address, const char* const* words);

#pragma GCC visibility pop
