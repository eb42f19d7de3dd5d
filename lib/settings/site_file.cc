#include "lib/settings/site_file.h"

#include <sys/stat.h>

#include <fstream>

#include "config.h"
#include "lib/base/escape.h"
#include "lib/base/parse.h"
#include "lib/settings/lines.h"

namespace tutti::core {
namespace {

// NAME = value, as in a configuration file; or as a shell, a modulefile or YAML would have it.
std::pair<std::string, std::string_view> name_and_value(std::string_view line) {
  for (const std::string_view verb : {"export ", "export\t", "setenv ", "setenv\t"})
    if (line.starts_with(verb)) line.remove_prefix(verb.size());
  if (line.ends_with(';')) line.remove_suffix(1);
  line = trim(line);
  const size_t end = std::min(line.find_first_of("=: \t"), line.size());
  std::string name(unquote(line.substr(0, end)));
  for (char& letter : name) letter = letter == '-' ? '_' : letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter;
  std::string_view value = trim(line.substr(end));
  if (value.starts_with('=') || value.starts_with(':')) value.remove_prefix(1);
  return {name.starts_with("TUTTI_") ? name : "TUTTI_" + name, unquote(value)};
}

std::string objection_to(const std::string& name, std::string_view value) {
  constexpr std::array kOfOneJob{"TUTTI_RANK", "TUTTI_SIZE", "TUTTI_RENDEZVOUS", "TUTTI_SECRET", "TUTTI_CONFIG"};
  const auto setting = std::ranges::find(all_settings(), name, &Setting::name);
  if (setting == all_settings().end()) return not_a_setting(name.substr(0, 80));
  if (std::ranges::count(kOfOneJob, name)) return name + " can be set only for one job, in its environment";
  if (Settings trial; !value.empty() && !asks_for_default(name, value) && !setting->parse(trial, value))
    return bad_value(*setting, value.substr(0, 80));
  return "";
}

}  // namespace

// A package manager may rewrite the path in the binary, to a shorter one than the compiler saw.
const char* default_site_file() {
  static const char* volatile const path = SYSCONFDIR "/tutti.conf";
  return path;
}

void parse_site_file(std::string_view contents, const std::string& file, Settings& settings) {
  constexpr size_t kMostWarnings = 10;
  std::map<std::string, Settings::Given> given;
  for (const auto& [number, line] : lines_of(contents, Comments::after_a_space)) {
    if (lower(line) == "[tutti]") continue;
    const std::string source = text(file, " line ", number);
    const auto [name, value] = name_and_value(line);
    const bool bare = value.empty() && line.find_first_of("=:\"'") == std::string::npos;
    if (bare && line.starts_with("export")) continue;  // of a name that another line has set
    std::string trouble = objection_to(name, value);
    if (trouble.empty() && (bare || value.starts_with('=') || value.starts_with("+=")))
      trouble = "it is not of the form NAME = value";
    if (trouble.empty()) {
      if (const auto earlier = given.find(name); earlier != given.end() && earlier->second.value != value)
        trouble = text(earlier->second.source, " is ignored, as line ", number, " sets ", name, " again");
      given[name] = {std::string(value), source};
    } else {
      trouble = text(source, " is ignored: ", trouble);
    }
    if (!trouble.empty() && settings.file_warnings.size() < kMostWarnings)
      settings.file_warnings.push_back(printable(trouble));
  }
  std::erase_if(given, [](const auto& entry) { return entry.second.value.empty(); });
  settings.given.merge(given);
}

void read_site_file(const std::string& file, Settings& settings) {
  constexpr off_t kMostBytes = 1 << 20;
  const auto ignore = [&](const std::string& why) {
    settings.file_warnings.push_back(text("the settings in ", printable(file), " are ignored: ", why));
  };
  struct stat facts {};
  if (stat(file.c_str(), &facts) != 0) {
    if (file != default_site_file() || (errno != ENOENT && errno != ENOTDIR && errno != EACCES))
      ignore(system_text(errno));
    return;
  }
  if (!S_ISREG(facts.st_mode) || facts.st_size > kMostBytes) return ignore("it is not a plain file of up to 1 MiB");
  std::string contents(facts.st_size, 0);
  if (!std::ifstream(file).read(contents.data(), facts.st_size)) return ignore(system_text(errno));
  settings.file = file;
  parse_site_file(contents, file, settings);
}

}  // namespace tutti::core
