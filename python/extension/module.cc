// tutti_torch._C, which only the package itself and the tests use.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "python/extension/backend.h"
#include "python/extension/memory.h"

namespace tutti::pytorch {
namespace {

using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

struct PythonComm {
  Comm comm;
};
std::optional<PythonComm> to_python(Comm comm) {
  return comm ? std::optional(PythonComm{std::move(comm)}) : std::nullopt;
}

template <class... Arguments>
auto method(Comm (*function)(const Comm&, Arguments...)) {
  return [=](const PythonComm& self, Arguments... arguments) { return to_python(function(self.comm, arguments...)); };
}

PythonComm meet_for_python(const Backend::Store& store, int rank, int size, Timeout timeout) {
  return {meet(*store, rank, size, timeout)};
}

PythonComm join_for_python(const std::string& rendezvous, Timeout timeout) { return {join(rendezvous, timeout)}; }

struct Settled {
  std::shared_ptr<const std::atomic<bool>> flag;
};

// PyTorch's own process group calls every backend from outside its tree "custom", in DDP's logs for one. Python sees
// this as the base class, which is what torch.compile requires.
class NamedGroup : public c10d::ProcessGroup {
 public:
  using ProcessGroup::ProcessGroup;
  const std::string getBackendName() const override { return "tutti"; }
  // In PyTorch 2.10 the base class allows this only for PyTorch's own backends.
  uint64_t getSequenceNumberForGroup() override { return getDefaultBackend()->getSequenceNumberForGroup(); }
};

c10::intrusive_ptr<c10d::ProcessGroup> named_group(const Backend::Store& store, int rank, int size) {
  return c10::make_intrusive<NamedGroup>(store, rank, size);
}

c10::intrusive_ptr<Backend> make_backend(const std::optional<PythonComm>& comm, int rank, int size,
                                         const Backend::Store& store, Timeout timeout,
                                         std::vector<uint64_t> global_ranks) {
  Backend::Options options("tutti", timeout);
  options.global_ranks_in_group = std::move(global_ranks);
  return Backend::make(comm ? comm->comm : nullptr, rank, size, store, options);
}

void record(const Backend& backend, const Summary& summary, const Work& work) {
  const pybind11::gil_scoped_acquire gil;
  const Backend::Options& options = *backend.live_options();
  const auto group = pybind11::make_tuple(backend.getGroupUid(), backend.getGroupDesc());
  pybind11::module_::import("tutti_torch._recorder")
      .attr("record")(group, options.global_ranks_in_group, backend.getSize(), summary.title, summary.sequence,
                      summary.inputs.vec(), summary.outputs.vec(),
                      (summary.timeout.count() > 0 ? summary.timeout : options.timeout).count(),
                      Settled{work.settled_flag()});
}

void define(pybind11::module_& module) {
  pybind11::class_<PythonComm>(module, "Comm")
      .def("rank", [](const PythonComm& self) { return tutti_rank(self.comm.get()); })
      .def("size", [](const PythonComm& self) { return tutti_size(self.comm.get()); })
      .def("subset", method(subset), WithoutGil())
      .def("survivors", method(survivors_of), WithoutGil())
      .def("grow", method(grow), WithoutGil())
      .def("renew", method(renew), WithoutGil());
  module.def("meet", meet_for_python, WithoutGil());
  module.def("join", join_for_python, WithoutGil());

  pybind11::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def("comm", [](const Backend& self) { return to_python(self.comm()); })
      .def("counter", &Backend::counter, WithoutGil())
      .def("_set_default_timeout", &Backend::setTimeout, WithoutGil())
      .def_property_readonly("options", &Backend::live_options);
  module.def("make_backend", make_backend);
  module.def("named_group", named_group);
  module.def("leave_all", Backend::leave_all);

  pybind11::class_<Settled>(module, "Settled").def("__bool__", [](const Settled& self) { return self.flag->load(); });
  module.def("start_recording", [] { Backend::recorder = record; });

  module.def("allocate", allocate, WithoutGil());
  module.def("use_heap", use_heap);
}

}  // namespace
}  // namespace tutti::pytorch

PYBIND11_MODULE(TUTTI_MODULE, module) { tutti::pytorch::define(module); }
