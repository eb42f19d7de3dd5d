// The collectives and messages. Each checks what C cannot, the sizes of the arrays, and has a nonblocking form too.
#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <string>

#include "python/native/communicator.h"

namespace tutti::python {
namespace {

enum Parameter : uint8_t { kData, kOut, kOp, kRoot, kCounts, kOutCounts, kPeer, kTag };
constexpr std::array kNames{"data", "out", "op", "root", "counts", "out_counts", "peer", "tag"};
constexpr std::array kDefaults{"None", "None", "'sum'", "0", "None", "None", "None", "0"};

class Call;

struct Signature {
  const char* name;
  void (*run)(Call&);
  std::initializer_list<Parameter> parameters;
  Py_ssize_t required, positional;  // so many of the first parameters; the rest are given by name
  const char* summary;
};

// A count for each rank, or none where the parts are equal.
using Counts = std::vector<size_t>;

class Call {
 public:
  // With no place for a request, it blocks.
  Call(Communicator& communicator, Buffers& buffers, tutti_request** request)
      : rank(communicator.rank),
        size(communicator.size),
        data(buffers.data),
        out(buffers.out),
        communicator_(communicator),
        request_(request) {}

  void bind(const Signature& signature, PyObject* const* arguments, Py_ssize_t positional, PyObject* names) {
    const std::span parameters(signature.parameters);
    if (positional > signature.positional)
      raise(PyExc_TypeError, "%s takes %zd arguments by position, and was given %zd; give the others by name",
            signature.name, signature.positional, positional);
    for (Py_ssize_t index = 0; index < positional; ++index) given_[parameters[index]] = arguments[index];
    for (Py_ssize_t index = 0, count = names ? PyTuple_Size(names) : 0; index < count; ++index) {
      PyObject* const name = PyTuple_GetItem(names, index);
      const auto found = std::ranges::find_if(
          parameters, [&](Parameter one) { return PyUnicode_CompareWithASCIIString(name, kNames[one]) == 0; });
      if (found == parameters.end()) raise(PyExc_TypeError, "%s has no parameter %R", signature.name, name);
      if (given_[*found]) raise(PyExc_TypeError, "%s was given %R twice", signature.name, name);
      given_[*found] = arguments[positional + index];
    }
    for (const Parameter parameter : parameters.first(signature.required))
      if (!given_[parameter]) raise(PyExc_TypeError, "%s lacks its argument '%s'", signature.name, kNames[parameter]);
  }

  bool has(Parameter parameter) const { return given_[parameter] && given_[parameter] != Py_None; }

  void borrow(Parameter parameter, bool written) {
    (parameter == kData ? data : out)
        .borrow(given_[parameter] ? given_[parameter] : Py_None, kNames[parameter], written);
  }
  void borrow_both() {
    borrow(kData, false), borrow(kOut, true);
    if (data.dtype != out.dtype) raise(PyExc_TypeError, "data and out have elements of different types");
  }
  // Of as many elements as `data`, where it goes unless there is an `out`.
  void* borrow_with_result(bool has_result = true) {
    if (!has(kOut) || !has_result) return borrow(kData, has_result), data.data;
    borrow_both();
    require(kOut, data.count);
    return out.data;
  }

  int integer(Parameter parameter) const {
    int value = 0;
    if (given_[parameter] && !PyArg_Parse(given_[parameter], "i", &value)) throw Raised{};
    return value;
  }

  tutti_op op() const {
    if (data.dtype > TUTTI_OPAQUE(0))
      raise(PyExc_TypeError,
            "the elements of data can be moved, but not reduced: they must be booleans, or integers, "
            "floats or complex numbers of up to 64 bits a part, in this machine's byte order");
    if (!given_[kOp]) return TUTTI_SUM;
    for (tutti_op op = 0; op < TUTTI_MINLOC && PyUnicode_Check(given_[kOp]); ++op)
      if (PyUnicode_CompareWithASCIIString(given_[kOp], tutti_op_name(op)) == 0) return op;
    std::string names;
    for (tutti_op op = 0; op < TUTTI_MINLOC; ++op) names.append(op ? ", " : "").append(tutti_op_name(op));
    raise(PyExc_ValueError, "the op is %R; it must be one of %s", given_[kOp], names.c_str());
  }

