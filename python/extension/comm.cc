#include "python/extension/comm.h"

#include <numeric>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "python/extension/errors.h"
#include "python/extension/store_bootstrap.h"

namespace tutti::pytorch {
namespace {

// A bad value counts, so that tutti_init gets to refuse it.
bool environment_has_timeout() {
  std::array<char, 32> value{};
  return tutti_setting("TUTTI_TIMEOUT", value.data(), value.size()) != TUTTI_OK || value[0];
}

int64_t deadline_ms(Timeout timeout) { return timeout.count() > 0 ? timeout.count() : TUTTI_NO_TIMEOUT; }

tutti_options options_for(Timeout timeout) {
  tutti_options options = TUTTI_OPTIONS_INIT;
  if (!environment_has_timeout()) options.timeout_ms = deadline_ms(timeout);
  options.settings = "TUTTI_PROGRESS_THREAD=1";
  options.flags = TUTTI_UNORDERED_HOST_BUFFERS;  // as with Gloo, a CPU tensor waits for no stream
  options.idle = run_signal_handlers;
  CtrlC::listen();
  return options;
}

// `make` is a call of Tutti's that lacks only the place for its result.
template <class Make>
Comm made_by(Make make) {
  tutti_comm* made = nullptr;
  const tutti_status status = make(&made);
  Comm comm = made ? Comm(made, tutti_destroy) : nullptr;
  check(status);
  return comm;
}

}  // namespace

Comm meet(c10d::Store& store, int rank, int size, Timeout timeout) {
  StoreBootstrap bootstrap(store, rank, size, timeout);
  tutti_options options = options_for(timeout);
  options.rank = rank;
  options.size = size;
  options.allgather = StoreBootstrap::allgather;
  options.allgather_context = &bootstrap;
  return made_by([&](tutti_comm** made) {
    const tutti_status status = tutti_init(&options, made);
    bootstrap.throw_if_failed();
    return status;
  });
}

Comm subset(const Comm& comm, const std::vector<int>& ranks, uint64_t label) {
  return made_by([&](tutti_comm** made) {
    return tutti_subset(comm.get(), ranks.data(), static_cast<int>(ranks.size()), label, made);
  });
}

Comm duplicate(const Comm& comm, uint64_t label) {
  std::vector<int> everyone(tutti_size(comm.get()));
  std::iota(everyone.begin(), everyone.end(), 0);
  return subset(comm, everyone, label);
}

Comm survivors_of(const Comm& comm) {
  return made_by([&](tutti_comm** made) { return tutti_shrink(comm.get(), made); });
}

Comm grow(const Comm& comm, const std::string& rendezvous, int most, Timeout wait) {
  return made_by(
      [&](tutti_comm** made) { return tutti_grow(comm.get(), rendezvous.c_str(), most, wait.count(), made); });
}

Comm join(const std::string& rendezvous, Timeout timeout) {
  tutti_options options = options_for(timeout);
  options.rendezvous = rendezvous.c_str();
  return made_by([&](tutti_comm** made) { return tutti_join(&options, made); });
}

// PyTorch always gives a timeout. Its default is Tutti's too, and yields to TUTTI_TIMEOUT.
void set_deadline(const Comm& comm, Timeout timeout) {
  const bool yields = timeout == kBackendDefaultTimeout && environment_has_timeout();
  tutti_set_timeout(comm.get(), yields ? 0 : deadline_ms(timeout));
}

}  // namespace tutti::pytorch
