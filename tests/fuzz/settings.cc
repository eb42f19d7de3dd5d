// Settings, as options, as one variable and as a file, and the parsers of their values.
#include "lib/settings/settings.h"

#include <bit>

#include "lib/base/parse.h"
#include "lib/settings/site_file.h"
#include "tests/fuzz/fuzz.h"

using namespace tutti::core;

void fuzz::run(std::string_view input) {
  if (const auto bytes = parse_size(input)) require(parse_size(text(*bytes)) == bytes);
  if (const auto time = parse_duration(input)) require(*time >= 1ms && *time <= kForever);

  const auto check = [](const Settings& settings) {
    require(settings.chunk == 0 || std::has_single_bit(settings.chunk));
    require(settings.size.value_or(1) > 0 && settings.timeout > 0s && settings.keepalive >= 2s);
    for (const Setting& setting : all_settings()) require(!setting.agreed || !setting.agreed(settings).empty());
  };
  Settings from_file;
  parse_site_file(input, "", from_file);
  const std::string variable(input);
  accepts_or_refuses([&] { check(read_settings(nullptr, input)); });
  accepts_or_refuses([&] { check(read_settings(std::array<const char*, 2>{variable.c_str()}.data(), "")); });
}
