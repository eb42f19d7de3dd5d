#include "lib/transport/verbs/ports/libraries.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/enum_params.hpp>
#include <cerrno>
#include <tuple>

namespace tutti::core {
namespace {

struct Library {
  explicit Library(const char* soname) : handle(dlopen(soname, RTLD_NOW)), error(handle ? "" : dlerror()) {}

  // What the program has preloaded or linked comes first, as it would if Tutti linked the library.
  void* find(const char* name) const {
    void* const first = dlsym(RTLD_DEFAULT, name);
    return first || !handle ? first : dlsym(handle, name);
  }

  void* const handle;
  const std::string error;
};

// Never destroyed, since other threads may call while the process exits.
const Library& libibverbs() {
  static const auto* const library = new Library("libibverbs.so.1");
  return *library;
}
const Library& librdmacm() {
  static const auto* const library = new Library("librdmacm.so.1");
  return *library;
}

template <class Function>
struct Prototype;
template <class Returned, class... Parameters>
struct Prototype<Returned(Parameters...)> {
  using Result = Returned;
  template <size_t kIndex>
  using Parameter = std::tuple_element_t<kIndex, std::tuple<Parameters...>>;
};

template <class Result>
Result failure(int code) {
  errno = code;
  if constexpr (std::is_same_v<Result, int>)
    return -1;
  else
    return Result();
}

}  // namespace

const std::string& why_no_libibverbs() { return libibverbs().error; }

}  // namespace tutti::core

// The definitions are hidden, like all of Tutti's, and weak, so that a program may have its own.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_PARAMETER(z, index, name) tutti::core::Prototype<decltype(name)>::Parameter<index> argument##index
#define TUTTI_FORWARD(library, code, name, count)                                                                   \
  [[gnu::weak]] tutti::core::Prototype<decltype(name)>::Result(name)(BOOST_PP_ENUM(count, TUTTI_PARAMETER, name)) { \
    static auto* const function = reinterpret_cast<decltype(name)*>(tutti::core::library().find(#name));            \
    if (!function) return tutti::core::failure<tutti::core::Prototype<decltype(name)>::Result>(code);               \
    return function(BOOST_PP_ENUM_PARAMS(count, argument));                                                         \
  }
#define TUTTI_VERBS(name, count) TUTTI_FORWARD(libibverbs, ELIBACC, name, count)
#define TUTTI_CM(name, count) TUTTI_FORWARD(librdmacm, ELIBACC, name, count)

TUTTI_FORWARD(libibverbs, ENOSYS, ibv_get_device_list, 1)
TUTTI_VERBS(_ibv_query_gid_ex, 6)
TUTTI_VERBS(ibv_ack_async_event, 1)
TUTTI_VERBS(ibv_ack_cq_events, 2)
TUTTI_VERBS(ibv_alloc_pd, 1)
TUTTI_VERBS(ibv_close_device, 1)
TUTTI_VERBS(ibv_create_comp_channel, 1)
TUTTI_VERBS(ibv_create_cq, 5)
TUTTI_VERBS(ibv_create_qp, 2)
TUTTI_VERBS(ibv_create_srq, 2)
TUTTI_VERBS(ibv_dealloc_pd, 1)
TUTTI_VERBS(ibv_dereg_mr, 1)
TUTTI_VERBS(ibv_destroy_comp_channel, 1)
TUTTI_VERBS(ibv_destroy_cq, 1)
TUTTI_VERBS(ibv_destroy_qp, 1)
TUTTI_VERBS(ibv_destroy_srq, 1)
TUTTI_VERBS(ibv_fork_init, 0)
TUTTI_VERBS(ibv_free_device_list, 1)
TUTTI_VERBS(ibv_get_async_event, 2)
TUTTI_VERBS(ibv_get_cq_event, 3)
TUTTI_VERBS(ibv_is_fork_initialized, 0)
TUTTI_VERBS(ibv_modify_qp, 3)
TUTTI_VERBS(ibv_open_device, 1)
TUTTI_VERBS(ibv_query_device, 2)
TUTTI_VERBS(ibv_query_pkey, 4)
TUTTI_VERBS(ibv_query_port, 3)
TUTTI_VERBS(ibv_reg_mr_iova2, 5)
TUTTI_CM(rdma_accept, 2)
TUTTI_CM(rdma_ack_cm_event, 1)
TUTTI_CM(rdma_bind_addr, 2)
TUTTI_CM(rdma_connect, 2)
TUTTI_CM(rdma_create_event_channel, 0)
TUTTI_CM(rdma_create_id, 4)
TUTTI_CM(rdma_destroy_event_channel, 1)
TUTTI_CM(rdma_destroy_id, 1)
TUTTI_CM(rdma_establish, 1)
TUTTI_CM(rdma_event_str, 1)
TUTTI_CM(rdma_get_cm_event, 2)
TUTTI_CM(rdma_init_qp_attr, 3)
TUTTI_CM(rdma_listen, 2)
TUTTI_CM(rdma_reject, 3)
TUTTI_CM(rdma_resolve_addr, 4)
TUTTI_CM(rdma_resolve_route, 2)
TUTTI_CM(rdma_set_option, 5)
// NOLINTEND(bugprone-macro-parentheses)
