#include "lib/engine/runtime/join.h"

#include <unistd.h>

#include <numeric>

#include "lib/heap/heap.h"

namespace tutti::core {

Settings settings_for(const tutti_options& options) {
  Settings settings = read_settings(environ, options.settings ? options.settings : "");
  if (options.rendezvous) settings.rendezvous = options.rendezvous;
  if (options.timeout_ms) settings.timeout = deadline_from(options.timeout_ms);
  return settings;
}

Communicator::Handle start_job(std::unique_ptr<Bootstrap> bootstrap, const Settings& settings, Hooks hooks,
                               Duration time_to_meet, std::optional<Error> trouble) {
  const Log log{settings.log, bootstrap->rank()};
  for (const std::string& warning : settings.warnings) log.warn(warning);
  for (const std::string& warning : settings.file_warnings) log.rank == 0 ? log.warn(warning) : log.info(warning);
  std::unique_ptr<Trace> trace = Trace::open(settings.trace, log);
  Job job = agree_on_job(*bootstrap, settings, log, std::move(trouble));
  std::vector<int> everyone(bootstrap->size());
  bootstrap.reset();  // rank 0 has held a descriptor for every rank

  const auto context = std::make_shared<Context>(settings, std::move(job), std::move(hooks), std::move(trace));
  std::iota(everyone.begin(), everyone.end(), 0);
  Communicator::Handle world = Communicator::make(context, 1, std::move(everyone), settings.timeout);
  world->whole_job = true;
  context->join(time_to_meet);
  const std::vector<int>& hosts = context->job.hosts;
  Heap::join({.limit = settings.heap_limit,
              .ranks_on_host = static_cast<size_t>(std::ranges::count(hosts, hosts[world->rank()])),
              .has_cards = context->job.transports.pins != nullptr,
              .warns = log.level >= (world->rank() == 0 ? Level::warn : Level::info)});
  if (world->rank() == 0 && log.level >= Level::info)
    log.info(world->size(), " ranks, ", context->job.cluster(world->members).host_count(), " hosts, ",
             context->routes.name(world->size() - 1), " to the last rank, chunks of ",
             size_text(context->job.chunks.local));
  return world;
}

Communicator::Handle join_job(const tutti_options& options, Hooks hooks) {
  Settings settings;
  std::optional<Error> trouble;
  try {
    settings = settings_for(options);
  } catch (const Error& error) {
    if (!options.allgather || !options.size) throw;
    trouble = error;  // the others are in the callback, where they would wait for ever
  }
  auto bootstrap = make_bootstrap(options, settings, hooks);
  return start_job(std::move(bootstrap), settings, std::move(hooks), settings.timeout, trouble);
}

}  // namespace tutti::core
