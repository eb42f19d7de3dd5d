#include "lib/mpi/preload/errors.h"

#include <cstdio>

#include "lib/mpi/preload/options.h"

namespace tutti::preload {

namespace {

void print_with_remedy(const std::string& message, const std::string& calls) {
  std::fprintf(stderr,
               "tutti: %s; if MPI lets the program get away with this, TUTTI_MPI_PASS=%s leaves such calls to it\n",
               message.c_str(), calls.c_str());
}

int call_handler(Handle comm, int code) {
  host.Comm_call_errhandler(comm, code);
  return code;
}

// What comes after `marker`, up to the first character that is not one of `letters`.
std::string word_after(const std::string& text, const std::string& marker, const char* letters) {
  const size_t at = text.find(marker), start = at + marker.size();
  return at == std::string::npos ? "" : text.substr(start, text.find_first_not_of(letters, start) - start);
}

// The calls of MPI that become this one of Tutti's.
std::string mpi_names(const std::string& call) {
  if (call == "broadcast") return "bcast";
  if (call == "alltoallv") return "alltoallv,alltoallw";
  if (call == "reduce_scatterv") return "reduce_scatter";
  return call == "reduce_scatter" ? "reduce_scatter_block" : call;
}

// A rank that only sends runs ahead, and learns of a mismatch in a later call, whose name is then left out.
void print_mismatch(Kind kind, const std::string& message) {
  constexpr const char *kDigits = "0123456789", *kLetters = "abcdefghijklmnopqrstuvwxyz_";
  const size_t at = message.find("ranks differ in call #");
  if (at == std::string::npos) return print_with_remedy(message, name_of(kind));
  const std::string cause = message.substr(at);
  if (word_after(message.substr(0, at), "#", kDigits) == word_after(cause, "#", kDigits))
    return print_with_remedy(message, name_of(kind));
  std::string call = word_after(cause, " called ", kLetters);
  if (call == "something") call = word_after(cause.substr(cause.rfind(" called ")), " called ", kLetters);
  print_with_remedy(cause, mpi_names(call));
}

}  // namespace

int raise_misuse(Handle comm, Kind kind, const Misuse& misuse) {
  print_with_remedy(std::string(name_of(kind)) + " on rank " + std::to_string(host.rank) + ": " + misuse.message,
                    name_of(kind));
  return call_handler(comm, misuse.code);
}

int raise_failure(Handle comm, Kind kind, const Failure& failure) {
  if (failure.status == TUTTI_ERR_MISMATCH)
    print_mismatch(kind, failure.message);
  else if (failure.status == TUTTI_ERR_ARGUMENT)
    print_with_remedy(failure.message, name_of(kind));
  else
    std::fprintf(stderr, "tutti: %s\n", failure.message.c_str());
  return call_handler(comm, failure.status == TUTTI_ERR_ARGUMENT ? host.error_argument : host.error_other);
}

int raise_last_error(Handle comm, Kind kind, tutti_status status) {
  return guarded(comm, kind, [&]() -> int { throw Failure{status}; });
}

void warn(const std::string& message) {
  if (options.warns) std::fprintf(stderr, "tutti[%d]: warning: %s\n", host.rank, message.c_str());
}

}  // namespace tutti::preload
