/* A library with a thread-local block that is large enough for the heap. Preloaded, it also passes for another MPI. */
#include <string.h>

static __thread char calls[256 << 10];

int count_calls(void) { return ++calls[0]; }

#ifdef MPI_VERSION_TEXT
int PMPI_Get_library_version(char* version, int* length) {
  *length = (int)strlen(strcpy(version, MPI_VERSION_TEXT));
  return 0;
}
#endif
