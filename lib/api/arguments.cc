#include "lib/api/arguments.h"

namespace tutti::core {
namespace {

// A number of the caller's elements, as the call counts them.
size_t in_units(const plan::Call& call, size_t elements) {
  if (call.opaque() && elements > kMostElements / plan::dtype_size(call.dtype))
    fail(TUTTI_ERR_ARGUMENT, "a buffer of ", elements,
         " opaque elements is too large: it holds at most 2^40 - 1 bytes");
  return elements * call.units();
}

// An empty part gets offset 0, so that it has no say in where the buffer ends.
void read_counts(const plan::Call& call, plan::Segments& segments, const Counts& counts, int parts) {
  segments.counts.clear();
  segments.offsets.clear();
  for (size_t part = 0, next = 0; part < static_cast<size_t>(parts); ++part) {
    const size_t count = counts.all ? counts.all[part] : counts.own;
    const size_t offset = count == 0 ? 0 : counts.offsets ? counts.offsets[part] : next;
    if (count > kMostElements || offset > kMostElements - count)
      fail(TUTTI_ERR_ARGUMENT, "part ", part, ", of ", count, " elements at ", offset,
           ", is too large: a buffer holds at most 2^40 - 1");
    segments.counts.push_back(in_units(call, count));
    segments.offsets.push_back(in_units(call, offset));
    next += count;
  }
}

struct Range {
  uintptr_t start, end;
  bool written;
  auto operator<=>(const Range&) const = default;
};

void add_ranges(std::vector<Range>& ranges, const Schedule& schedule, plan::Buffer buffer, const void* base) {
  const auto start = reinterpret_cast<uintptr_t>(base);
  const plan::Segments& segments = schedule.segments(buffer);
  const size_t width = schedule.call.width();
  const bool written = buffer == plan::Buffer::output;
  if (!schedule.call.varied && schedule.bytes(buffer))
    ranges.push_back({start, start + schedule.bytes(buffer), written});
  for (size_t part = 0; part < segments.counts.size(); ++part)
    if (const uintptr_t first = start + segments.offsets[part] * width; segments.counts[part])
      ranges.push_back({first, first + segments.counts[part] * width, written});
}

// Whether anything overlaps a range that is written.
bool clash(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  uintptr_t any_end = 0, written_end = 0;
  for (const Range& range : ranges) {
    if (range.start < (range.written ? any_end : written_end)) return true;
    any_end = std::max(any_end, range.end);
    if (range.written) written_end = range.end;
  }
  return false;
}

void check_buffers(const Schedule& schedule, const void* in, const void* out) {
  if (!in && schedule.bytes(plan::Buffer::input)) fail(TUTTI_ERR_ARGUMENT, "the input buffer is NULL");
  if (!out && schedule.bytes(plan::Buffer::output)) fail(TUTTI_ERR_ARGUMENT, "the output buffer is NULL");
  std::vector<Range> ranges;
  add_ranges(ranges, schedule, plan::Buffer::input, in);
  add_ranges(ranges, schedule, plan::Buffer::output, out);
  if (clash(std::move(ranges)))
    fail(TUTTI_ERR_ARGUMENT, "the input and output overlap, but not in the way that means in place");
}

Lease aimed(Lease execution, const Buffers& buffers) {
  if (doubtful(execution->schedule(), buffers)) check_buffers(execution->schedule(), buffers.in, buffers.out);
  aim(*execution, buffers);
  return execution;
}

Lease prepare_varied(Communicator& communicator, plan::Call call, const Arguments& arguments) {
  using enum plan::Collective;
  const int rank = communicator.rank();
  const bool root = rank == call.root, rooted = call.kind == gather || call.kind == scatter;
  auto& [in, out] = communicator.spare_segments;
  const auto read = [&](plan::Segments& segments, plan::Buffer buffer, const Counts& counts, const Counts& other) {
    if (!holds_all_parts(call.kind, buffer))
      return read_counts(call, segments,
                         {.own = rooted ? counts.own : (&required(other.all, "the array of counts"))[rank]}, 1);
    if (!rooted || root) required(counts.all, "the array of counts");
    read_counts(call, segments, counts, !rooted || root ? communicator.size() : 0);
  };
  read(in, plan::Buffer::input, arguments.in_counts, arguments.out_counts);
  read(out, plan::Buffer::output, arguments.out_counts, arguments.in_counts);

  Buffers buffers = buffers_of(arguments, rank);
  if (!rooted || root) {
    const auto own = [&](const plan::Segments& segments) {
      return segments.counts[segments.counts.size() > 1 ? rank : 0];
    };
    if (own(in) != own(out))
      fail(TUTTI_ERR_ARGUMENT, "this rank sends itself ", own(in) / call.units(), " elements but expects ",
           own(out) / call.units());
    const plan::Segments& whole = holds_all_parts(call.kind, plan::Buffer::input) ? in : out;
    call.in_place =
        buffers.settle_in_place(call.kind, whole.offsets[rank] * call.width()) && (call.kind != alltoall || in == out);
  }
  return aimed(communicator.lease(call, in, out), buffers);
}

Lease prepare_plain(Communicator& communicator, plan::Call call, const Arguments& arguments) {
  const int rank = communicator.rank();
  Buffers buffers = buffers_of(arguments, rank);
  if (call.count <= kMostElements)
    call.in_place = buffers.settle_in_place(call.kind, own_offset(call.kind, call, rank));
  return aimed(communicator.lease(call), buffers);
}

void check_type(tutti_dtype dtype) {
  if (!plan::dtype_size(dtype)) fail(TUTTI_ERR_ARGUMENT, dtype, " is not a type");
}

}  // namespace

Lease prepare_afresh(Communicator& communicator, Arguments arguments) {
  check_type(arguments.dtype);
  check_rank(communicator, arguments.root, "the root");
  const UserOp user = arguments.op >= TUTTI_FIRST_USER_OP ? find_user_op(arguments.op) : UserOp{};
  plan::Call call{.root = arguments.root,
                  .kind = arguments.kind,
                  .dtype = arguments.dtype,
                  .varied = arguments.varied,
                  .ordered = user.ordered,
                  .scaled = user.factor.has_value(),
                  .op = arguments.op};
  call.count = in_units(call, arguments.count);
  Lease execution = (arguments.varied ? prepare_varied : prepare_plain)(communicator, call, arguments);
  if (arguments.op >= TUTTI_FIRST_USER_OP) execution->use(user);
  return execution;
}

MessageArguments prepare(const Communicator& communicator, const P2pArguments& given) {
  check_type(given.dtype);
  const bool wild = !given.strict && !given.sends;
  if (!wild || given.peer != TUTTI_ANY_SOURCE) check_rank(communicator, given.peer, wild ? "the source" : "the peer");
  if (given.strict && given.peer == communicator.rank())
    fail(TUTTI_ERR_ARGUMENT, "the peer is this rank itself; tutti_send_bytes and tutti_recv_bytes allow that");
  if (given.tag < (wild ? TUTTI_ANY_TAG : 0))
    fail(TUTTI_ERR_ARGUMENT, "the tag is ", given.tag, "; it must be 0 or more", wild ? ", or TUTTI_ANY_TAG" : "");
  const size_t width = plan::dtype_size(given.dtype);
  // A capacity only has to be enough.
  const size_t count = wild ? std::min(given.count, kMostElements) : given.count;
  if (size_t bytes = 0; __builtin_mul_overflow(count, width, &bytes) || bytes > kMostElements)
    fail(TUTTI_ERR_ARGUMENT, "the count ", count, " is too large: a message holds at most 2^40 - 1 bytes");
  if (!given.data && count) fail(TUTTI_ERR_ARGUMENT, "the ", given.sends ? "input" : "output", " buffer is NULL");
  const plan::Call call{.kind = plan::Collective::message, .dtype = given.dtype};
  return {static_cast<std::byte*>(const_cast<void*>(given.data)),
          count * width,
          Signature::of(call, count * call.units()),
          given.peer == TUTTI_ANY_SOURCE ? kAny : communicator.members[given.peer],
          given.tag,
          given.strict,
          given.envelope};
}

}  // namespace tutti::core
