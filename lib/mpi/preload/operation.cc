#include "lib/mpi/preload/operation.h"

#include <algorithm>
#include <cstring>

#include "lib/mpi/preload/datatypes.h"
#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/progress.h"

namespace tutti::preload {
namespace {

constexpr size_t kBlock = 256 << 10;         // of all parts together; small enough to stay in the cache
constexpr size_t kPairsBlock = 32 << 20;     // the same where data without gaps is split too
constexpr size_t kMostGathered = 256 << 10;  // of the operands of a nonblocking user op, past four ranks
constexpr size_t kWidestElement = (1 << 30) - 1;
constexpr tutti_dtype kByte = TUTTI_UINT8;

// In these, only the two ends of a part know its size.
bool sized_in_pairs(Kind kind) { return is_varied(kind) && kind != Kind::allgatherv; }
bool scatters_reduction(Kind kind) { return kind == Kind::reduce_scatter || kind == Kind::reduce_scatter_block; }

Kind varied_form(Kind kind) {
  constexpr int kDistance = static_cast<int>(Kind::allgatherv) - static_cast<int>(Kind::allgather);
  return kind >= Kind::allgather && kind <= Kind::alltoall ? static_cast<Kind>(static_cast<int>(kind) + kDistance)
                                                           : kind;
}

}  // namespace

Reason Operation::prepare(const Call& call, int rank, int size) {
  kind_ = issued_ = call.kind;
  rank_ = rank;
  size_ = size;
  root_ = call.root;
  user_ = in_blocks_ = false;
  if (root_ < 0 || root_ >= size || !describe(call)) return Reason::arguments;
  if (is_reduction(kind_)) return choose_method(call);
  if (!in_.parts() || !out_.parts()) return Reason::none;

  const size_t sent = in_.size(in_.parts() > 1 ? rank : 0), expected = out_.size(out_.parts() > 1 ? rank : 0);
  if (sent == expected) return Reason::none;
  // With these three, every rank sees the same fault.
  if (kind_ == Kind::allgather || kind_ == Kind::allgatherv || kind_ == Kind::alltoall) return Reason::arguments;
  throw Failure{TUTTI_ERR_ARGUMENT, std::string(name_of(kind_)) + ": rank " + std::to_string(rank) + " sends itself " +
                                        std::to_string(sent) + " bytes but expects " + std::to_string(expected)};
}

bool Operation::describe(const Call& call) {
  const Shape shape = shape_of(kind_, rank_, root_);
  const auto read = [&](Buffer& buffer, const Side& side, Shape::Parts parts) {
    // MPI refuses a null type even for no items, where it has just one.
    if (parts != Shape::none && side.type == host.null_type) return false;
    return buffer.describe(side, parts == Shape::all ? size_ : parts == Shape::one, call.comm);
  };
  Side in = call.in, out = call.out;
  if (kind_ == Kind::scatter || kind_ == Kind::scatterv) {
    in_place_ = rank_ == root_ && host.is_in_place(out.data);
    if (!read(in_, in, shape.in)) return false;
    if (in_place_) out_.describe_part(in_, rank_);
    return in_place_ || read(out_, out, shape.out);
  }
  in_place_ = kind_ != Kind::bcast && host.is_in_place(in.data) && (shape.out != Shape::none || kind_ == Kind::exscan);
  if (kind_ == Kind::reduce_scatter && in.counts.data) out.count = in.counts[rank_];
  if (!read(out_, out, shape.out)) return false;
  if (in_place_ && is_reduction(kind_)) {
    in.data = out.data;
  } else if (in_place_ && shape.in == Shape::all) {
    in = out;
  } else if (in_place_) {
    in_.describe_part(out_, rank_);
    return true;
  }
  return read(in_, in, shape.in);
}

Reason Operation::choose_method(const Call& call) {
  if (!call.in.type) return Reason::arguments;
  auto layout = layout_of(call.in.type, call.comm);
  // MPICH's mpi_f08 turns an array section into a derived type, on the ranks that pass one.
  if (const Op op = find_op(call.op); op != user_op) {
    if (!layout->element || !(method_ = layout->element->methods[op])) return Reason::reduction;
    width_ = layout->element->bytes;
    in_blocks_ = !layout->element->gapless;
    return Reason::none;
  }
  width_ = layout->size();
  if (width_ == 0 || width_ > kWidestElement) return Reason::reduction;
  if (call.form != Form::blocking && size_ > 4 && in_.longest() * size_ > kMostGathered) return Reason::large_user_op;
  method_ = user_op_.bind(call.op, call.in.type, std::move(layout));
  if (call.form != Form::blocking) user_op_.hold();
  user_ = in_blocks_ = true;
  return Reason::none;
}

void Operation::clear() {
  in_.clear();
  out_.clear();
  user_op_.clear();
  operands_.trim();
}

// The most bytes of each part in one call to Tutti, on which all ranks agree.
size_t Operation::block_size(tutti_comm* comm) {
  if (sized_in_pairs(kind_)) return std::max(kPairsBlock / size_, 2 * kWholePart);
  const size_t longest = std::max(in_.longest(), out_.longest());
  const size_t parts = kind_ == Kind::bcast || (is_reduction(kind_) && !scatters_reduction(kind_)) ? 1 : size_;
  if (goes_whole(longest, parts)) return SIZE_MAX;
  if (is_reduction(kind_))
    return in_blocks_ ? std::max<size_t>(1, std::max(kWholeCall / parts, kWholePart) / width_) * width_ : SIZE_MAX;

  // The call is long enough to ask whether any rank has gaps. Sizes that differ are left for Tutti to name.
  select({});
  std::array<int64_t, 3> most{in_.staged() || out_.staged(), static_cast<int64_t>(longest),
                              -static_cast<int64_t>(longest)};
  require(tutti_allreduce(comm, most.data(), most.data(), most.size(), TUTTI_INT64, TUTTI_MAX));
  if (!most[0] || most[1] != -most[2]) return SIZE_MAX;
  issued_ = varied_form(kind_);
  return std::max(kBlock / parts, kWholePart);
}

void Operation::run(tutti_comm* comm) {
  const OnThisThread no_helper(user_);
  const size_t most = block_size(comm), longest = std::max(in_.longest(), out_.longest());
  for (size_t from = 0;; from += most) {
    select({from, most});
    // In place, the output of these lands on input that is still needed.
    if (in_place_ && longest > most &&
        (scatters_reduction(kind_) || (from && sized_in_pairs(kind_) && in_.parts() == out_.parts())))
      in_.stage();
    if (from && sized_in_pairs(kind_))
      exchange_in_pairs(comm);
    else
      step(comm, nullptr);
    out_.unpack();
    if (longest - from <= most) return;
  }
}

tutti_request* Operation::start(tutti_comm* comm) {
  tutti_request* request = nullptr;
  select({});
  if (user_)
    require(gather_operands(comm, &request));
  else
    step(comm, &request);
  return request;
}

void Operation::finish() {
  if (user_) fold_operands();
  out_.unpack();
}

void Operation::select(Window window) {
  in_.select(window, !is_varied(issued_));
  out_.select(window, !is_varied(issued_));
  // Tutti takes one address for both buffers to mean in place, which for a reduction is what the program means.
  if (!in_place_ && !is_reduction(kind_) && in_.data() && in_.data() == out_.data()) in_.stage();
}

void Operation::step(tutti_comm* comm, tutti_request** request) {
  const auto attempt = [&] {
    in_.open();
    out_.open();
    in_.pack();
    return issue(comm, request);
  };
  tutti_status status = attempt();
  // Tutti refuses buffers that overlap or parts that lie far apart, and has then touched nothing. MPI moves them.
  if (status == TUTTI_ERR_ARGUMENT) {
    in_.stage();
    out_.stage();
    status = attempt();
  }
  require(status);
}

tutti_status Operation::issue(tutti_comm* comm, tutti_request** request) {
#define ISSUE(name, ...) (request ? tutti_i##name(__VA_ARGS__, request) : tutti_##name(__VA_ARGS__))
  char *const in = in_.data(), *const out = out_.data();
  const size_t count = is_reduction(kind_) ? in_.count() / width_ : std::max(in_.count(), out_.count());
  const auto [dtype, op] = method_;
  switch (issued_) {
    using enum Kind;
    case bcast: return ISSUE(broadcast, comm, rank_ == root_ ? in : out, count, kByte, root_);
    case allgather: return ISSUE(allgather, comm, in, out, count, kByte);
    case gather: return ISSUE(gather, comm, in, out, count, kByte, root_);
    case scatter: return ISSUE(scatter, comm, in, out, count, kByte, root_);
    case alltoall: return ISSUE(alltoall, comm, in, out, count, kByte);
    case allgatherv: return ISSUE(allgatherv, comm, in, out, out_.counts(), out_.offsets(), kByte);
    case gatherv: return ISSUE(gatherv, comm, in, in_.count(), out, out_.counts(), out_.offsets(), kByte, root_);
    case scatterv: return ISSUE(scatterv, comm, in, in_.counts(), in_.offsets(), out, out_.count(), kByte, root_);
    case alltoallv:
    case alltoallw:
      return ISSUE(alltoallv, comm, in, in_.counts(), in_.offsets(), out, out_.counts(), out_.offsets(), kByte);
    case allreduce: return ISSUE(allreduce, comm, in, out, count, dtype, op);
    case reduce: return ISSUE(reduce, comm, in, out, count, dtype, op, root_);
    case scan: return ISSUE(scan, comm, in, out, count, dtype, op);
    case exscan: return ISSUE(exscan, comm, in, rank_ ? out : in, count, dtype, op);
    case reduce_scatter_block: return ISSUE(reduce_scatter, comm, in, out, count, dtype, op);
    case reduce_scatter:
      counts_.assign(in_.counts(), in_.counts() + size_);
      for (size_t& part : counts_) part /= width_;
      return ISSUE(reduce_scatterv, comm, in, out, counts_.data(), dtype, op);
    default: return ISSUE(barrier, comm);
  }
#undef ISSUE
}

// A block after the first, between the ranks whose parts are that long.
void Operation::exchange_in_pairs(tutti_comm* comm) {
  in_.open();
  out_.open();
  in_.pack();
  std::vector<std::unique_ptr<tutti_request, decltype(&tutti_request_free)>> requests;
  const auto post = [&](bool sends, char* data, size_t bytes, int peer) {
    tutti_request* request = nullptr;
    if (peer == rank_)
      require(sends ? tutti_isend_bytes(comm, data, bytes, peer, 0, &request)
                    : tutti_irecv_bytes(comm, data, bytes, peer, 0, nullptr, &request));
    else
      require(sends ? tutti_isend(comm, data, bytes, kByte, peer, 0, &request)
                    : tutti_irecv(comm, data, bytes, kByte, peer, 0, &request));
    requests.emplace_back(request, tutti_request_free);
  };
  const auto own_part = [&](const Buffer& buffer) {
    return buffer.parts() ? buffer.data() + buffer.offsets()[buffer.parts() > 1 ? rank_ : 0] : nullptr;
  };
  for (const bool sends : {false, true}) {
    const Buffer& buffer = sends ? in_ : out_;
    for (int part = 0; part < buffer.parts(); ++part) {
      const int peer = buffer.parts() > 1 ? part : root_;
      if (buffer.counts()[part] && (peer != rank_ || own_part(in_) != own_part(out_)))
        post(sends, buffer.data() + buffer.offsets()[part], buffer.counts()[part], peer);
    }
  }
  for (const auto& request : requests) require(tutti_wait(request.get()));
}

// A nonblocking call may advance on the helper thread, where a program's op must not run. So its operands are only
// gathered, and the thread that completes the request combines them.
tutti_status Operation::gather_operands(tutti_comm* comm, tutti_request** request) {
  in_.open();
  in_.pack();
  const size_t bytes = scatters_reduction(kind_) ? out_.count() : in_.count();
  char* const all = operands_.reserve(kind_ == Kind::reduce && rank_ != root_ ? 0 : bytes * size_);
  if (kind_ == Kind::reduce) return tutti_igather(comm, in_.data(), all, bytes, kByte, root_, request);
  if (!scatters_reduction(kind_)) return tutti_iallgather(comm, in_.data(), all, bytes, kByte, request);
  counts_.assign(size_, bytes);
  return tutti_ialltoallv(comm, in_.data(), in_.counts(), in_.offsets(), all, counts_.data(), nullptr, kByte, request);
}

void Operation::fold_operands() {
  const size_t bytes = out_.count();
  if (bytes == 0) return;
  out_.stage();
  out_.open();
  int last = kind_ == Kind::scan ? rank_ : kind_ == Kind::exscan ? rank_ - 1 : size_ - 1;
  std::memcpy(out_.data(), operands_.data() + last * bytes, bytes);
  while (last-- > 0) user_op_.combine(operands_.data() + last * bytes, out_.data(), bytes / width_);
}

}  // namespace tutti::preload
