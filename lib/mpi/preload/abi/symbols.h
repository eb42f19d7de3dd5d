/* Edits what the dynamic linker knows of loaded libraries: the symbols that they define, and what their references have
 * been bound to. */
#pragma once

#pragma GCC visibility push(hidden)

/* Gives the address that lookups of a function are to find from now on, or NULL if they are to pass over it. */
typedef void* Definition(const char* name, void* address);
/* Asks about each function of the library that holds `inside`. False if its table cannot be written. */
int edit_definitions(const void* inside, Definition* edit);

/* Gives the address that a library's reference is to be bound to, which mostly is `bound`. */
typedef void* Reference(const char* library, const char* name, int weak, void* bound);
/* Asks about each reference of every library, or only about the weak ones to other libraries. */
void edit_references(Reference* edit, int only_weak);

#pragma GCC visibility pop
