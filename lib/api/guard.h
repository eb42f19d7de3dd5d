// The edge of the C interface: handles become objects, and exceptions become statuses.
#pragma once

#include <tutti/tutti.h>

#include "lib/base/last_error.h"
#include "lib/engine/runtime/communicator.h"

namespace tutti::core {

[[gnu::cold]] tutti_status report_exception(const char* function) noexcept;

template <class Body>
[[gnu::always_inline]] inline tutti_status guarded(const char* function, Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>)
      return body(), TUTTI_OK;
    else
      return body();
  } catch (...) {
    return report_exception(function);
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (!pointer) [[unlikely]]
    fail(TUTTI_ERR_ARGUMENT, name, " is NULL");
  return *pointer;
}

inline Communicator& usable(Communicator& communicator) {
  if (communicator.inherited()) [[unlikely]]
    fail(TUTTI_ERR_ARGUMENT, "the communicator belongs to the process that this one was forked from");
  return communicator;
}

inline Communicator& unwrap(tutti_comm* comm) {
  return usable(required(reinterpret_cast<Communicator*>(comm), "the communicator"));
}
inline tutti_comm* wrap(Communicator::Handle communicator) {
  return reinterpret_cast<tutti_comm*>(communicator.release());
}

inline void check_rank(const Communicator& communicator, int rank, const char* role) {
  if (static_cast<unsigned>(rank) >= static_cast<unsigned>(communicator.size())) [[unlikely]]
    fail(TUTTI_ERR_ARGUMENT, role, " is ", rank, ", but the ranks are 0 to ", communicator.size() - 1);
}

// The status of a request that has ended.
inline tutti_status outcome(const Request& request) {
  if (request.status() != TUTTI_OK) [[unlikely]]
    set_last_error(request.error(), request.error_details());
  return request.status();
}

}  // namespace tutti::core
