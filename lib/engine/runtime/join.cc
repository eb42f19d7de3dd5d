// What tutti_init does: reads the settings, agrees on the job, and makes the context.
#include <unistd.h>

#include <numeric>

#include "lib/engine/runtime/communicator.h"
#include "lib/memory/heap.h"

namespace tutti::core {
namespace {

Settings settings_for(const tutti_options& options, const char* const* environment) {
  Settings settings = read_settings(environment, options.settings ? options.settings : "");
  if (options.rendezvous) settings.rendezvous = options.rendezvous;
  if (options.timeout_ms) settings.timeout = deadline_from(options.timeout_ms);
  return settings;
}

}  // namespace

Communicator::Handle join_job(const tutti_options& options, Hooks hooks) {
  Settings settings;
  std::optional<Error> trouble;
  try {
    settings = settings_for(options, environ);
  } catch (const Error& error) {
    if (!options.allgather || !options.size) throw;
    trouble = error;  // the others are in the callback, where they would wait for ever
  }
  auto bootstrap = make_bootstrap(options, settings, hooks);
  const Log log{settings.log, bootstrap->rank()};
  for (const std::string& warning : settings.warnings) log.warn(warning);
  std::unique_ptr<Trace> trace;
  try {
    if (!settings.trace.empty()) trace = std::make_unique<Trace>(settings.trace, log);
  } catch (const Error& error) {
    trouble = error;
  }
  Job job = agree_on_job(*bootstrap, settings, log, trouble);
  std::vector<int> everyone(bootstrap->size());
  bootstrap.reset();  // rank 0 has held a descriptor for every rank

  const auto context = std::make_shared<Context>(settings, std::move(job), std::move(hooks), std::move(trace));
  std::iota(everyone.begin(), everyone.end(), 0);
  Communicator::Handle world = Communicator::make(context, 1, std::move(everyone), settings.timeout);
  world->whole_job = true;
  context->join();
  const std::vector<int>& hosts = context->job.hosts;
  Heap::join(settings.heap_limit, std::ranges::count(hosts, hosts[world->rank()]));
  if (world->rank() == 0 && log.level >= Level::info)
    log.info(world->size(), " ranks, ", context->job.cluster(world->members).hosts, " hosts, ",
             context->routes.name(world->size() - 1), " to the last rank, chunks of ", size_text(context->job.chunk));
  return world;
}

}  // namespace tutti::core
