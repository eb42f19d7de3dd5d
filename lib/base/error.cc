#include "lib/base/error.h"

#include <sys/resource.h>

#include <array>
#include <cmath>
#include <system_error>

namespace tutti::core {

std::string size_text(uint64_t bytes) {
  static constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return text(std::round(value * 10) / 10, " ", kUnits.at(unit));
}

std::string duration_text(std::chrono::nanoseconds time) {
  const double seconds = std::chrono::duration<double>(time).count();
  if (seconds < 1) return text(std::round(seconds * 1000), " ms");
  if (seconds < 120) return text(std::round(seconds * 10) / 10, " s");
  return text(std::round(seconds / 6) / 10, " min");
}

std::string system_text(int code) {
  rlimit limit{};
  if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
    return text("the limit of ", limit.rlim_cur, " open descriptors is reached; raise it with ulimit -n");
  if (code == EFBIG && getrlimit(RLIMIT_FSIZE, &limit) == 0)
    return text("the file-size limit is ", size_text(limit.rlim_cur), "; raise it with ulimit -f");
  return std::generic_category().message(code);
}

void fail_system(const std::string& action, int code) {
  fail(TUTTI_ERR_RESOURCE, "cannot ", action, ": ", system_text(code));
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {TUTTI_ERR_RESOURCE, "out of memory"};
  } catch (const std::system_error& error) {
    return {TUTTI_ERR_RESOURCE, error.what()};
  } catch (const std::exception& error) {
    return {TUTTI_ERR_INTERNAL, error.what()};
  } catch (...) {
    return {TUTTI_ERR_INTERNAL, "a callback threw an exception"};
  }
}

}  // namespace tutti::core
