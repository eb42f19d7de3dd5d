// Lines on stderr, each written whole so that ranks do not interleave.
#pragma once

#include <unistd.h>

#include "lib/base/error.h"

namespace tutti::core {

enum class Level { error, warn, info, debug };

struct Log {
  Level level = Level::warn;
  int rank = -1;

  template <class... Pieces>
  void warn(const Pieces&... pieces) const {
    line(Level::warn, "warning: ", pieces...);
  }
  template <class... Pieces>
  void info(const Pieces&... pieces) const {
    line(Level::info, pieces...);
  }
  template <class... Pieces>
  void debug(const Pieces&... pieces) const {
    line(Level::debug, pieces...);
  }

 private:
  template <class... Pieces>
  void line(Level needed, const Pieces&... pieces) const {
    if (level < needed) return;
    const std::string all = text(rank < 0 ? "tutti" : text("tutti[", rank, "]"), ": ", pieces..., "\n");
    [[maybe_unused]] const auto written = ::write(STDERR_FILENO, all.data(), all.size());
  }
};

}  // namespace tutti::core
