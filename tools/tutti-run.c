// tutti-run: starts a program with the preload. It goes between any launcher and the program.
#include <getopt.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

#include "config.h"

namespace {

constexpr const char* kUsage = R"(usage: [LAUNCHER]... tutti-run [OPTION]... PROGRAM [ARGUMENT]...

Runs an MPI program with its collectives on Tutti.

  --report[=FILE]  at the end, print where the time in collectives went, or write it to FILE as JSON
  --pass CALLS     leave these collectives to MPI, such as bcast,gatherv
  --heap           serve large blocks from malloc out of memory that Tutti moves with no copy
  -h, --help
  -V, --version
)";

// The statuses of env, which a program's own are unlikely to be.
enum { kOwnFailure = 125, kCannotRun = 126, kNotFound = 127 };

[[noreturn]] void stop(int status, const std::string& message) {
  std::fprintf(stderr, "tutti-run: %s\n", message.c_str());
  std::exit(status);
}

// After what the list has, which so keeps working as it did.
void append(const char* list, const std::string& item) {
  const char* before = std::getenv(list);
  setenv(list, (before && *before ? before + (":" + item) : item).c_str(), 1);
}

// In a build folder, in an installation that may have been moved, or where it was to be installed.
void preload(const std::string& name) {
  std::error_code ignored;
  const auto here = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  const std::filesystem::path installed = LIBDIR;
  for (const auto& folder :
       {here / ".libs", (here / installed.lexically_relative(BINDIR)).lexically_normal(), installed}) {
    if (!std::filesystem::exists(folder / name, ignored)) continue;
    if (folder.string().find_first_of(":;") != std::string::npos)
      stop(kOwnFailure,
           "the dynamic linker cannot load from " + folder.string() + ", as the path has a colon or semicolon");
    // LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not.
    const bool spaced = folder.string().find(' ') != std::string::npos;
    if (spaced) append("LD_LIBRARY_PATH", folder);
    return append("LD_PRELOAD", spaced ? name : (folder / name).string());
  }
  stop(kOwnFailure, "cannot find " + name + " beside this program or in " LIBDIR);
}

}  // namespace

int main(int argc, char** argv) {
  const option options[] = {{"report", optional_argument, nullptr, 'r'}, {"pass", required_argument, nullptr, 'p'},
                            {"heap", no_argument, nullptr, 'm'},         {"help", no_argument, nullptr, 'h'},
                            {"version", no_argument, nullptr, 'V'},      {}};
  bool heap = false, bare_report = false;
  for (int letter = 0; (letter = getopt_long(argc, argv, "+hV", options, nullptr)) != -1;) {
    bare_report = letter == 'r' && !optarg;
    switch (letter) {
      case 'r': setenv("TUTTI_REPORT", optarg && *optarg ? optarg : "1", 1); break;
      case 'p': setenv("TUTTI_MPI_PASS", optarg, 1); break;
      case 'm': heap = true; break;
      case 'h': return std::fputs(kUsage, stdout) < 0;
      case 'V': return std::puts("tutti-run " PACKAGE_VERSION) < 0;
      default: stop(kOwnFailure, "see tutti-run --help");
    }
  }
  if (optind == argc) stop(kOwnFailure, "no program to run; see tutti-run --help");
  const std::string program = argv[optind];
  if (bare_report && program.ends_with(".json"))
    stop(kOwnFailure, "to name the report's file, write --report=" + program);
  preload("libtutti-pmpi.so");
  // For a program whose own defaults for AddressSanitizer hide the preload's.
  append("ASAN_OPTIONS", "verify_asan_link_order=0");
  if (heap) preload("libtutti-heap.so");
  execvp(argv[optind], argv + optind);
  const int code = errno;
  // Open MPI's launcher looks in the current folder too.
  if (code == ENOENT && program.find('/') == std::string::npos) execv(argv[optind], argv + optind);
  stop(code == ENOENT ? kNotFound : kCannotRun, "cannot run " + program + ": " + std::strerror(code));
}
