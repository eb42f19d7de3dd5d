#include "lib/mpi/preload/watch/activity.h"

#include <mutex>
#include <unordered_map>

#include "lib/mpi/preload/abi/fields.h"
#include "lib/mpi/preload/collectives/communicators.h"

namespace tutti::preload {
namespace {

struct CallFacts {
  const char* name;
  CallRole role = CallRole::synchronizes;
  bool sends = false, receives = false;
};

#define FIELD(name) Field::name
#define COLLECTIVE(name, ...) CallFacts{#name},
#define CONSTRUCTOR(name, ...) CallFacts{#name},
#define SESSION(name, ...) CallFacts{#name},
#define HANDLED(name, callers, handler, ...) WATCHED(name, __VA_ARGS__)
#define WATCHED(name, role, ...)                                                        \
  CallFacts{#name, CallRole::role, FieldList<EACH(FIELD, __VA_ARGS__)>::has(Field::to), \
            FieldList<EACH(FIELD, __VA_ARGS__)>::has(Field::from)},
constexpr std::array<CallFacts, ROUTES> kCallFacts{
#include "lib/mpi/preload/abi/calls.def"
};
#undef FIELD

struct KnownCommunicator {
  std::shared_ptr<const std::vector<int>> members;
  std::string name;
};

struct Directory {
  std::mutex mutex;
  std::unordered_map<Handle, KnownCommunicator> known;
};
Directory& directory = *new Directory;

// Of one wait.
struct AwaitedMessages {
  std::vector<tutti_awaited> all;
  std::string communicator;
  bool complete = true;

  void add(Handle comm, const MessageEnd& end, bool sends) {
    const int peer = end.peer.get();
    if (comm && peer == host.proc_null) return;
    // The program's thread may be holding the mutex while it is in a signal's handler.
    const std::unique_lock lock(directory.mutex, std::try_to_lock);
    const auto found = lock ? directory.known.find(comm) : directory.known.end();
    const bool known = found != directory.known.end();
    if (known && communicator.empty()) communicator = found->second.name;
    if (known && static_cast<size_t>(peer) < found->second.members->size())
      all.push_back({(*found->second.members)[peer], end.tag.get(), sends});
    else
      complete = false;
  }

  void add_requests(const ThreadCalls& thread) {
    const auto count = static_cast<size_t>(thread.request_count.get());
    complete = count <= ThreadCalls::kMostRequests;
    for (size_t index = 0; complete && index < count; ++index) {
      const Handle request = thread.requests.at(index).get();
      if (host.needs_no_wait(request)) continue;
      const PostedRequest& posted = posted_slot(request);
      add(posted.request.get() == request ? posted.comm.get() : 0, posted.end, posted.sends.get());
    }
  }
};

void describe_wait(const ThreadCalls& thread, const CallFacts& call, tutti_activity& activity) {
  static AwaitedMessages& awaited = *new AwaitedMessages;
  awaited = {};
  if (call.role == CallRole::waits) awaited.add_requests(thread);
  if (call.receives) awaited.add(thread.comm.get(), thread.from, false);
  if (call.sends) awaited.add(thread.comm.get(), thread.to, true);
  activity.call = call.name;
  activity.communicator = awaited.communicator.c_str();
  activity.awaited = awaited.all.data();
  activity.count = awaited.complete ? awaited.all.size() : 0;
}

}  // namespace

void introduce(Handle comm) noexcept try {
  if (std::unique_lock lock(directory.mutex); !directory.known.contains(comm)) {
    lock.unlock();
    if (auto members = world_ranks(comm)) {
      KnownCommunicator known{std::move(members), communicator_name(comm)};
      lock.lock();
      directory.known.emplace(comm, std::move(known));
    }
  }
  introduced_slot(comm) = comm;
} catch (const std::bad_alloc&) {  // its waits cannot be followed
}

void forget_communicator(Handle comm) {
  const std::lock_guard lock(directory.mutex);
  directory.known.erase(comm);
  introduced_slot(comm) = 0;
}

// What is read of a call that ends meanwhile may be wrong, but then the count shows that it is no stall.
void describe_activity(tutti_activity* activity, void* /*context*/) noexcept try {
  int threads = 0;
  for (const ThreadEntry* entry = thread_entries(); entry; entry = entry->next) {
    const uint64_t position = entry->calls.position.load(std::memory_order_acquire);
    const uint64_t route = position % ThreadCalls::kOneCall;
    if (route && !activity->call) describe_wait(entry->calls, kCallFacts.at(route - 1), *activity);
    threads += entry->alive;
    activity->other_threads = threads > 1;
    activity->calls += entry->calls.position.load(std::memory_order_acquire);
    activity->polls += entry->calls.polls.get();
  }
} catch (const std::bad_alloc&) {
  activity->count = 0;
}

}  // namespace tutti::preload
