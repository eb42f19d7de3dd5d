// The wrapper of a call that Tutti only watches, on its way to MPI or to a handler.
#pragma once

#include "lib/mpi/preload/abi/fields.h"
#include "lib/mpi/preload/report/tally.h"
#include "lib/mpi/preload/watch/activity.h"

namespace tutti::preload {

struct Onward {
  std::atomic<void*> handler{nullptr};
  // By kBeneath. It is set only if a call needs no clock and no entry for its thread.
  std::array<std::atomic<void*>, 2> at_once{};
};
inline std::array<Onward, ROUTES> onward;

// A call by its PMPI_ name is beneath any profiler, and must not go back up to one.
inline Function next_function(int route, bool beneath) {
  Function next{onward[route].handler.load(std::memory_order_acquire)};
  if (!next.address) next = beneath ? host.beneath(route) : host.next(route);
  if (!threads_overlap && !options.reports)
    onward[route].at_once[beneath].store(next.address, std::memory_order_relaxed);
  return next;
}

inline void set_handler(int route, void* handler) {
  onward[route].handler.store(handler, std::memory_order_release);
  for (auto& function : onward[route].at_once) function.store(nullptr, std::memory_order_relaxed);
}

template <int kRoute, bool kBeneath, CallRole kRole, Field... kFields>
class Watched {
 public:
  static int wrapper(Argument<kFields>... words) {
    void* const next = onward[kRoute].at_once[kBeneath].load(std::memory_order_relaxed);
    if (!next || (kNamesPeers && !is_introduced(host.handle(get<Field::comm>(words...))))) [[unlikely]]
      return long_way(words...);
    return run(first_thread, {next}, words...);
  }

 private:
  using Fields = FieldList<kFields...>;
  static constexpr bool kSends = Fields::has(Field::to), kReceives = Fields::has(Field::from);
  static constexpr bool kNamesPeers = kSends || kReceives;

  template <Field kWanted>
  [[gnu::always_inline]] static Word get(Argument<kFields>... words) {
    return Fields::template get<kWanted>(words...);
  }

  [[gnu::noinline]] static int long_way(Argument<kFields>... words) {
    if (const Handle comm = host.handle(get<Field::comm>(words...)); kNamesPeers && !is_introduced(comm))
      introduce(comm);
    ThreadCalls& thread = this_thread_calls();
    const MessageStopwatch stopwatch(thread, kRole < CallRole::requests,
                                     kRole == CallRole::blocks || kRole == CallRole::posts);
    return run(thread, next_function(kRoute, kBeneath), words...);
  }

  template <Field kPeer, Field kTag>
  [[gnu::always_inline]] static void note(MessageEnd& end, Argument<kFields>... words) {
    end.peer = static_cast<int>(get<kPeer>(words...));
    end.tag = static_cast<int>(get<kTag>(words...));
  }

  [[gnu::always_inline]] static void note_wait(ThreadCalls& thread, Argument<kFields>... words) {
    if constexpr (kNamesPeers) thread.comm = host.handle(get<Field::comm>(words...));
    if constexpr (kSends) note<Field::to, Field::in_tag>(thread.to, words...);
    if constexpr (kReceives) note<Field::from, Field::out_tag>(thread.from, words...);
    if constexpr (kRole == CallRole::waits) {
      const auto* list = reinterpret_cast<const void*>(get<Field::request>(words...) | get<Field::requests>(words...));
      const int count = !list ? 0 : Fields::has(Field::count) ? static_cast<int>(get<Field::count>(words...)) : 1;
      thread.request_count = count;
      if (static_cast<size_t>(count) > ThreadCalls::kMostRequests) return;
      for (int index = 0; index < count; ++index) thread.requests[index] = host.load(list, index);
    }
  }

  [[gnu::always_inline]] static void note_request(Argument<kFields>... words) {
    const Handle request = host.load(reinterpret_cast<const void*>(get<Field::request>(words...)));
    PostedRequest& posted = posted_slot(request);
    posted.request = request;
    posted.comm = host.handle(get<Field::comm>(words...));
    posted.sends = kSends;
    note<kSends ? Field::to : Field::from, kSends ? Field::in_tag : Field::out_tag>(posted.end, words...);
  }

  [[gnu::always_inline]] static int run(ThreadCalls& thread, Function next, Argument<kFields>... words) {
    if constexpr (kRole == CallRole::polls) {
      thread.polls += 1;
      return next(words...);
    } else if constexpr (kRole == CallRole::blocks || kRole == CallRole::waits || kRole == CallRole::synchronizes) {
      if (thread.in_call()) [[unlikely]]
        return next(words...);
      note_wait(thread, words...);
      const InCall in_call(thread, kRoute);
      return next(words...);
    } else {
      thread.count_call();
      const int code = next(words...);
      if (kRole != CallRole::local && code == kSuccess) note_request(words...);
      return code;
    }
  }
};

}  // namespace tutti::preload
