// What one tutti_init makes, and its communicators share: links, the control plane, and the calls in flight.
// One thread at a time works here, the one that holds the token.
#pragma once

#include "lib/bootstrap/job.h"
#include "lib/engine/communicator.h"
#include "lib/engine/failures.h"
#include "lib/engine/inquiry.h"
#include "lib/engine/shrink.h"
#include "lib/engine/token.h"
#include "lib/engine/trace.h"
#include "lib/engine/waiting.h"

namespace tutti::core {

class Engine {
 public:
  Engine(Settings settings, Job job, Hooks hooks, std::unique_ptr<Trace> trace);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Joins the job, and gives the communicator of all its ranks.
  static std::unique_ptr<Communicator> start(const tutti_options& options, Hooks hooks);

  // Starts a run, and takes it as far as it goes at once. On a failed communicator it ends there and then.
  [[gnu::always_inline]] void launch(Run& run, bool patient) {
    if (needs_attention()) [[unlikely]]
      attend();
    try {
      run.start(patient && running.empty());
    } catch (...) {
      fail_run(run);
    }
  }
  // One turn for every run. True if any moved.
  bool advance_runs() {
    if (running.size() == 1) [[likely]]
      return advance(*running[0]);
    bool moved = false;
    for (size_t index = 0; index < running.size();) {
      Run& run = *running[index];
      moved |= advance(run);
      index += !run.ended();
    }
    return moved;
  }

  bool needs_attention() const { return mesh.has_events() || failures.urgent(); }
  // Acts on the control plane's news.
  void attend();
  void abort(Communicator& communicator, const std::string& how);
  Communicator* communicator(uint64_t id) const;

  Token token;
  const Settings settings;
  Job job;
  const Hooks hooks;
  const Log log;
  const std::unique_ptr<Trace> trace;
  Counters counters;
  std::vector<Run*> running;  // oldest first
  std::vector<std::vector<std::byte>> spare_scratch;
  std::map<uint64_t, Communicator*> communicators;

  Mesh mesh;
  Peers peers{*this};
  Inbox inbox{*this};
  Failures failures{*this};
  Inquiry inquiry{*this};
  Shrink shrink{*this};
  Waiting waiting{*this};

 private:
  bool advance(Run& run) {
    try {
      return run.advance();
    } catch (...) {
      return fail_run(run);
    }
  }
  bool fail_run(Run& run);
  void handle(Mesh::Event& event);
  bool service();
};

}  // namespace tutti::core
