/* tutti-run: starts a program with the preload. It goes between any launcher and the program, and is in C because
 * loading C++'s library would add a millisecond to every rank's start. */
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config.h"

static const char kUsage[] =
    "usage: [LAUNCHER]... tutti-run [OPTION]... PROGRAM [ARGUMENT]...\n"
    "\n"
    "Runs an MPI program with its collectives on Tutti.\n"
    "\n"
    "  --report[=FILE]  at the end, print where the time in collectives went, or write it to FILE as JSON\n"
    "  --pass CALLS     leave these collectives to MPI, such as bcast,gatherv\n"
    "  --heap           serve large blocks from malloc out of memory that Tutti moves with no copy\n"
    "  -h, --help\n"
    "  -V, --version\n";

/* The statuses of env, which a program's own are unlikely to be. */
enum { kOwnFailure = 125, kCannotRun = 126, kNotFound = 127 };

__attribute__((noreturn)) static void stop(int status, const char* message) {
  fprintf(stderr, "tutti-run: %s\n", message);
  exit(status);
}

/* The result lasts until the program replaces this one. */
__attribute__((format(printf, 1, 2))) static char* text(const char* format, ...) {
  char* result = NULL;
  va_list values;
  va_start(values, format);
  const int length = vasprintf(&result, format, values);
  va_end(values);
  if (length < 0) stop(kOwnFailure, "out of memory");
  return result;
}

/* After what the list has, which so keeps working as it did. */
static void append(const char* list, const char* item) {
  const char* before = getenv(list);
  setenv(list, before && *before ? text("%s:%s", before, item) : item, 1);
}

/* Where the libraries are if the whole installation has been moved. */
static const char* moved_libraries(const char* programs) {
  char *installed = text("%s", BINDIR), *here = text("%s", programs);
  while (strlen(installed) > 1 && strncmp(LIBDIR "/", text("%s/", installed), strlen(installed) + 1) != 0)
    installed = dirname(installed), here = dirname(here);
  return text("%s%s", here, &LIBDIR[strlen(installed) > 1 ? strlen(installed) : 0]);
}

/* In a build folder, in an installation that may have been moved, or where it was to be installed. */
static void preload(const char* name) {
  char own[PATH_MAX];
  const char* here = realpath("/proc/self/exe", own) ? dirname(own) : BINDIR;
  const char* const folders[] = {text("%s/.libs", here), moved_libraries(here), LIBDIR, NULL};
  const char* const* folder = folders;
  while (*folder && access(text("%s/%s", *folder, name), F_OK) != 0) ++folder;
  if (!*folder) stop(kOwnFailure, text("cannot find %s beside this program or in %s", name, LIBDIR));
  if (strpbrk(*folder, ":;"))
    stop(kOwnFailure, text("the dynamic linker cannot load from %s, as the path has a colon or semicolon", *folder));
  if (strstr(*folder, "$LIB") || strstr(*folder, "$ORIGIN") || strstr(*folder, "$PLATFORM") || strstr(*folder, "${"))
    stop(kOwnFailure, text("the dynamic linker cannot load from %s, as it would expand the name after $", *folder));
  /* LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not. */
  const int spaced = strchr(*folder, ' ') != NULL;
  if (spaced) append("LD_LIBRARY_PATH", *folder);
  append("LD_PRELOAD", spaced ? name : text("%s/%s", *folder, name));
}

int main(int argc, char** argv) {
  const struct option options[] = {{"report", optional_argument, NULL, 'r'}, {"pass", required_argument, NULL, 'p'},
                                   {"heap", no_argument, NULL, 'm'},         {"help", no_argument, NULL, 'h'},
                                   {"version", no_argument, NULL, 'V'},      {NULL, 0, NULL, 0}};
  int heap = 0, bare_report = 0;
  const char* passed = NULL;
  for (int letter = 0; (letter = getopt_long(argc, argv, "+hV", options, NULL)) != -1;) {
    bare_report = letter == 'r' && !optarg;
    switch (letter) {
      case 'r': setenv("TUTTI_REPORT", optarg && *optarg ? optarg : "1", 1); break;
      case 'p': setenv("TUTTI_MPI_PASS", passed = passed ? text("%s,%s", passed, optarg) : optarg, 1); break;
      case 'm': heap = 1; break;
      case 'h': return fputs(kUsage, stdout) < 0;
      case 'V': return puts("tutti-run " PACKAGE_VERSION) < 0;
      default: stop(kOwnFailure, "see tutti-run --help");
    }
  }
  if (optind == argc) stop(kOwnFailure, "no program to run; see tutti-run --help");
  const char *program = argv[optind], *ending = strrchr(program, '.');
  if (bare_report && ending && strcmp(ending, ".json") == 0)
    stop(kOwnFailure, text("to name the report's file, write --report=%s", program));
  preload("libtutti-pmpi.so");
  /* For a program whose own defaults for AddressSanitizer hide the preload's. */
  append("ASAN_OPTIONS", "verify_asan_link_order=0");
  if (heap) preload("libtutti-heap.so");
  execvp(program, argv + optind);
  const int code = errno;
  /* Open MPI's launcher looks in the current folder too. */
  if (code == ENOENT && !strchr(program, '/')) execv(program, argv + optind);
  stop(code == ENOENT ? kNotFound : kCannotRun, text("cannot run %s: %s", program, strerror(code)));
}
