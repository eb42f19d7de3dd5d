// Making, ending and looking into communicators.
#include "lib/api/growth.h"
#include "lib/api/guard.h"
#include "lib/base/names.h"
#include "lib/engine/runtime/join.h"

using namespace tutti::core;

struct tutti_cancel {
  std::shared_ptr<std::atomic<bool>> flag = std::make_shared<std::atomic<bool>>(false);
};

namespace {

// The options as this release knows them. A newer program's longer ones are fine while it leaves the rest unset.
tutti_options complete(const tutti_options* given) {
  constexpr size_t kFirstSize = offsetof(tutti_options, idle_context) + sizeof(void*);
  tutti_options options = TUTTI_OPTIONS_INIT;
  if (!given) return options;
  if (given->struct_size < kFirstSize || given->struct_size > 4096)
    fail(TUTTI_ERR_ARGUMENT, "the options were not set up with TUTTI_OPTIONS_INIT");
  const size_t known = std::min(given->struct_size, sizeof options);
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (std::any_of(bytes + known, bytes + given->struct_size, [](char byte) { return byte; }))
    fail(TUTTI_ERR_ARGUMENT, "the options use a field that Tutti ", version(), " does not have");
  std::memcpy(&options, given, known);
  if (options.flags & ~uint64_t{TUTTI_CALLERS_FLOAT_MODE | TUTTI_UNORDERED_HOST_BUFFERS})
    fail(TUTTI_ERR_ARGUMENT, "the options use a flag that Tutti ", version(), " does not have");
  return options;
}

Hooks hooks_of(const tutti_options& options) {
  return {options.cancel ? options.cancel->flag : nullptr, options.idle, options.idle_context,
          options.never_sleep != 0};
}

tutti_comm* with_flags(Communicator::Handle world, uint64_t flags) {
  const std::lock_guard lock(world->context().lock);
  world->context().flags = flags;
  return wrap(std::move(world));
}

struct Counter {
  const char* name;
  uint64_t Counters::*field;
};
constexpr std::array kCounters{
    Counter{"calls", nullptr},
    Counter{"links", &Counters::links},
    Counter{"data_messages", &Counters::data_messages},
    Counter{"control_messages", &Counters::control_messages},
    Counter{"bytes_sent", &Counters::bytes_sent},
    Counter{"bytes_copied", &Counters::bytes_copied},
    Counter{"verbs_requests", &Counters::verbs_requests},
    Counter{"verbs_doorbells", &Counters::verbs_doorbells},
    Counter{"verbs_send_completions", &Counters::verbs_send_completions},
    Counter{"verbs_bytes_posted", &Counters::verbs_bytes_posted},
    Counter{"links_healed", &Counters::links_healed},
    Counter{"link_fallbacks", &Counters::link_fallbacks},
    Counter{"tcp_bytes_written", &Counters::tcp_bytes_written},
    Counter{"tcp_bytes_saved", &Counters::tcp_bytes_saved},
};

const Communicator* view(const tutti_comm* comm) { return reinterpret_cast<const Communicator*>(comm); }

}  // namespace

tutti_status tutti_init(const tutti_options* options, tutti_comm** comm) {
  return guarded(__func__, [&] {
    required(comm, "comm") = nullptr;
    const tutti_options all = complete(options);
    *comm = with_flags(join_job(all, hooks_of(all)), all.flags);
  });
}

tutti_status tutti_join(const tutti_options* options, tutti_comm** comm) {
  return guarded(__func__, [&] {
    required(comm, "comm") = nullptr;
    const tutti_options all = complete(options);
    *comm = with_flags(join_running_job(all, hooks_of(all)), all.flags);
  });
}

tutti_status tutti_destroy(tutti_comm* comm) {
  return guarded(__func__, [&] {
    if (!comm || view(comm)->inherited()) return;
    if (const Failure unreported = unwrap(comm).destroy(); unreported.status != TUTTI_OK)
      throw Error(unreported.status, unreported.cause);
  });
}

int tutti_rank(const tutti_comm* comm) { return comm ? view(comm)->rank() : -1; }
int tutti_size(const tutti_comm* comm) { return comm ? view(comm)->size() : -1; }

