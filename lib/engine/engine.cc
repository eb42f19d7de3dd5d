#include "lib/engine/engine.h"

#include <unistd.h>

#include <numeric>

namespace tutti::core {
namespace {

constexpr Duration kTimeToClose = 5s;

Settings settings_for(const tutti_options& options, const char* const* environment) {
  Settings settings = read_settings(environment, options.settings ? options.settings : "");
  if (options.rendezvous) settings.rendezvous = options.rendezvous;
  if (options.timeout_ms) settings.timeout = deadline_from(options.timeout_ms);
  return settings;
}

}  // namespace

std::unique_ptr<Communicator> Engine::start(const tutti_options& options, Hooks hooks) {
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

  auto engine = std::make_shared<Engine>(settings, std::move(job), std::move(hooks), std::move(trace));
  std::iota(everyone.begin(), everyone.end(), 0);
  auto world = std::make_unique<Communicator>(engine, 1, std::move(everyone), settings.timeout);
  engine->mesh.join({engine->hooks, settings.timeout, settings.stall_warning, log},
                    [raw = engine.get()] { return raw->service(); });
  if (settings.progress_thread) {
    const std::lock_guard lock(engine->token);
    engine->waiting.start_progress_thread();
  }
  if (world->rank() == 0)
    log.info(world->size(), " ranks, ", world->cluster.host_count(), " hosts, ",
             engine->peers.transport_name(world->size() - 1), " to the last rank, chunks of ",
             size_text(engine->job.chunk));
  return world;
}

Engine::Engine(Settings settings, Job job, Hooks hooks, std::unique_ptr<Trace> trace)
    : settings(std::move(settings)),
      job(std::move(job)),
      hooks(std::move(hooks)),
      log{this->settings.log, this->job.roster.rank},
      trace(std::move(trace)),
      mesh(this->job.roster, std::move(this->job.listeners)) {}

Engine::~Engine() {
  waiting.stop_progress_thread();
  try {
    const std::lock_guard lock(token);
    attend();
    peers.close(Clock::now() + kTimeToClose);
  } catch (...) {  // peers that lack something will be told that this rank has left
  }
  mesh.leave();
}

Communicator* Engine::communicator(uint64_t id) const {
  const auto found = communicators.find(id);
  return found == communicators.end() ? nullptr : found->second;
}

bool Engine::fail_run(Run& run) {
  const Error error = current_error();
  const bool own = error.status() != TUTTI_ERR_PEER;
  failures.fail(*run.owner, error.status(), own ? text(run.owner->describe_self(), ": ", error.what()) : error.what());
  return false;
}

void Engine::abort(Communicator& communicator, const std::string& how) {
  communicator.aborted = true;
  failures.fail(communicator, TUTTI_ERR_ABORTED, text(communicator.describe_self(), " ", how));
  attend();
  waiting.wake_sleepers();
}

void Engine::handle(Mesh::Event& event) {
  if (auto* socket = std::get_if<Mesh::LinkSocket>(&event.what)) return peers.adopt(event.peer, std::move(*socket));
  if (const auto* error = std::get_if<Error>(&event.what)) return failures.fail_everything(*error);
  if (std::holds_alternative<Mesh::Departure>(event.what)) {
    Peer& peer = peers[event.peer];
    if (peer.state == Peer::State::present) peer.state = Peer::State::departed;
    peer.troubled_since = Clock::now();
    return;
  }
  std::visit(
      [&](const auto& message) {
        if constexpr (requires { failures.on(message); })
          failures.on(message);
        else if constexpr (requires { failures.on(0, message); })
          failures.on(event.peer, message);
        else if constexpr (requires { inquiry.on(0, message); })
          inquiry.on(event.peer, message);
        else if constexpr (requires { shrink.on(0, message); })
          shrink.on(event.peer, message);
      },
      std::get<message::Any>(event.what));
}

void Engine::attend() {
  if (mesh.has_events()) {
    auto events = mesh.take_events();
    // Calls first get what has already arrived: one that can end is not failed, and no rank is wrongly called late.
    for (int turn = 0; turn < 64 && (static_cast<int>(peers.sweep()) | static_cast<int>(advance_runs())); ++turn)
      continue;
    for (Mesh::Event& event : events) handle(event);
    waiting.wake_sleepers();
  }
  if (peers.forming()) peers.advance_handshakes();
  if (failures.pending()) failures.tend();
  if (peers.forming() || failures.pending()) mesh.request_service();
}

// On the control thread. A thread that holds the token sees the news for itself.
bool Engine::service() {
  const std::unique_lock lock(token, std::try_to_lock);
  if (!lock) return true;
  attend();
  waiting.run_callbacks();
  return peers.forming() || failures.pending();
}

}  // namespace tutti::core
