#include "lib/settings/settings.h"

#include <bit>
#include <charconv>

#include "lib/base/batch_job.h"
#include "lib/base/mpi_calls.h"
#include "lib/settings/site_file.h"
#include "lib/transport/table.h"

namespace tutti::core {
namespace {

using Value = std::string_view;

template <class Field, class Parsed>
bool store(Field& field, const std::optional<Parsed>& parsed) {
  if (parsed) field = static_cast<Field>(*parsed);
  return parsed.has_value();
}

template <std::string Settings::*kField>
bool any_text(Settings& settings, Value value) {
  settings.*kField = value;
  return true;
}

// A file that is called "off" can be named as "./off".
std::string file_unless_off(Value value) {
  return std::string(parse_switch(value) == false || lower(value) == "none" ? "" : value);
}

bool parse_tuning_file(Settings& settings, Value value) {
  settings.tuning = file_unless_off(value);
  return true;
}

bool parse_trace(Settings& settings, Value value) {
  settings.trace = parse_switch(value) == true ? "tutti-trace.json" : expand_file_name(file_unless_off(value));
  return true;
}

bool read_elsewhere(Settings& /*settings*/, Value /*value*/) { return true; }

std::optional<int> one_of(Value value, std::initializer_list<Value> words) {
  const auto* found = std::ranges::find(words, lower(value));
  return found == words.end() ? std::nullopt : std::optional(static_cast<int>(found - words.begin()));
}

bool parse_algorithms(Settings& settings, Value value) {
  for (const Value item : split(value, ',')) {
    const auto halves = split(item, ':');
    if (halves.size() != 2) return false;
    const auto* kind = std::ranges::find(plan::kCollectiveNames, lower(halves[0]));
    const size_t index = kind - plan::kCollectiveNames.begin();
    const auto* algorithm = plan::find_algorithm(static_cast<plan::Collective>(index), lower(halves[1]));
    if (!algorithm) return false;
    settings.preferences.forced.at(index) = algorithm;
  }
  return true;
}

std::string forced_algorithms(const Settings& settings) {
  std::string list;
  for (const auto* algorithm : settings.preferences.forced)
    if (algorithm) list += text(list.empty() ? "" : ",", name(algorithm->kind), ":", algorithm->name);
  return list.empty() ? "unset" : list;
}

const char* algorithm_forms() {
  static const auto* const forms = [] {
    auto* list = new std::string("call:algorithm, comma-separated, from");
    const plan::Algorithm* previous = nullptr;
    for (const auto& algorithm : plan::all_algorithms()) {
      if (algorithm.kind == plan::Collective::alltoall) break;  // from here on, a call has only one
      const bool same_call = previous && previous->kind == algorithm.kind;
      *list += same_call ? text("/", algorithm.name) : text(" ", name(algorithm.kind), ":", algorithm.name);
      previous = &algorithm;
    }
    return list;
  }();
  return forms->c_str();
}

// Without its 0x, "8001" could be either base, and "1" an index in the port's table.
std::optional<int> parse_partition(Value value) {
  if (!lower(value).starts_with("0x")) return {};
  uint16_t key = 0;
  const auto [end, error] = std::from_chars(value.begin() + 2, value.end(), key, 16);
  if (error != std::errc() || end != value.end() || (key & 0x7fff) == 0) return {};
  return key & 0x7fff;
}

constexpr const char* kDuration = "a time such as 500ms, 30s, 10m or 2h, or off";
constexpr const char* kSwitch = "0 or 1";
constexpr const char* kSwitchOrFile = "0, 1 or a file";
constexpr const char* kLevels = "error, warn, info or debug";

const char* transport_forms() {
  static const auto* const forms = [] {
    auto* list = new std::string("auto");
    for (const TransportRow& row : all_transports())
      *list += text(&row == &all_transports().back() ? " or " : ", ", row.traits.name);
    return list;
  }();
  return forms->c_str();
}

bool parse_transport(Settings& settings, Value value) {
  for (const TransportRow& row : all_transports())
    if (row.traits.name == lower(value)) settings.transport = &row;
  return settings.transport || lower(value) == "auto";
}

void apply(Settings& settings, Value entry, const char* source) {
  const size_t equals = entry.find('=');
  if (equals == Value::npos)
    fail(TUTTI_ERR_SETTING, "\"", entry, "\" in the options is not of the form NAME=value", hidden_cause(entry));
  const std::string name(trim(entry.substr(0, equals))), value(unquote(entry.substr(equals + 1)));
  if (std::ranges::find(all_settings(), name, &Setting::name) == all_settings().end())
    settings.warnings.push_back(not_a_setting(name));
  else if (!value.empty())
    settings.given[name] = {value, source};
}

Settings collect(const char* const* environment, Value overrides) {
  Settings settings;
  for (; environment && *environment; ++environment)
    if (const Value entry = *environment; entry.starts_with("TUTTI_") && entry.find('=') != Value::npos)
      apply(settings, entry, "environment");
  for (const Value entry : split(overrides, ';')) apply(settings, entry, "options");
  const auto named = settings.given.find("TUTTI_CONFIG");
  const std::string file = named == settings.given.end() || asks_for_default(named->first, named->second.value)
                               ? default_site_file()
                               : file_unless_off(named->second.value);
  if (!file.empty()) read_site_file(file, settings);
  std::erase_if(settings.given, [](const auto& entry) { return asks_for_default(entry.first, entry.second.value); });
  return settings;
}

void parse_given(Settings& settings, const Setting& setting) {
  const auto given = settings.given.find(setting.name);
  if (given != settings.given.end() && !setting.parse(settings, given->second.value))
    fail(TUTTI_ERR_SETTING, bad_value(setting, given->second.value));
}

}  // namespace

bool asks_for_default(const std::string& name, std::string_view value) {
  return lower(value) == "default" && name != "TUTTI_SECRET" && name != "TUTTI_HOST_ID";
}

std::string not_a_setting(const std::string& name) {
  std::vector<std::string> names;
  for (const Setting& setting : all_settings()) names.emplace_back(setting.name);
  return text(name, " is not a setting; did you mean ", nearest(name, names), "?", hidden_cause(name));
}

std::string bad_value(const Setting& setting, std::string_view value) {
  return text(setting.name, " is \"", value, "\"; it must be ", setting.forms, hidden_cause(value));
}

std::span<const Setting> all_settings() {
  static const std::array table{
      Setting{"TUTTI_CONFIG", "a file, or off", "tutti.conf in the installation's etc",
              "The site's file of settings, which the environment overrides.", read_elsewhere},
      Setting{"TUTTI_RANK", "a number from 0", "the launcher's", "This process's rank.",
              [](Settings& s, Value v) { return store(s.rank, parse_integer(v, 0, kMostRanks - 1)); }},
      Setting{"TUTTI_SIZE", "a number from 1", "the launcher's, else 1", "The number of ranks.",
              [](Settings& s, Value v) { return store(s.size, parse_integer(v, 1, kMostRanks)); }},
      Setting{
          "TUTTI_RENDEZVOUS", "host:port or [IPv6]:port", "found through the launcher",
          "Where rank 0 listens for the others at the start. A newcomer may list several hosts of a job, with commas.",
          any_text<&Settings::rendezvous>},
      Setting{"TUTTI_SECRET", "any text", "a key from the launcher, else the file ~/.tutti/key",
              "Admits ranks to the rendezvous, and tells one job from another.", any_text<&Settings::secret>},
      Setting{"TUTTI_ENCRYPT", kSwitch, "between hosts; 0 under the MPI preload",
              "Whether data over TCP is encrypted and authenticated. 1 does so within a host too.",
              [](Settings& s, Value v) { return store(s.encrypt, parse_switch(v)); },
              [](const Settings& s) { return s.encrypt ? text(*s.encrypt) : "unset"; }},
      Setting{"TUTTI_COMPRESS", kSwitch, "where the network is slower than the codec",
              "Whether this rank compresses the large blocks that it sends over TCP, without loss.",
              [](Settings& s, Value v) { return store(s.compress, parse_switch(v)); }},
      Setting{"TUTTI_TRANSPORT", transport_forms(), "auto",
              "auto is shared memory on a host, and verbs or else TCP between hosts. A named one serves every pair and "
              "never falls back.",
              parse_transport, [](const Settings& s) { return text(s.transport ? s.transport->traits.name : "auto"); }},
      Setting{"TUTTI_INTERFACE", "the name of a network interface", "one that reaches rank 0; for data, the fastest",
              "Carries TCP data and the control plane between hosts.", any_text<&Settings::interface>},
      Setting{"TUTTI_HOST_ID", "any text", "none",
              "Ranks with different values count as different hosts, so that one machine can play several.",
              any_text<&Settings::host_id>},
      Setting{"TUTTI_TIMEOUT", kDuration, "30m", "How long any wait may go without progress.",
              [](Settings& s, Value v) { return store(s.timeout, parse_duration(v)); }},
      Setting{"TUTTI_STALL_WARNING", kDuration, "60s", "When a wait warns, once, and names the rank at fault.",
              [](Settings& s, Value v) { return store(s.stall_warning, parse_duration(v)); }},
      Setting{"TUTTI_KEEPALIVE", "a time from 2s to 2h, or off", "60s",
              "How long a host may be silent before its ranks count as dead. Under the preload it is off unless set.",
              [](Settings& s, Value v) {
                if (parse_switch(v) == false) return s.keepalive = kForever, true;
                return store(s.keepalive, parse_duration(v)) && s.keepalive >= 2s && s.keepalive <= 2h;
              }},
      Setting{"TUTTI_MINORITY", kSwitch, "0",
              "Lets ranks shrink without a majority. Both sides of a split network then go on.",
              [](Settings& s, Value v) { return store(s.minority, parse_switch(v)); },
              [](const Settings& s) { return text(s.minority); }},
      Setting{"TUTTI_REPRODUCIBLE", kSwitch, "0",
              "Reduce in one fixed order, whatever the size, transport or placement.",
              [](Settings& s, Value v) { return store(s.preferences.reproducible, parse_switch(v)); },
              [](const Settings& s) { return text(s.preferences.reproducible); }},
      Setting{"TUTTI_PROGRESS_THREAD", kSwitch, "0",
              "A thread advances nonblocking calls while the caller does other work.",
              [](Settings& s, Value v) { return store(s.progress_thread, parse_switch(v)); }},
      Setting{"TUTTI_GPU_BUFFERS", kSwitch, "1 if the machine has a GPU or the process its driver",
              "Whether calls look for buffers on a GPU. With 0, such a buffer crashes the program.",
              [](Settings& s, Value v) { return store(s.gpu_buffers, parse_switch(v)); }},
      Setting{"TUTTI_ATTACH", kSwitch, "where it proves faster",
              "On one host, read large exchanges and scatters by cross-memory attach, if the kernel allows it.",
              [](Settings& s, Value v) { return store(s.attach, parse_switch(v)); }},
      Setting{"TUTTI_ALGORITHM", algorithm_forms(), "by the cost model",
              "Forces algorithms, wherever they are possible and reproducible mode allows them.", parse_algorithms,
              forced_algorithms},
      Setting{"TUTTI_RADIX", "a number from 2 to 64", "by the cost model",
              "Forces the radix of the algorithms that have one.",
              [](Settings& s, Value v) { return store(s.preferences.radix, parse_integer(v, 2, 64)); },
              [](const Settings& s) { return s.preferences.radix ? text(s.preferences.radix) : "unset"; }},
      Setting{"TUTTI_CHUNK", "a power of two from 4K to 4M, such as 65536, 64k or 64KiB",
              "from the caches and transports", "The most bytes in one message of a pipeline.",
              [](Settings& s, Value v) {
                return store(s.chunk, parse_size(v)) && std::has_single_bit(s.chunk) && s.chunk >= 4096 &&
                       s.chunk <= 4 << 20;
              },
              [](const Settings& s) { return s.chunk ? size_text(s.chunk) : "unset"; }},
      Setting{"TUTTI_HEAP_LIMIT", "a size such as 512M or 8GiB",
              "a quarter of the host's or cgroup's memory, among the host's ranks",
              "The most that a rank's heap holds. Further blocks are ordinary memory.",
              [](Settings& s, Value v) { return store(s.heap_limit, parse_size(v)); }},
      Setting{"TUTTI_TUNING", "a file from tutti-bench tune", "built-in costs",
              "The cost model's parameters. Every rank must read the same values.", parse_tuning_file},
      Setting{"TUTTI_LOG", kLevels, "warn", "What goes to stderr.",
              [](Settings& s, Value v) {
                return store(s.log, one_of(v, {"error", "warn", "info", "debug"}));
              }},
      Setting{"TUTTI_TRACE", "a file, 1 for tutti-trace.json, or 0", "0",
              "Adds a timeline of calls and chunks to this file, for Perfetto.", parse_trace},
      Setting{"TUTTI_REPORT", kSwitchOrFile, "0",
              "The MPI preload ends with a report of its collectives, on stderr or as JSON.", read_elsewhere},
      Setting{"TUTTI_MPI_PASS", "all, none, or collectives such as bcast,gatherv", "none",
              "The MPI preload leaves these calls to MPI.",
              [](Settings& /*s*/, Value v) { return parse_mpi_collectives(v).has_value(); }},
      Setting{"TUTTI_MPI_EXCLUDE", "names or paths with wildcards, such as vasp*,/opt/old/*", "none",
              "The MPI preload does nothing in these programs.", read_elsewhere},
      Setting{"TUTTI_MPI_HOST_BUFFERS", kSwitch, "0",
              "Promises the MPI preload that no collective gets the memory of a GPU that Tutti cannot read.",
              [](Settings& /*s*/, Value v) { return parse_switch(v).has_value(); }},
      Setting{"TUTTI_REPLACE_GLOO", kSwitch, "0", "PyTorch's groups that ask for Gloo get Tutti for their CPU tensors.",
              [](Settings& /*s*/, Value v) { return parse_switch(v).has_value(); }},
      Setting{"TUTTI_VERBS_DEVICE", "device or device:port, comma-separated", "the nearest active ports",
              "The cards to use.", [](Settings& s, Value v) { return !(s.verbs.devices = v).empty(); }},
      Setting{"TUTTI_VERBS_GID", "a number from 0 to 255", "the best in the table", "The index of this rank's GID.",
              [](Settings& s, Value v) { return store(s.verbs.gid_index, parse_integer(v, 0, 255)); }},
      Setting{"TUTTI_VERBS_MTU", "256, 512, 1024, 2048 or 4096", "the smaller end's", "An upper limit on the path MTU.",
              [](Settings& s, Value v) {
                const uint64_t bytes = parse_size(v).value_or(0);
                s.verbs.mtu = static_cast<int>(bytes);
                return std::has_single_bit(bytes) && bytes >= 256 && bytes <= 4096;
              }},
      Setting{"TUTTI_VERBS_TRAFFIC_CLASS", "a number from 0 to 255", "0", "The traffic class of RoCE packets.",
              [](Settings& s, Value v) { return store(s.verbs.traffic_class, parse_integer(v, 0, 255)); }},
      Setting{"TUTTI_VERBS_SERVICE_LEVEL", "a number from 0 to 15", "0", "The InfiniBand service level.",
              [](Settings& s, Value v) { return store(s.verbs.service_level, parse_integer(v, 0, 15)); }},
      Setting{"TUTTI_VERBS_PKEY", "a P_Key in hexadecimal, such as 0x8001", "the first that both ends can use",
              "The InfiniBand partition.",
              [](Settings& s, Value v) { return store(s.verbs.partition, parse_partition(v)); }},
      Setting{"TUTTI_VERBS_TIMEOUT", "a time from 100ms to 1h", "8s",
              "About how long a card tries to reach another before their link counts as failed.",
              [](Settings& s, Value v) {
                return store(s.verbs.timeout, parse_duration(v)) && s.verbs.timeout >= 100ms && s.verbs.timeout <= 1h;
              }},
      Setting{"TUTTI_VERBS_QUEUE_PAIRS", "a number from 1 to 4", "2 across a RoCE router, else 1",
              "How many queue pairs, each with its own flow label, share the traffic between two ports.",
              [](Settings& s, Value v) { return store(s.verbs.queue_pairs, parse_integer(v, 1, 4)); }},
      Setting{"TUTTI_VERBS_PIN_BUFFERS", kSwitch, "where the kernel reports every change to their pages",
              "Whether large ordinary buffers are pinned when they are used again. 1 promises that the program "
              "installs no guard regions.",
              [](Settings& s, Value v) { return store(s.verbs.pin_buffers, parse_switch(v)); }},
      Setting{"TUTTI_VERBS_CONNECT", "exchange or cm", "exchange",
              "Whether queue pairs connect by swapped addresses or through librdmacm.",
              [](Settings& s, Value v) {
                return store(s.verbs.connection_manager, one_of(v, {"exchange", "cm"}));
              },
              [](const Settings& s) { return text(s.verbs.connection_manager ? "cm" : "exchange"); }},
  };
  return table;
}

Settings read_settings(const char* const* environment, std::string_view overrides) {
  Settings settings = collect(environment, overrides);
  for (const Setting& setting : all_settings()) parse_given(settings, setting);
  return settings;
}

std::string spell_setting(const char* const* environment, const std::string& name) {
  const auto setting = std::ranges::find(all_settings(), name, &Setting::name);
  if (setting == all_settings().end()) fail(TUTTI_ERR_ARGUMENT, name, " is not a setting");
  Settings settings = collect(environment, "");
  parse_given(settings, *setting);
  const std::string value = settings.given[name].value;
  const Value forms = setting->forms;
  if (const auto on = parse_switch(value); on && (forms == kSwitch || forms == kSwitchOrFile)) return text(*on);
  if (forms == kSwitchOrFile && lower(value) == "none") return "0";
  if (const auto time = parse_duration(value); time && forms == kDuration) return text(*time / 1ms);
  return forms == kLevels ? lower(value) : value;
}

}  // namespace tutti::core
