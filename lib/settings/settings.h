// Every setting, declared once in a table that yields its parser, its help and its page in the docs.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collectives/select.h"
#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/transport/verbs/settings.h"

namespace tutti::core {

inline constexpr int kMostRanks = 1 << 24;  // a header gives the root 24 bits

struct TransportRow;

struct Settings {
  std::optional<int> rank, size;
  std::string rendezvous, secret, host_id, interface, tuning, trace;
  const TransportRow* transport = nullptr;  // unless one is named, each pair of ranks gets its best
  Duration timeout = 30min, stall_warning = 60s, keepalive = 60s;
  bool minority = false;
  bool progress_thread = false;
  std::optional<bool> gpu_buffers, attach, encrypt, compress;
  Level log = Level::warn;
  plan::Preferences preferences;
  size_t chunk = 0;
  std::optional<size_t> heap_limit;
  VerbsSettings verbs;

  struct Given {
    std::string value, source;
  };
  std::map<std::string, Given> given;      // by name
  std::vector<std::string> warnings;       // about misspelt names
  std::string file;                        // the site's, if it has been read
  std::vector<std::string> file_warnings;  // which a job's ranks mostly have alike
};

struct Setting {
  const char* name;
  const char* forms;
  const char* fallback;
  const char* help;
  // False if the value has none of the forms. Blanks and quotes around it are gone.
  bool (*parse)(Settings&, std::string_view);
  // Set where all ranks must agree: the value in one spelling.
  std::string (*agreed)(const Settings&) = nullptr;
};

std::span<const Setting> all_settings();

// What is said of a name, and of a value.
std::string not_a_setting(const std::string& name);
// The word "default", which hides the site's value. It is plain text where any text will do.
bool asks_for_default(const std::string& name, std::string_view value);
std::string bad_value(const Setting& setting, std::string_view value);

// Reads "NAME=value" entries: the site's file, over it the environment, and over that `overrides`, which semicolons
// separate. An empty value counts as none. Throws TUTTI_ERR_SETTING with the accepted forms.
Settings read_settings(const char* const* environment, std::string_view overrides);
// For tutti_setting. What is wrong with other settings does not matter.
std::string spell_setting(const char* const* environment, const std::string& name);

}  // namespace tutti::core