  Counts counts(Parameter parameter) const {
    if (!has(parameter)) return {};
    const Object all = own(PySequence_Tuple(given_[parameter]));
    if (PyTuple_Size(all.get()) != size)
      raise(PyExc_ValueError, "%s has %zd items, but needs one for each of %d ranks", kNames[parameter],
            PyTuple_Size(all.get()), size);
    Counts counts;
    for (int index = 0; index < size; ++index) {
      const Py_ssize_t count = PyNumber_AsSsize_t(PyTuple_GetItem(all.get(), index), nullptr);
      if (PyErr_Occurred()) throw Raised{};
      if (count < 0 || count >> 40)
        raise(PyExc_ValueError, "%s[%d] is %zd; it must be 0 to 2^40 - 1", kNames[parameter], index, count);
      counts.push_back(count);
    }
    return counts;
  }

  void require(Parameter parameter, size_t count) const {
    if (const size_t actual = (parameter == kData ? data : out).count; actual != count)
      raise(PyExc_ValueError, "%s has %zu elements, but needs %zu", kNames[parameter], actual, count);
  }

  // That one array is this rank's part, and that the other, unless it is unused, is the parts of all.
  void require_parts(Parameter part, bool has_whole, const Counts& counts) const {
    const size_t own = (part == kData ? data : out).count;
    if (!counts.empty()) require(part, counts[rank]);
    if (has_whole) require(part == kData ? kOut : kData, start_of(size, own, counts));
  }

  // Given one address for both, Tutti would look for this rank's part at its place in the whole.
  void require_own_place(size_t own, const Counts& counts) const {
    if (data.data == out.data && own && start_of(rank, own, counts))
      raise(PyExc_ValueError, "data and out overlap; to work in place, give this rank's own part of the larger one");
  }

  template <class Blocking, class Nonblocking, class... Arguments>
  void run(Blocking blocking, Nonblocking nonblocking, Arguments... arguments) {
    tutti_comm* const comm = communicator_.handle();
    const Communicator::Use use(communicator_, true);
    without_gil([&] { return request_ ? nonblocking(comm, arguments..., request_) : blocking(comm, arguments...); });
  }

  const int rank, size;
  Array &data, &out;

 private:
  static size_t start_of(int index, size_t equal, const Counts& counts) {
    return counts.empty() ? index * equal : std::accumulate(counts.begin(), counts.begin() + index, size_t{0});
  }

