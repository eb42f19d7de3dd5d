// The tuning file. What it accepts must survive being written and read again.
#include "lib/settings/tuning.h"

#include "tests/fuzz/fuzz.h"

using namespace tutti::core;

void fuzz::run(std::string_view input) {
  std::string written;
  accepts_or_refuses([&] { written = tuning_text(parse_tuning(input, "input")); });
  require(written.empty() || tuning_text(parse_tuning(written, "written")) == written);
}
