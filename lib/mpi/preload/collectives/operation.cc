#include "lib/mpi/preload/collectives/operation.h"

#include <algorithm>
#include <cstring>

#include "lib/mpi/preload/datatypes/datatypes.h"
#include "lib/mpi/preload/errors.h"

namespace tutti::preload {
namespace {

constexpr size_t kBlock = 256 << 10;      // of all parts together; small enough to stay in the cache
constexpr size_t kPairsBlock = 32 << 20;  // the same where data without gaps is split too
// A user op is applied to each rank's whole vector in turn, which pays only up to so many bytes in all, and ranks.
constexpr size_t kMostGathered = 256 << 10;
constexpr int kMostOperands = 64;
constexpr tutti_dtype kByte = TUTTI_UINT8;

// In these, only the two ends of a part know its size.
bool sized_in_pairs(CallKind kind) { return is_varied(kind) && kind != CallKind::allgatherv; }
bool scatters_reduction(CallKind kind) {
  return kind == CallKind::reduce_scatter || kind == CallKind::reduce_scatter_block;
}

CallKind varied_form(CallKind kind) {
  constexpr int kDistance = static_cast<int>(CallKind::allgatherv) - static_cast<int>(CallKind::allgather);
  return kind >= CallKind::allgather && kind <= CallKind::alltoall
             ? static_cast<CallKind>(static_cast<int>(kind) + kDistance)
             : kind;
}

}  // namespace

Reason Operation::prepare(const MpiCall& call, int rank, int size) {
  kind_ = issued_ = call.kind;
  rank_ = rank;
  size_ = size;
  root_ = call.root;
  user_ = in_blocks_ = false;
  // Ranks must agree on these, and so all pass the call.
  if (root_ < 0 || root_ >= size || (is_reduction(kind_) && (!call.in.type || call.in.type == host.null_type)))
    return Reason::arguments;
  describe(call);
  if (is_reduction(kind_)) return choose_method(call);
  if (in_.parts() && out_.parts()) fit_own_part();
  return Reason::none;
}

// Tutti accepts short parts from other ranks. A rank's own is made to fit here.
void Operation::fit_own_part() {
  const int slot = out_.parts() > 1 ? rank_ : 0;
  const size_t sent = in_.size(in_.parts() > 1 ? rank_ : 0), expected = out_.size(slot);
  if (sent > expected)
    throw Misuse{host.error_truncate,
                 "it sends itself " + std::to_string(sent) + " bytes but expects " + std::to_string(expected)};
  if (sent == expected) return;
  if (kind_ == CallKind::allgather || kind_ == CallKind::allgatherv) {
    std::swap(in_, short_part_);
    in_.describe_part(out_, slot);
    in_place_ = true;
  } else if (kind_ == CallKind::alltoall &&
             sent == 0) {  // its v form would send nothing, and wait for the others' parts
    for (int part = 0; part < size_; ++part) out_.shorten(part, 0);
  } else {
    out_.shorten(slot, sent);
    if (kind_ != CallKind::scatter) issued_ = varied_form(kind_);
  }
}

// As in MPI, an allgather passes on the whole of the slot that a short part has been copied to.
void Operation::place_short_part() {
  if (!short_part_.longest()) return;
  for (PackedBuffer* buffer : {&short_part_, &in_}) {
    buffer->select({0, short_part_.longest()}, false);
    buffer->stage();
    buffer->open();
  }
  short_part_.pack();
  std::memcpy(in_.data(), short_part_.data(), in_.count());
  in_.unpack();
}

void Operation::describe(const MpiCall& call) {
  const Shape shape = shape_of(kind_, rank_, root_);
  const auto read = [&](PackedBuffer& buffer, const CallSide& side, Shape::Parts parts) {
    // Open MPI refuses a null type even for no items, where it has just one.
    if (host.front.open_mpi && parts != Shape::none && side.type == host.null_type)
      throw Misuse{kErrorType, "a datatype is null"};
    buffer.describe(side, parts == Shape::all ? size_ : parts == Shape::one, call.comm);
  };
  CallSide in = call.in, out = call.out;
  if (kind_ == CallKind::scatter || kind_ == CallKind::scatterv) {
    in_place_ = rank_ == root_ && host.is_in_place(out.data);
    read(in_, in, shape.in);
    return in_place_ ? out_.describe_part(in_, rank_) : read(out_, out, shape.out);
  }
  in_place_ =
      kind_ != CallKind::bcast && host.is_in_place(in.data) && (shape.out != Shape::none || kind_ == CallKind::exscan);
  if (kind_ == CallKind::reduce_scatter && in.counts.data) out.count = in.counts[rank_];
  read(out_, out, shape.out);
  if (in_place_ && is_reduction(kind_)) {
    in.data = out.data;
  } else if (in_place_ && shape.in == Shape::all) {
    in = out;
  } else if (in_place_) {
    return in_.describe_part(out_, rank_);
  }
  read(in_, in, shape.in);
}

Reason Operation::choose_method(const MpiCall& call) {
  auto layout = layout_of(call.in.type, call.comm);
  // MPICH's mpi_f08 turns an array section into a derived type, on the ranks that pass one.
  if (const Op op = find_op(call.op); op != user_op) {
    if (!layout->element || !(method_ = layout->element->methods[op])) return Reason::reduction;
    width_ = layout->element->bytes;
    in_blocks_ = !layout->element->gapless;
    return Reason::none;
  }
  // Each MPI has its own way to cut the vector of a reduce-scatter.
  if (scatters_reduction(kind_) || size_ > kMostOperands || in_.longest() > kMostGathered / size_)
    return Reason::large_user_op;
  user_op_.bind(call.op, call.in.type, std::move(layout), static_cast<size_t>(call.in.count));
  if (call.form != CallForm::blocking) user_op_.hold();
  user_ = true;
  return Reason::none;
}

void Operation::clear() {
  in_.clear();
  out_.clear();
  short_part_.clear();
  small_parts_.clear();
  user_op_.clear();
  operands_.trim();
}

// The most bytes of each part in one call to Tutti, on which all ranks agree.
size_t Operation::block_size(tutti_comm* comm) {
  if (sized_in_pairs(kind_)) return std::max(kPairsBlock / size_, 2 * kWholePart);
  // A slot may be longer than what its sender has.
  const size_t longest = in_.parts() && kind_ != CallKind::allgatherv ? in_.longest() : out_.longest();
  const size_t parts = kind_ == CallKind::bcast || (is_reduction(kind_) && !scatters_reduction(kind_)) ? 1 : size_;
  if (goes_whole(longest, parts)) return SIZE_MAX;
  if (is_reduction(kind_))
    return in_blocks_ ? std::max<size_t>(1, std::max(kWholeCall / parts, kWholePart) / width_) * width_ : SIZE_MAX;

  // The call is long enough to ask whether any rank has gaps, or a part that is shorter than its slot.
  select({});
  const auto own = static_cast<int64_t>(longest);
  const bool uneven = !is_varied(kind_) && out_.parts() && out_.longest() != longest;
  const auto granule = static_cast<int64_t>(std::max(in_.granule(), out_.granule()));
  std::array<int64_t, 5> most{in_.staged() || out_.staged() ? granule : 0, uneven, own, -own, rank_ == root_ ? own : 0};
  require(tutti_allreduce(comm, most.data(), most.data(), most.size(), TUTTI_INT64, TUTTI_MAX));
  const auto [least_block, any_uneven, largest, minus_smallest, of_root] = most;
  const bool alike = !any_uneven && largest == -minus_smallest;
  if (alike && !least_block) return SIZE_MAX;
  issued_ = varied_form(kind_);
  if (kind_ == CallKind::bcast && rank_ != root_) out_.shorten(0, of_root);
  if (!alike) return SIZE_MAX;
  return std::max({kBlock / parts, kWholePart, static_cast<size_t>(least_block)});
}

void Operation::run(tutti_comm* comm, SlotHistory& history) {
  if (may_be_skipped(kind_) && !in_.longest() && !out_.longest()) return;
  if (user_) {
    gather_operands(comm, nullptr);
    return finish();
  }
  place_short_part();
  if (kind_ == CallKind::alltoallv || kind_ == CallKind::alltoallw) small_parts_.exchange(comm, history, in_, out_);
  run_in_blocks(comm);
  small_parts_.deliver(out_);
}

void Operation::run_in_blocks(tutti_comm* comm) {
  const size_t most = block_size(comm), longest = std::max(in_.longest(), out_.longest());
  // Between pairs, a part ends with a block that is not full, as its receiver may have room for more.
  const bool in_pairs = sized_in_pairs(kind_) && longest >= most;
  for (size_t from = 0;; from += most) {
    select({from, most});
    // In place, the output lands on input that is still needed.
    if (in_place_ && from && in_pairs && in_.parts() == out_.parts()) in_.stage();
    if (from && in_pairs)
      exchange_in_pairs(comm, from);
    else
      step(comm, nullptr, in_pairs);
    out_.unpack();
    if (longest - from < most + !in_pairs || most == SIZE_MAX) return;
    for (int part = 0; in_pairs && part < out_.parts(); ++part)
      if (out_.counts()[part] < most) out_.shorten(part, from + out_.counts()[part]);
  }
}

tutti_request* Operation::start(tutti_comm* comm) {
  tutti_request* request = nullptr;
  if (user_) return gather_operands(comm, &request), request;
  place_short_part();
  select({});
  step(comm, &request, false);
  return request;
}

void Operation::finish() {
  if (user_ && out_.count()) fold_operands();
  out_.unpack();
}

void Operation::select(PackWindow window) {
  in_.select(window, !is_varied(issued_));
  out_.select(window, !is_varied(issued_));
  // Tutti takes one address for both buffers to mean in place, which for a reduction is what the program means.
  if (!in_place_ && !is_reduction(kind_) && in_.data() && in_.data() == out_.data()) in_.stage();
  // Tutti's own way to do this in place works in the rest of the buffer.
  if (scatters_reduction(kind_) && (in_place_ || in_.data() == out_.data())) out_.stage();
}

void Operation::step(tutti_comm* comm, tutti_request** request, bool more_follows) {
  const auto attempt = [&] {
    in_.open();
    out_.open();
    in_.pack();
    if (is_reduction(kind_) || !out_.parts() || !(out_.staged() || more_follows)) return issue(comm, request);
    tutti_accept_short_parts(comm, out_.received());
    const tutti_status status = issue(comm, request);
    tutti_accept_short_parts(comm, nullptr);
    return status;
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

#define ISSUE(name, ...) (request ? tutti_i##name(__VA_ARGS__, request) : tutti_##name(__VA_ARGS__))

tutti_status Operation::issue(tutti_comm* comm, tutti_request** request) {
  char *const in = in_.data(), *const out = out_.data();
  const size_t count = is_reduction(kind_) ? in_.count() / width_ : std::max(in_.count(), out_.count());
  const auto [dtype, op] = method_;
  switch (issued_) {
    using enum CallKind;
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
}

// A block after the first, between the ranks whose parts are that long.
void Operation::exchange_in_pairs(tutti_comm* comm, size_t from) {
  in_.open();
  out_.open();
  in_.pack();
  std::vector<tutti_envelope> envelopes(out_.parts());
  std::vector<std::unique_ptr<tutti_request, decltype(&tutti_request_free)>> requests;
  const auto own_part = [&](const PackedBuffer& buffer) {
    return buffer.parts() ? buffer.data() + buffer.offsets()[buffer.parts() > 1 ? rank_ : 0] : nullptr;
  };
  for (const bool sends : {false, true}) {
    const PackedBuffer& buffer = sends ? in_ : out_;
    for (int part = 0; part < buffer.parts(); ++part) {
      const int peer = buffer.parts() > 1 ? part : root_;
      const size_t bytes = buffer.counts()[part];
      if (!sends) envelopes[part].bytes = bytes;
      if (buffer.size(part) < from || (peer == rank_ && own_part(in_) == own_part(out_))) continue;
      char* const data = buffer.data() + buffer.offsets()[part];
      tutti_request* request = nullptr;
      require(sends ? tutti_isend_bytes(comm, data, bytes, peer, 0, &request)
                    : tutti_irecv_bytes(comm, data, bytes, peer, 0, &envelopes[part], &request));
      requests.emplace_back(request, tutti_request_free);
    }
  }
  for (const auto& request : requests) require(tutti_wait(request.get()));
  std::ranges::transform(envelopes, out_.received(), &tutti_envelope::bytes);
}

// A program's op must get whole vectors, and must not run on the helper thread. So its operands are only gathered, and
// the thread that completes the call combines them. Each is one element, so that a short one is a mismatch.
void Operation::gather_operands(tutti_comm* comm, tutti_request** request) {
  select({});
  in_.open();
  in_.pack();
  const size_t bytes = in_.count(), count = bytes != 0;
  const tutti_dtype operand = bytes ? TUTTI_OPAQUE(bytes) : kByte;
  char* const all = operands_.reserve(kind_ == CallKind::reduce && rank_ != root_ ? 0 : bytes * size_);
  require(kind_ == CallKind::reduce ? ISSUE(gather, comm, in_.data(), all, count, operand, root_)
                                    : ISSUE(allgather, comm, in_.data(), all, count, operand));
}

#undef ISSUE

void Operation::fold_operands() {
  out_.stage();
  out_.open();
  user_op_.fold(operands_.data(),
                kind_ == CallKind::scan     ? rank_ + 1
                : kind_ == CallKind::exscan ? rank_
                                            : size_,
                out_.data());
}

}  // namespace tutti::preload