  Communicator& communicator_;
  tutti_request** const request_;
  std::array<PyObject*, kNames.size()> given_{};
};

void barrier(Call& call) { call.run(tutti_barrier, tutti_ibarrier); }

void broadcast(Call& call) {
  const int root = call.integer(kRoot);
  call.borrow(kData, root != call.rank);
  call.run(tutti_broadcast, tutti_ibroadcast, call.data.data, call.data.count, call.data.dtype, root);
}

template <auto kBlocking, auto kNonblocking>
void reduction(Call& call) {
  void* const result = call.borrow_with_result();
  call.run(kBlocking, kNonblocking, call.data.data, result, call.data.count, call.data.dtype, call.op());
}

void reduce(Call& call) {
  const int root = call.integer(kRoot);
  void* const result = call.borrow_with_result(root == call.rank);
  call.run(tutti_reduce, tutti_ireduce, call.data.data, result, call.data.count, call.data.dtype, call.op(), root);
}

void reduce_scatter(Call& call) {
  const Counts counts = call.counts(kCounts);
  const Array &data = call.data, &out = call.out;
  call.borrow_both();
  call.require_parts(kOut, true, counts);
  if (counts.empty())
    return call.run(tutti_reduce_scatter, tutti_ireduce_scatter, data.data, out.data, out.count, out.dtype, call.op());
  call.run(tutti_reduce_scatterv, tutti_ireduce_scatterv, data.data, out.data, counts.data(), out.dtype, call.op());
}

void allgather(Call& call) {
  const Counts counts = call.counts(kCounts);
  const Array &data = call.data, &out = call.out;
  call.borrow_both();
  call.require_parts(kData, true, counts);
  call.require_own_place(data.count, counts);
  if (counts.empty()) return call.run(tutti_allgather, tutti_iallgather, data.data, out.data, data.count, data.dtype);
  call.run(tutti_allgatherv, tutti_iallgatherv, data.data, out.data, counts.data(), nullptr, data.dtype);
}

void gather(Call& call) {
  const int root = call.integer(kRoot);
  const Counts counts = call.counts(kCounts);
  const Array &data = call.data, &out = call.out;
  root == call.rank ? call.borrow_both() : call.borrow(kData, false);
  call.require_parts(kData, root == call.rank, counts);
  call.require_own_place(data.count, counts);
  if (counts.empty()) return call.run(tutti_gather, tutti_igather, data.data, out.data, data.count, data.dtype, root);
  call.run(tutti_gatherv, tutti_igatherv, data.data, data.count, out.data, counts.data(), nullptr, data.dtype, root);
}

void scatter(Call& call) {
  const int root = call.integer(kRoot);
  const Counts counts = call.counts(kCounts);
  const Array &data = call.data, &out = call.out;
  root == call.rank ? call.borrow_both() : call.borrow(kOut, true);
  call.require_parts(kOut, root == call.rank, counts);
  call.require_own_place(out.count, counts);
  if (counts.empty()) return call.run(tutti_scatter, tutti_iscatter, data.data, out.data, out.count, out.dtype, root);
  call.run(tutti_scatterv, tutti_iscatterv, data.data, counts.data(), nullptr, out.data, out.count, out.dtype, root);
}

void alltoall(Call& call) {
  const Array &data = call.data, &out = call.out;
  if (!call.has(kCounts) && !call.has(kOutCounts)) {
    void* const result = call.borrow_with_result();
    if (data.count % call.size)
      raise(PyExc_ValueError, "data has %zu elements, which %d ranks cannot share equally", data.count, call.size);
    return call.run(tutti_alltoall, tutti_ialltoall, data.data, result, data.count / call.size, data.dtype);
  }
  const Counts sent = call.counts(kCounts), received = call.counts(kOutCounts);
  if (sent.empty() || received.empty()) raise(PyExc_TypeError, "alltoall takes both counts and out_counts, or neither");
  call.borrow_both();
  call.require(kData, std::reduce(sent.begin(), sent.end()));
  call.require(kOut, std::reduce(received.begin(), received.end()));
  if (data.data == out.data && data.count && out.count && sent != received)
    raise(PyExc_ValueError, "data and out overlap, which needs counts and out_counts to be the same");
  call.run(tutti_alltoallv, tutti_ialltoallv, data.count ? data.data : nullptr, sent.data(), nullptr,
           out.count ? out.data : nullptr, received.data(), nullptr, data.dtype);
}

void send(Call& call) {
  call.borrow(kData, false);
  call.run(tutti_send, tutti_isend, call.data.data, call.data.count, call.data.dtype, call.integer(kPeer),
           call.integer(kTag));
}

void receive(Call& call) {
  call.borrow(kOut, true);
  call.run(tutti_recv, tutti_irecv, call.out.data, call.out.count, call.out.dtype, call.integer(kPeer),
           call.integer(kTag));
}

const std::array<Signature, 13> kSignatures{{
    {"barrier", barrier, {}, 0, 0, "Ends once every rank has called it."},
    {"broadcast", broadcast, {kData, kRoot}, 1, 2, "Copies the root's data into every rank's."},
    {"allreduce",
     reduction<tutti_allreduce, tutti_iallreduce>,
     {kData, kOut, kOp},
     1,
     2,
     "Reduces the data of all ranks, for all."},
    {"reduce", reduce, {kData, kOut, kOp, kRoot}, 1, 2, "Reduces the data of all ranks, for the root."},
    {"scan", reduction<tutti_scan, tutti_iscan>, {kData, kOut, kOp}, 1, 2, "Reduces the data of ranks 0 to this one."},
    {"exscan",
     reduction<tutti_exscan, tutti_iexscan>,
     {kData, kOut, kOp},
     1,
     2,
     "Reduces the data of the ranks below this one."},
    {"reduce_scatter",
     reduce_scatter,
     {kData, kOut, kOp, kCounts},
     2,
     2,
     "Reduces the data of all ranks, and gives each its part."},
    {"allgather", allgather, {kData, kOut, kCounts}, 2, 2, "Collects the data of all ranks, for all."},
    {"gather", gather, {kData, kOut, kRoot, kCounts}, 1, 2, "Collects the data of all ranks, for the root."},
    {"scatter", scatter, {kData, kOut, kRoot, kCounts}, 2, 2, "Gives each rank its part of the root's data."},
    {"alltoall", alltoall, {kData, kOut, kCounts, kOutCounts}, 1, 2, "Gives each rank its part of every rank's data."},
    {"send", send, {kData, kPeer, kTag}, 2, 3, "Sends data to one rank."},
    {"recv", receive, {kOut, kPeer, kTag}, 2, 3, "Receives as many elements as out has from one rank."},
}};

template <size_t kIndex>
PyObject* blocking(PyObject* self, PyObject* const* arguments, Py_ssize_t positional, PyObject* names) {
  return guarded([&] {
    Buffers buffers;
    Call call(Instance<Communicator>::of(self), buffers, nullptr);
    call.bind(kSignatures[kIndex], arguments, positional, names);
    kSignatures[kIndex].run(call);
    return none();
  });
}

Object start(const Signature& signature, PyObject* self, PyObject* const* arguments, Py_ssize_t positional,
             PyObject* names) {
  Communicator& communicator = Instance<Communicator>::of(self);
  communicator.free_ended_orphans();
  Object object = Instance<Request>::make();
  Request& request = Instance<Request>::of(object.get());
  request.communicator.reset(Py_NewRef(self));
  Transfer& transfer = request.transfer.emplace_back();
  Call call(communicator, transfer.buffers, &transfer.request);
  call.bind(signature, arguments, positional, names);
  signature.run(call);
  return object;
}

template <size_t kIndex>
PyObject* nonblocking(PyObject* self, PyObject* const* arguments, Py_ssize_t positional, PyObject* names) {
  return guarded([&] { return start(kSignatures[kIndex], self, arguments, positional, names); });
}

// The texts are never freed, since the type keeps them. Their first lines are what inspect.signature reads.
PyMethodDef method_of(const Signature& signature, bool blocks, decltype(&blocking<0>) function) {
  const auto& name = *new std::string(std::string(blocks ? "" : "i") + signature.name);
  auto& text = *new std::string(name + "($self");
  for (Py_ssize_t index = 0; const Parameter parameter : signature.parameters) {
    text.append(index == signature.positional ? ", *, " : ", ").append(kNames[parameter]);
    if (index++ >= signature.required) text.append("=").append(kDefaults[parameter]);
  }
  text.append(")\n--\n\n").append(signature.summary).append(blocks ? "" : " Gives a Request at once.");
  return {name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)), METH_FASTCALL | METH_KEYWORDS,
          text.c_str()};
}

}  // namespace

std::vector<PyMethodDef> call_methods() {
  return []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::vector{method_of(kSignatures[kIndex], true, blocking<kIndex>)...,
                       method_of(kSignatures[kIndex], false, nonblocking<kIndex>)...};
  }
  (std::make_index_sequence<std::tuple_size_v<decltype(kSignatures)>>());
}

}  // namespace tutti::python
