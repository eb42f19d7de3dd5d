#include "lib/mpi/preload/abi/wrappers.h"

#include <mutex>

#include "lib/mpi/preload/collectives/collectives.h"
#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/requests/completion.h"
#include "lib/mpi/preload/requests/messages.h"
#include "lib/mpi/preload/requests/requests.h"
#include "lib/mpi/preload/start/session.h"
#include "lib/mpi/preload/watch/watched.h"

namespace tutti::preload {
namespace {

template <Field kField, bool kLarge>
[[gnu::always_inline]] inline void set(MpiCall& call, Word word) {
  using enum Field;
  auto* const pointer = reinterpret_cast<char*>(word);
  CallSide& side = kField < out ? call.in : call.out;
  if constexpr (kField == in || kField == out || kField == data) side.data = pointer;
  if constexpr (kField == in_count || kField == out_count || kField == count)
    side.count = kLarge ? static_cast<ptrdiff_t>(word) : static_cast<int>(word);
  if constexpr (kField == in_counts || kField == out_counts) side.varied = true, side.counts = {pointer, kLarge};
  if constexpr (kField == in_offsets || kField == out_offsets) side.displaced = true, side.offsets = {pointer, kLarge};
  if constexpr (kField == in_type || kField == out_type || kField == type) side.type = host.handle(word);
  if constexpr (kField == in_types || kField == out_types) side.types = pointer;
  if constexpr (kField == data) call.in.data = side.data;
  if constexpr (kField == count) call.in.count = side.count;
  if constexpr (kField == type) call.in.type = side.type;
  if constexpr (kField == op) call.op = host.handle(word);
  if constexpr (kField == root) call.root = static_cast<int>(word);
  if constexpr (kField == comm) call.comm = host.handle(word);
  if constexpr (kField == request) call.request = pointer;
  if constexpr (kField == made) call.made = pointer;
}

template <int kRoute, CallKind kKind, CallForm kForm, bool kLarge, Field... kFields>
struct Collective {
  [[gnu::always_inline]] static MpiCall read(Argument<kFields>... words) {
    MpiCall call{kKind, kForm};
    (set<kFields, kLarge>(call, words), ...);
    return call;
  }

  static int pass(const Word* words) {
    const auto call = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return host.next(kRoute)(words[kIndex]...);
    };
    return call(std::make_index_sequence<sizeof...(kFields)>{});
  }

  [[gnu::noinline]] static int long_way(Argument<kFields>... words) {
    const Word arguments[]{words...};
    return take_long_way(read(words...), {kRoute, pass, arguments});
  }

  static int short_way(Argument<kFields>... words) {
    const MpiCall call = read(words...);
    CommRecord* on = cached(call.comm);
    const tutti_status status = on ? take_short_way<kKind>(call, *on, nullptr) : kTakeLongWay;
    if (status == kTakeLongWay) [[unlikely]]
      return long_way(words...);
    ++on->handled;
    MpiRequest::reap();
    return status == TUTTI_OK ? kSuccess : raise_last_error(call.comm, kKind, status);
  }

  static int short_start(Argument<kFields>... words) {
    const MpiCall call = read(words...);
    CommRecord* on = cached(call.comm);
    MpiRequest* const request = on && call.request ? MpiRequest::spare() : nullptr;
    if (!request) [[unlikely]]
      return long_way(words...);
    tutti_request* started = nullptr;
    if (const tutti_status status = take_short_way<kKind>(call, *on, &started); status != TUTTI_OK) [[unlikely]] {
      request->recycle();
      return status == kTakeLongWay ? long_way(words...) : raise_last_error(call.comm, kKind, status);
    }
    request->adopt(started, kKind, call.comm, *on, call.request);
    MpiRequest::reap();
    return kSuccess;
  }

  static auto* wrapper() {
    if constexpr (kForm == CallForm::blocking && has_short_way(kKind))
      if (!options.reports && !options.passes(kKind)) return short_way;
    if constexpr (kForm == CallForm::nonblocking && has_short_way(kKind))
      if (!options.reports && !options.passes(kKind)) return short_start;
    return long_way;
  }
};

template <int kRoute, Lineage kLineage, Field... kFields>
int construct(Argument<kFields>... words) {
  MpiCall call{};
  (set<kFields, false>(call, words), ...);
  const InCall in_call(this_thread_calls(), kRoute);
  const int code = host.next(kRoute)(words...);
  if (code != kSuccess || !tutti_started) return code;
  return guarded(call.comm, call.kind,
                 [&] { return note_creation(kLineage, call.comm, host.load(call.made)), kSuccess; });
}

template <class Wrapper>
void take(int route, Wrapper* wrapper, Wrapper* beneath = nullptr) {
  Route& taken = host.front.routes[route];
  __atomic_store_n(&taken.taken, reinterpret_cast<void*>(wrapper), __ATOMIC_RELEASE);
  __atomic_store_n(&taken.beneath, reinterpret_cast<void*>(beneath ? beneath : wrapper), __ATOMIC_RELEASE);
}

bool watches() { return tutti_started || options.reports; }

template <int kRoute, CallRole kRole, Field... kFields>
void watch() {
  if constexpr (kRole != CallRole::none)
    if (watches())
      take(kRoute, Watched<kRoute, false, kRole, kFields...>::wrapper,
           Watched<kRoute, true, kRole, kFields...>::wrapper);
}

template <class Handler>
void handle(int route, CallRole role, Handler* handler) {
  role != CallRole::none&& watches() ? set_handler(route, reinterpret_cast<void*>(handler)) : take(route, handler);
}

void take_routes(Stage now) {
#define FIELD(name) Field::name
#define COLLECTIVE(name, kind, form, large, ...) \
  if (now == Stage::start)                       \
    take(ROUTE_##name,                           \
         Collective<ROUTE_##name, CallKind::kind, CallForm::form, large, EACH(FIELD, __VA_ARGS__)>::wrapper());
#define CONSTRUCTOR(name, lineage, ...) \
  if (now == Stage::start) take(ROUTE_##name, construct<ROUTE_##name, Lineage::lineage, EACH(FIELD, __VA_ARGS__)>);
#define SESSION(name, handler, ...) \
  if (now == Stage::start) take(ROUTE_##name, handler);
#define HANDLED(name, callers, handler, role, ...) \
  WATCHED(name, role, __VA_ARGS__)                 \
  if (now == Stage::requests) handle(ROUTE_##name, CallRole::role, handler);
#define WATCHED(name, role, ...) \
  if (now == Stage::start) watch<ROUTE_##name, CallRole::role, EACH(FIELD, __VA_ARGS__)>();
#include "lib/mpi/preload/abi/calls.def"
#undef FIELD
}

}  // namespace

void install(Stage stage) {
  static std::array<std::once_flag, 2> once;
  std::call_once(once.at(static_cast<size_t>(stage)), take_routes, stage);
}

void uninstall() {
  for (int route = 0; route < ROUTES; ++route) take<void>(route, nullptr);
}

}  // namespace tutti::preload
