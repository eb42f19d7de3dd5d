#include "lib/settings/tuning.h"

#include <fcntl.h>
#include <unistd.h>

#include <map>

#include "lib/base/descriptor.h"
#include "lib/base/error.h"
#include "lib/settings/values.h"

namespace tutti::core {
namespace {

constexpr int kVersion = 1;
constexpr size_t kMostBytes = 1 << 20;

struct Field {
  double* value;  // in seconds, or in seconds per byte
  bool rate;      // written in GB/s; the others are in microseconds
  double written() const { return rate ? 1e-9 / *value : *value * 1e6; }
  void read(double number) const { *value = rate ? 1e-9 / number : number * 1e-6; }
};

std::map<std::string, Field> fields(plan::Costs& costs) {
  std::map<std::string, Field> all;
  for (const auto& [name, link] : {std::pair("shm", &costs.shm), {"verbs", &costs.verbs}, {"tcp", &costs.tcp}}) {
    all[text(name, ".latency_us")] = {&link->latency, false};
    all[text(name, ".overhead_us")] = {&link->overhead, false};
    all[text(name, ".bandwidth_gb_per_s")] = {&link->per_byte, true};
    all[text(name, ".reduce_gb_per_s")] = {&link->per_reduced_byte, true};
  }
  return all;
}

}  // namespace

plan::Costs parse_tuning(std::string_view contents, const std::string& file) {
  if (contents.starts_with("\xff\xfe") || contents.starts_with("\xfe\xff"))
    fail(TUTTI_ERR_SETTING, file, " is in UTF-16; save it as UTF-8");
  if (contents.starts_with("\xef\xbb\xbf")) contents.remove_prefix(3);
  plan::Costs costs;
  const auto known = fields(costs);
  std::vector<std::string> names{"version"};
  for (const auto& entry : known) names.push_back(entry.first);
  std::map<std::string, int> seen;
  for (int number = 1; !contents.empty(); ++number) {
    const std::string_view whole = contents.substr(0, contents.find_first_of("\r\n"));
    contents.remove_prefix(whole.size());
    contents.remove_prefix(contents.starts_with("\r\n") ? 2 : !contents.empty());
    const std::string_view line = trim(whole.substr(0, whole.find('#')));
    if (line.empty()) continue;
    const auto refuse = [&](const std::string& why, std::string_view part = "") {
      fail(TUTTI_ERR_SETTING, file, " line ", number, ", \"", line.substr(0, 80), "\": ", why, hidden_cause(part));
    };
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos) refuse("expected name = value", line);
    const std::string name = lower(unquote(line.substr(0, equals)));
    const std::string_view value = unquote(line.substr(equals + 1));
    if (const auto [first, fresh] = seen.emplace(name, number); !fresh)
      refuse(text("already set on line ", first->second));
    if (name == "version") {
      const auto version = parse_number(value);
      if (!version) refuse(text("expected a number, such as ", kVersion), value);
      if (*version != kVersion) refuse(text("this release reads version ", kVersion));
      continue;
    }
    const auto field = known.find(name);
    if (field == known.end())
      refuse(text("unknown name; did you mean ", nearest(name.substr(0, 80), names), "?"), name);
    const double parsed = parse_number(value).value_or(0);
    if (parsed == 0) refuse("expected a positive number, such as 1.5", value);
    if (parsed < 1e-6 || parsed > 1e9) refuse("expected a number from 1e-6 to 1e9");
    field->second.read(parsed);
  }
  if (!seen.contains("version")) fail(TUTTI_ERR_SETTING, file, " is not a tuning file: it has no line \"version = 1\"");
  return costs;
}

plan::Costs load_tuning(const std::string& file) {
  if (file.empty()) return {};
  const Descriptor in([&] { return open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  std::string contents(kMostBytes, 0);
  const ssize_t bytes = in ? read(in.get(), contents.data(), contents.size()) : -1;
  if (bytes < 0) fail(TUTTI_ERR_SETTING, "cannot read TUTTI_TUNING's file ", file, ": ", system_text(errno));
  if (bytes == kMostBytes) fail(TUTTI_ERR_SETTING, file, " is not a tuning file: it is too long");
  contents.resize(bytes);
  return parse_tuning(contents, file);
}

std::string tuning_text(const plan::Costs& costs, const std::vector<std::string>& transports) {
  plan::Costs copy = costs;
  std::string lines = text("version = ", kVersion, "\n");
  for (const auto& [name, field] : fields(copy))
    if (std::ranges::count(transports, name.substr(0, name.find('.'))))
      lines += text(name, " = ", field.written(), "\n");
  return lines;
}

}  // namespace tutti::core
