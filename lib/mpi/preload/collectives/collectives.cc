#include "lib/mpi/preload/collectives/collectives.h"

#include "lib/mpi/preload/abi/wrappers.h"
#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/pool.h"
#include "lib/mpi/preload/requests/requests.h"

namespace tutti::preload {
namespace {

ObjectPool<Operation>& operations = *new ObjectPool<Operation>;

Reason run_blocking(const MpiCall& call, CommRecord& on) {
  const auto give_back = [](Operation* used) {
    used->clear();
    operations.give(*used);
  };
  const std::unique_ptr<Operation, decltype(give_back)> operation(&operations.take());
  double seconds = 0;
  {
    const Stopwatch stopwatch(seconds);
    if (const Reason reason = operation->prepare(call, on.rank, on.size); reason != Reason::none) return reason;
    ++on.handled;
    const InsideTutti inside;
    operation->run(on.tutti, on.slots);
  }
  Sample sample = sample_of(call, Reason::none);
  sample.seconds = seconds;
  tally(sample, &on);
  return Reason::none;
}

Reason offer_to_tutti(const MpiCall& call) {
  if (!tutti_started) return Reason::not_started;
  if (is_neighborhood(call.kind)) return Reason::neighborhood;
  if (options.passes(call.kind)) return Reason::setting;
  CommRecord* on = attached(call.comm);
  if (!on) return Reason::foreign_communicator;
  if (call.form == CallForm::blocking) return run_blocking(call, *on);
  if (!call.request) return Reason::arguments;
  install(Stage::requests);
  return MpiRequest::create(call, *on);
}

}  // namespace

int take_long_way(const MpiCall& call, Pass pass) {
  Reason reason = Reason::none;
  int code = guarded(call.comm, call.kind, [&] { return reason = offer_to_tutti(call), kSuccess; });
  if (reason == Reason::none) return MpiRequest::reap(), code;

  double seconds = 0;
  {
    const Stopwatch stopwatch(seconds);
    const InCall in_call(this_thread_calls(), pass.route);
    code = pass.function(pass.arguments);
  }
  if (call.form != CallForm::persistent) ++passed_to_mpi;
  if (code != kSuccess) return code;
  if (call.request) posted_slot(host.load(call.request)).comm = 0;
  return guarded(call.comm, call.kind, [&] {
    Sample sample = sample_of(call, reason);
    if (call.form == CallForm::persistent) {
      install(Stage::requests);
      watch_passed_request(host.load(call.request), sample);
    } else {
      sample.seconds = seconds;
      tally(sample, nullptr);
    }
    return kSuccess;
  });
}

}  // namespace tutti::preload
