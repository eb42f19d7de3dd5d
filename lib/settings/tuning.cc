#include "lib/settings/tuning.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <map>
#include <mutex>

#include "lib/base/descriptor.h"
#include "lib/base/error.h"
#include "lib/base/parse.h"
#include "lib/settings/lines.h"

namespace tutti::core {
namespace {

constexpr int kVersion = 1, kPollMilliseconds = 50;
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

std::string read_to_end(const std::string& file, Duration timeout) {
  const auto refuse = [&](const std::string& why) {
    fail(TUTTI_ERR_SETTING, "cannot read TUTTI_TUNING's file ", file, ": ", why);
  };
  // Opening a pipe would otherwise wait for its writer with no limit.
  const Descriptor in([&] { return open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (!in) refuse(system_text(errno));
  std::string contents;
  std::array<char, 4096> piece{};
  for (const Time start = Clock::now(); contents.size() < kMostBytes;) {
    // read() alone takes a writer that has yet to come for one that has gone.
    if (pollfd input{in.get(), POLLIN, 0}; poll(&input, 1, kPollMilliseconds) > 0) {
      const ssize_t bytes = read(in.get(), piece.data(), piece.size());
      if (bytes == 0) return contents;
      if (bytes < 0 && errno != EAGAIN) refuse(system_text(errno));
      contents.append(piece.data(), std::max<ssize_t>(bytes, 0));
    } else if (Clock::now() - start > timeout) {
      refuse(text("its writer has not closed it in ", duration_text(timeout)));
    }
  }
  fail(TUTTI_ERR_SETTING, file, " is not a tuning file: it is too long");
}

// What a pipe gave is kept for the process's later jobs, which would find it empty.
std::string read_once(const std::string& pipe, Duration timeout) {
  static std::mutex mutex;
  static auto& contents = *new std::map<std::pair<dev_t, ino_t>, std::string>;
  struct stat facts {};
  stat(pipe.c_str(), &facts);
  const std::pair key(facts.st_dev, facts.st_ino);
  const std::lock_guard lock(mutex);
  if (!contents.contains(key)) contents.emplace(key, read_to_end(pipe, timeout));
  return contents.at(key);
}

}  // namespace

plan::Costs parse_tuning(std::string_view contents, const std::string& file, plan::Costs costs) {
  const auto known = fields(costs);
  std::vector<std::string> names{"version"};
  for (const auto& entry : known) names.push_back(entry.first);
  std::map<std::string, int> seen;
  for (const Line& numbered : lines_of(contents)) {
    const int number = numbered.number;
    const std::string_view line = numbered.text;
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

bool is_pipe(const std::string& file) {
  struct stat facts {};
  return stat(file.c_str(), &facts) == 0 && !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode);
}

plan::Costs load_tuning(const std::string& file, Duration timeout, const plan::Costs& costs) {
  if (file.empty()) return costs;
  return parse_tuning(is_pipe(file) ? read_once(file, timeout) : read_to_end(file, timeout), file, costs);
}

plan::LinkCost fill_in(const plan::LinkCost& given, const plan::LinkCost& rest) {
  plan::LinkCost cost = rest;
  for (const auto field : {&plan::LinkCost::latency, &plan::LinkCost::overhead, &plan::LinkCost::per_byte,
                           &plan::LinkCost::per_reduced_byte})
    if (given.*field > 0) cost.*field = given.*field;
  return cost;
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
