// tutti_torch._C, which only tutti_torch/__init__.py and the tests use.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "python/extension/backend.h"

namespace {

using tutti::pytorch::Backend;
using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

std::vector<c10::weak_intrusive_ptr<Backend>> backends;  // under the GIL

c10::intrusive_ptr<Backend> join_group(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                       std::chrono::milliseconds timeout) {
  c10::intrusive_ptr<Backend> backend;
  {
    const pybind11::gil_scoped_release released;
    backend = c10::make_intrusive<Backend>(store, rank, size, timeout);
  }
  std::erase_if(backends, [](const auto& known) { return known.expired(); });
  backends.emplace_back(backend);
  return backend;
}

void leave_all() {
  for (const auto& known : std::exchange(backends, {}))
    if (const auto backend = known.lock()) backend->shutdown();
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  pybind11::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def("counter", &Backend::counter, WithoutGil());
  module.def("join", join_group);
  module.def("leave_all", leave_all);
  module.def("allocate", tutti::pytorch::allocate, WithoutGil());
  module.def("version", tutti_version);
}
