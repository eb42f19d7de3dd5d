// The exception that carries a failure to the C interface, and the means to word one.
#pragma once

#include <tutti/tutti.h>

#include <cerrno>
#include <chrono>
#include <sstream>
#include <stdexcept>
#include <string>

namespace tutti::core {

template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << pieces);
  return out.str();
}

std::string size_text(uint64_t bytes);                     // "64 MiB"
std::string duration_text(std::chrono::nanoseconds time);  // "1.5 s"

class Error : public std::runtime_error {
 public:
  Error(tutti_status status, const std::string& what) : std::runtime_error(what), status_(status) {}
  tutti_status status() const { return status_; }

 private:
  tutti_status status_;
};

// Pieces are taken by value, so that a caller's variables stay in registers on the path that does not fail.
template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(tutti_status status, Pieces... pieces) {  // NOLINT(performance-*)
  throw Error(status, text(pieces...));
}

// What an errno means, with the limit and its remedy where it stands for one.
std::string system_text(int code);
// Throws "cannot <action>: <system_text>".
[[noreturn]] void fail_system(const std::string& action, int code = errno);

// The exception in flight, whatever its type, as an Error.
Error current_error();

}  // namespace tutti::core