tutti_status tutti_split(tutti_comm* comm, int color, int key, tutti_comm** part) {
  return guarded(__func__, [&]() -> tutti_status {
    Communicator& parent = unwrap(comm);
    required(part, "the result") = nullptr;
    if (color < TUTTI_NO_COLOR)
      fail(TUTTI_ERR_ARGUMENT, "the color is ", color, "; it must be 0 or more, or TUTTI_NO_COLOR");
    const std::array mine{color, key};
    std::vector<std::array<int, 2>> all(parent.size());
    if (const tutti_status status = tutti_allgather(comm, mine.data(), all.data(), mine.size(), TUTTI_INT32))
      return status;
    const uint64_t number = ++parent.splits;
    if (color == TUTTI_NO_COLOR) return TUTTI_OK;
    std::vector<int> ranks;
    for (int rank = 0; rank < parent.size(); ++rank)
      if (all[rank][0] == color) ranks.push_back(rank);
    std::ranges::stable_sort(ranks, {}, [&](int rank) { return all[rank][1]; });
    for (int& rank : ranks) rank = parent.members[rank];
    *part = wrap(parent.derive("split", number, std::move(ranks)));
    return TUTTI_OK;
  });
}

tutti_status tutti_dup(tutti_comm* comm, tutti_comm** copy) { return tutti_split(comm, 0, 0, copy); }

tutti_status tutti_subset(tutti_comm* comm, const int* ranks, int count, uint64_t label, tutti_comm** subset) {
  return guarded(__func__, [&] {
    Communicator& parent = unwrap(comm);
    required(subset, "the result") = nullptr;
    if (count < 1) fail(TUTTI_ERR_ARGUMENT, "the list has ", count, " ranks; it must have at least this one");
    std::vector<int> members(&required(ranks, "the list of ranks"), ranks + count), sorted = members;
    for (const int rank : members) check_rank(parent, rank, "a rank of the list");
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
      fail(TUTTI_ERR_ARGUMENT, "the list has rank ", *twice, " twice");
    if (!std::ranges::binary_search(sorted, parent.rank()))
      fail(TUTTI_ERR_ARGUMENT, "the list lacks rank ", parent.rank(), ", which made the call");
    for (int& rank : members) rank = parent.members[rank];
    *subset = wrap(parent.derive("subset", label, std::move(members), label == 0));
  });
}

tutti_status tutti_set_timeout(tutti_comm* comm, int64_t timeout_ms) {
  return guarded(__func__, [&] {
    Communicator& communicator = unwrap(comm);
    const std::lock_guard lock(communicator.context().lock);
    communicator.timeout = timeout_ms ? deadline_from(timeout_ms) : communicator.context().settings.timeout;
  });
}

tutti_status tutti_set_name(tutti_comm* comm, const char* name) {
  return guarded(__func__, [&] {
    Communicator& communicator = unwrap(comm);
    const std::lock_guard lock(communicator.context().lock);
    communicator.name = &required(name, "the name");
  });
}

tutti_status tutti_accept_short_parts(tutti_comm* comm, size_t* bytes) {
  return guarded(__func__, [&] {
    Communicator& communicator = unwrap(comm);
    const std::lock_guard lock(communicator.context().lock);
    communicator.matching().accepts_short_parts = true;
    communicator.matching().short_parts = bytes;
  });
}

tutti_status tutti_set_stream(tutti_comm* comm, void* stream) {
  return guarded(__func__, [&] {
    Communicator& communicator = unwrap(comm);
    const std::lock_guard lock(communicator.context().lock);
    communicator.expect_gpu_buffers();
    communicator.gpu_stream = stream;
  });
}

tutti_status tutti_abort(tutti_comm* comm) {
  return guarded(__func__, [&] {
    Context& context = unwrap(comm).context();
    const std::lock_guard lock(context.lock);
    context.abort(unwrap(comm), "aborted the communicator");
    context.requests.run_callbacks();
  });
}

