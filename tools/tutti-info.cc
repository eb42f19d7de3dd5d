// tutti-info: this machine, the settings, or the plan for a call.
#include <getopt.h>
#include <unistd.h>

#include <cstdio>

#include "lib/base/parse.h"
#include "lib/bootstrap/job.h"
#include "lib/settings/tuning.h"
#include "lib/topology/topology.h"
#include "lib/transport/tcp/transport.h"
#include "tools/machine.h"

using namespace tutti;
using namespace tutti::core;

namespace {

constexpr const char* kUsage = R"(Usage: tutti-info [OPTION]...
Shows what Tutti sees of this machine, what is wrong with it, and every setting with its source.

      --plan CALL      show the algorithm that CALL would use, its steps on rank 0, and what the others would cost
      --ranks N        for --plan (default 2)
      --bytes SIZE     for --plan, such as 1M: the vector, or one rank's part (default 8)
      --hosts N        for --plan: spread the ranks over N hosts (default 1)
      --type TYPE      for --plan (default float32)
      --settings       list the settings as a Markdown table
  -h, --help
  -V, --version
)";

struct Question {
  std::string call;
  int ranks = 2, hosts = 1;
  uint64_t bytes = 8;
  tutti_dtype dtype = TUTTI_FLOAT32;
};

template <class Value>
Value given(const char* name, const std::optional<Value>& parsed, const char* forms) {
  if (!parsed) fail(TUTTI_ERR_ARGUMENT, name, " is \"", optarg, "\"; it must be ", forms);
  return *parsed;
}

std::optional<tutti_dtype> find_dtype(std::string_view name) {
  for (tutti_dtype dtype = 0; tutti_dtype_name(dtype); ++dtype)
    if (name == tutti_dtype_name(dtype)) return dtype;
  return {};
}

std::string places(const std::vector<plan::Place>& all) {
  static constexpr std::array kBuffers{"input", "output", "scratch"};
  std::string list;
  for (const plan::Place& place : all)
    list += text(list.empty() ? "" : ", ",
                 place.remote() ? text("rank ", place.peer) : kBuffers.at(static_cast<size_t>(place.buffer)));
  return list;
}

void show_plan(const Question& question) {
  constexpr size_t kVerbsChunk = 64 << 10, kMostSteps = 40;
  const Settings settings = read_settings(environ, "");
  const auto* name = std::ranges::find(plan::kCollectiveNames, question.call);
  if (name == plan::kCollectiveNames.end() || question.call == "message") {
    std::vector<std::string> calls(plan::kCollectiveNames.begin(), plan::kCollectiveNames.end());
    std::erase(calls, "message");
    fail(TUTTI_ERR_ARGUMENT, "there is no call \"", question.call, "\"; did you mean ", nearest(question.call, calls),
         "?");
  }
  if (question.hosts > question.ranks) fail(TUTTI_ERR_ARGUMENT, "there are more hosts than ranks");
  plan::Call call{.kind = static_cast<plan::Collective>(name - plan::kCollectiveNames.begin()),
                  .dtype = question.dtype};
  call.count = call.kind == plan::Collective::barrier ? 0 : question.bytes / call.width();

  const bool everywhere = settings.transport && settings.transport->scope != TransportRow::Scope::host;
  const TransportRow& network = everywhere ? *settings.transport : all_transports()[1];
  const bool tcp = network.scope == TransportRow::Scope::ip;
  const int hosts = everywhere ? question.ranks : question.hosts;
  std::vector<int> labels(question.ranks);
  for (int rank = 0; rank < question.ranks; ++rank)
    labels[rank] = static_cast<int>(int64_t{rank} * hosts / question.ranks);
  const plan::Costs costs = load_tuning(settings.tuning);
  const plan::Chunks chunks = default_chunks(cache_sizes().level2, (question.ranks + hosts - 1) / hosts,
                                             hosts == 1 ? 0
                                             : tcp      ? kTcpChunk
                                                        : kVerbsChunk);
  const plan::Cluster cluster(labels, costs.shm, costs.*network.cost,
                              settings.chunk ? plan::Chunks{settings.chunk} : chunks);

  const plan::Choice choice = choose(call, cluster, settings.preferences);
  const auto line = [](const plan::Choice& one) {
    std::printf("  %-14s %-9s %5d rounds %12.2f us\n", one.algorithm->name,
                one.algorithm->has_radix ? text("radix ", one.radix).c_str() : "", one.estimate.rounds,
                one.estimate.seconds * 1e6);
  };
  std::printf("%s of %s on %d ranks over %s, in chunks of %s. Times are modelled.\nChosen:\n", *name,
              size_text(call.count * call.width()).c_str(), question.ranks,
              hosts == 1 ? "shm" : text(hosts < question.ranks ? "shm and " : "", network.traits.name).c_str(),
              size_text(choice.chunk * choice.estimate.cut.slices).c_str());
  line(choice);
  std::puts("Others:");
  for (const plan::Algorithm& algorithm : plan::all_algorithms()) {
    plan::Preferences forced = settings.preferences;
    forced.forced.at(static_cast<size_t>(algorithm.kind)) = &algorithm;
    if (const plan::Choice other = choose(call, cluster, forced);
        other.algorithm == &algorithm && &algorithm != choice.algorithm)
      line(other);
  }
  const plan::Plan plan = make_plan(choice, call, cluster, 0);
  std::printf("Steps of rank 0, for each block of %d parts:\n", plan.cut.parts);
  for (const plan::Step& step : std::span(plan.steps).first(std::min(plan.steps.size(), kMostSteps)))
    std::printf("  parts %d-%d: %s%s -> %s\n", step.parts.first, step.parts.end() - 1, step.reduces ? "reduce " : "",
                places(step.sources).c_str(), places(step.sinks).c_str());
  if (plan.steps.size() > kMostSteps) std::printf("  and %zu more\n", plan.steps.size() - kMostSteps);
}