tutti_status tutti_shrink(tutti_comm* comm, tutti_comm** survivors) {
  return guarded(__func__, [&] {
    Communicator& parent = unwrap(comm);
    required(survivors, "the result") = nullptr;
    std::unique_lock lock(parent.context().lock);
    std::vector<int> members = parent.context().shrink.agree(parent, parent.context().driver);
    lock.unlock();
    Communicator::Handle made = parent.derive("shrink", 0, std::move(members));
    lock.lock();
    made->whole_job = parent.whole_job;
    *survivors = wrap(std::move(made));
  });
}

tutti_status tutti_grow(tutti_comm* comm, const char* rendezvous, int most, int64_t wait_ms, tutti_comm** grown) {
  return guarded(__func__, [&] {
    Communicator& members = unwrap(comm);
    required(grown, "the result") = nullptr;
    if (most < 0 || most > kMostRanks - members.size())
      fail(TUTTI_ERR_ARGUMENT, "the number of newcomers is ", most, "; it must be 0 to ", kMostRanks - members.size());
    const Duration wait = wait_ms ? deadline_from(wait_ms) : Duration::zero();
    *grown = wrap(grow(members, {rendezvous ? rendezvous : members.context().settings.rendezvous, most, wait}));
  });
}

tutti_status tutti_cancel_create(tutti_cancel** cancel) {
  return guarded(__func__, [&] { required(cancel, "the result"), *cancel = new tutti_cancel; });
}
void tutti_cancel_trigger(tutti_cancel* cancel) {
  if (cancel) cancel->flag->store(true);
}
int tutti_cancel_triggered(const tutti_cancel* cancel) { return cancel && cancel->flag->load(); }
void tutti_cancel_destroy(tutti_cancel* cancel) { delete cancel; }

const char* tutti_transport(const tutti_comm* comm, int peer) {
  if (peer < 0 || peer >= tutti_size(comm)) return nullptr;
  return view(comm)->context().routes.name(view(comm)->members[peer]);
}

tutti_status tutti_path(tutti_comm* comm, int peer, char* text, size_t size, int* fallback) {
  return guarded(__func__, [&] {
    const Communicator& communicator = unwrap(comm);
    check_rank(communicator, peer, "the peer");
    if (!text || size == 0) fail(TUTTI_ERR_ARGUMENT, "there is no room for the text");
    const std::lock_guard lock(communicator.context().lock);
    const ConnectionManager::Path path = communicator.context().connections.path(communicator.members[peer]);
    std::string all = tutti_transport(comm, peer);
    if (!path.ends.empty()) all += ", " + path.ends;
    if (!path.fallback.empty()) all += ". It is a fallback: " + path.fallback;
    text[all.copy(text, size - 1)] = 0;
    if (fallback) *fallback = !path.fallback.empty();
  });
}

const char* tutti_last_algorithm(const tutti_comm* comm) { return comm ? view(comm)->last_algorithm : ""; }

const char* tutti_counter_name(int index) {
  return static_cast<size_t>(index) < kCounters.size() ? kCounters.at(index).name : nullptr;
}

tutti_status tutti_counter(tutti_comm* comm, const char* name, uint64_t* value) {
  return guarded(__func__, [&] {
    const Communicator& communicator = unwrap(comm);
    const std::string_view wanted = &required(name, "the name");
    const auto* counter = std::ranges::find(kCounters, wanted, &Counter::name);
    if (counter == kCounters.end())
      fail(TUTTI_ERR_ARGUMENT, "there is no counter \"", wanted, "\"; tutti_counter_name lists them");
    const std::lock_guard lock(communicator.context().lock);
    required(value, "the result") =
        counter->field ? communicator.context().counters.*counter->field : communicator.calls;
  });
}

tutti_status tutti_wait_time(tutti_comm* comm, int peer, double* seconds) {
  return guarded(__func__, [&] {
    const Communicator& communicator = unwrap(comm);
    check_rank(communicator, peer, "the peer");
    const std::lock_guard lock(communicator.context().lock);
    const auto found = communicator.waited.find(communicator.members[peer]);
    required(seconds, "the result") =
        found == communicator.waited.end() ? 0 : std::chrono::duration<double>(found->second).count();
  });
}