void list_settings() {
  std::puts("| Variable | Meaning | Values | Default | Same on all ranks |\n|---|---|---|---|---|");
  for (const Setting& setting : all_settings())
    std::printf("| `%s` | %s | %s | %s | %s |\n", setting.name, setting.help, setting.forms, setting.fallback,
                setting.agreed ? "yes" : "");
}

}  // namespace

int main(int argc, char** argv) try {
  static const option kLong[] = {
      {"plan", 1, nullptr, 'p'},  {"ranks", 1, nullptr, 'r'},   {"bytes", 1, nullptr, 'b'},
      {"hosts", 1, nullptr, 'H'}, {"type", 1, nullptr, 't'},    {"settings", 0, nullptr, 's'},
      {"help", 0, nullptr, 'h'},  {"version", 0, nullptr, 'V'}, {}};
  Question question;
  for (int letter = 0; (letter = getopt_long(argc, argv, "hV", kLong, nullptr)) != -1;) {
    switch (letter) {
      case 'p': question.call = optarg; break;
      case 'r':
        question.ranks =
            static_cast<int>(given("--ranks", parse_integer(optarg, 1, 1 << 16), "a number from 1 to 65536"));
        break;
      case 'H':
        question.hosts =
            static_cast<int>(given("--hosts", parse_integer(optarg, 1, 1 << 16), "a number from 1 to 65536"));
        break;
      case 'b': question.bytes = given("--bytes", parse_size(optarg), "a size such as 4096, 64k or 1MiB"); break;
      case 't':
        question.dtype = given("--type", find_dtype(optarg), "a type such as int32, bfloat16 or float64");
        break;
      case 's': return list_settings(), 0;
      case 'h': return std::fputs(kUsage, stdout) < 0;
      case 'V': return std::printf("tutti-info %s\n", tutti_version()) < 0;
      default: return std::fputs("Try tutti-info --help.\n", stderr), 2;
    }
  }
  if (optind != argc) fail(TUTTI_ERR_ARGUMENT, "\"", argv[optind], "\" is not an option; try --help");
  if (question.call.empty()) return std::fputs(tools::describe_machine().c_str(), stdout) < 0;
  show_plan(question);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti-info: %s\n", error.what());
  return 2;
}
