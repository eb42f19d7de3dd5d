#include "tests/support/trial.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "tests/support/reference.h"

namespace support {
namespace {

constexpr size_t kGuard = 64;
constexpr size_t kPeriod = 509;  // the data repeats, which keeps the reference quick; no chunk is a multiple of this

bool splits_input(Call call) { return call == Call::reduce_scatter || call == Call::alltoall || call == Call::scatter; }
bool splits_output(Call call) { return call == Call::allgather || call == Call::alltoall || call == Call::gather; }

template <class Make>
void fill(std::byte* data, size_t count, tutti_dtype dtype, Make element) {
  const size_t width = width_of(dtype);
  for (size_t i = 0; i < std::min(count, kPeriod); ++i) store(data, i, dtype, element(i));
  for (size_t done = kPeriod; done < count; done *= 2)
    std::memcpy(data + done * width, data, std::min(done, count - done) * width);
}

}  // namespace

bool reduces(Call call) { return (call >= Call::allreduce && call <= Call::reduce_scatter) || call >= Call::scan; }
bool has_parts(Call call) { return splits_input(call) || splits_output(call); }

std::string Case::describe() const {
  static constexpr std::array kNames{"barrier",  "broadcast", "allreduce", "reduce",  "reduce_scatter", "allgather",
                                     "alltoall", "gather",    "scatter",   "message", "scan",           "exscan"};
  return std::string(kNames.at(static_cast<size_t>(call))) + (varied ? "v " : " ") + std::to_string(count) + " x " +
         tutti_dtype_name(dtype) + " of " + std::to_string(width_of(dtype)) + " bytes, " + name_of(op) + ", root " +
         std::to_string(root) + (in_place ? ", in place" : "") + ", seed " + std::to_string(seed);
}

Case random_case(std::mt19937_64& random, int size, size_t most_bytes) {
  constexpr std::array kOpaqueSizes{1, 3, 12, 32, 192, 1500};
  Case what{.call = kCalls.at(random() % kCalls.size()),
            .dtype = static_cast<tutti_dtype>(random() % (TUTTI_FLOAT64_INDEX + 1))};
  if (random() % 4 == 0) what.call = Call::allreduce;
  if (random() % 6 == 0) what.dtype = TUTTI_OPAQUE(kOpaqueSizes.at(random() % kOpaqueSizes.size()));
  do what.op = static_cast<tutti_op>(random() % (kScaledSum + 1));
  while (!has_meaning(what.dtype, what.op));
  const double scale =
      std::pow(static_cast<double>(most_bytes), std::sqrt(static_cast<double>(random() % 1001) / 1000));
  what.count = random() % 16 == 0 ? 0 : static_cast<size_t>(scale) / width_of(what.dtype);
  what.root = static_cast<int>(random() % size);
  what.in_place = random() % 3 == 0;
  what.varied = has_parts(what.call) && random() % 2;
  what.seed = random();
  return what;
}

Buffer::Buffer(size_t bytes, Memory memory, size_t misalignment)
    : lead_(kGuard + misalignment), all_(lead_ + bytes + kGuard) {
  void* allocated = nullptr;
  if (memory != Memory::allocated) own_.resize(all_);
  const tutti_status status = memory == Memory::allocated    ? tutti_alloc(all_, &allocated)
                              : memory == Memory::registered ? tutti_register(own_.data(), all_, &region_)
                                                             : TUTTI_OK;
  if (status != TUTTI_OK) throw std::runtime_error(tutti_last_error());
  start_ = allocated ? static_cast<std::byte*>(allocated) : own_.data();
  data_ = start_ + lead_;
  std::memset(start_, 0xa5, all_);
}

Buffer::~Buffer() {
  tutti_deregister(region_);
  if (own_.empty()) tutti_free(start_);
}

bool Buffer::guards_intact() const {
  const auto intact = [](std::byte byte) { return byte == std::byte{0xa5}; };
  const std::vector<std::byte> all = with_guards();
  return std::ranges::all_of(std::span(all).first(lead()), intact) &&
         std::ranges::all_of(std::span(all).last(kGuard), intact);
}

void Buffer::overwrite() const {
  std::memset(start_, 0x3c, all_);
  if (remote_) remote_->write({start_, all_});
}

ptrdiff_t Buffer::relocate(const Relocate& relocate, uint64_t random) {
  if (!(remote_ = relocate(all_, random))) return 0;
  remote_->write({start_, all_});
  const std::byte* before = std::exchange(data_, remote_->start() + lead_);
  return data_ - before;
}

// Of what `from` has for `to`.
size_t Trial::count(int from, int to) const {
  if (case_.call == Call::barrier) return 0;
  if (!case_.varied) return case_.count;
  int a = splits_output(case_.call) ? from : 0, b = splits_input(case_.call) ? to : 0;
  if (case_.call == Call::alltoall && case_.in_place && a > b) std::swap(a, b);
  const uint64_t random = scramble(case_.seed + 1000003ULL * a + b);
  return random % 4 == 0 ? 0 : random / 4 % (case_.count + 1);
}

// A v form's parts lie in reverse order with gaps, where it takes offsets.
Trial::Parts Trial::parts(bool incoming) const {
  const bool split = incoming ? splits_output(case_.call) : splits_input(case_.call);
  const bool shuffled = split && case_.varied && case_.call != Call::reduce_scatter;
  const int all = split ? size_ : 1;
  Parts result{std::vector<size_t>(all), std::vector<size_t>(all)};
  for (int i = 0; i < all; ++i) {
    const int part = shuffled ? all - 1 - i : i;
    result.counts[part] = incoming ? count(part, rank_) : count(rank_, part);
    result.offsets[part] = result.end;
    result.end += result.counts[part] + (shuffled ? 3 : 0);
  }
  return result;
}

Element Trial::element(int from, int to, size_t index) const {
  const uint64_t key = scramble(scramble(case_.seed + from) + (splits_input(case_.call) ? to : 0)) + index;
  if (!case_.rough) return sample(key, from, case_.dtype, case_.op);
  return {
      from_double(std::ldexp(static_cast<double>(scramble(key) % 2000001) - 1e6, -12 - static_cast<int>(key % 7)) / 3,
                  case_.dtype)};
}

Element Trial::reduced(int to, size_t index) const {
  std::vector<Element> all(case_.call == Call::scan ? to + 1 : case_.call == Call::exscan ? to : size_);
  for (int from = 0; from < std::ssize(all); ++from) all[from] = element(from, to, index);
  if (case_.rough && case_.call >= Call::scan) std::ranges::reverse(all);  // their fixed order pairs from the top
  return reduce(std::move(all), case_.dtype, case_.op);
}

Trial::Trial(tutti_comm* comm, const Case& what, const Relocate& relocate)
    : comm_(comm), case_(what), rank_(tutti_rank(comm)), size_(tutti_size(comm)), op_(make_op(what.op, rank_)) {
  const Call call = case_.call;
  const bool root = rank_ == case_.root, rooted = call == Call::reduce || call == Call::gather || call == Call::scatter;
  const size_t width = width_of(case_.dtype);
  in_parts_ = parts(false);
  out_parts_ = parts(true);
  const auto make = [&](size_t elements, uint64_t which) {
    const uint64_t random = scramble(case_.seed + 2 * rank_ + which);
    const Memory memory = case_.memory == Memory::mixed ? static_cast<Memory>(random % 3) : case_.memory;
    return std::make_unique<Buffer>(elements * width, memory, random / 3 % 4 * width);
  };
  if (call == Call::broadcast || (case_.in_place && (root || !rooted))) {
    out_buffer_ = make(std::max(in_parts_.end, out_parts_.end), 0);
    in_ = out_ = out_buffer_->data();
    if (splits_output(call) && !splits_input(call)) in_ += out_parts_.offsets[rank_] * width;
    if (splits_input(call) && !splits_output(call)) out_ += in_parts_.offsets[rank_] * width;
  } else {
    in_ = (in_buffer_ = make(in_parts_.end, 1))->data();
    out_ = (out_buffer_ = make(out_parts_.end, 0))->data();
  }
  for (size_t to = 0; to < in_parts_.counts.size(); ++to)
    fill(in_ + in_parts_.offsets[to] * width, in_parts_.counts[to], case_.dtype,
         [&](size_t i) { return element(rank_, static_cast<int>(to), i); });
  if (in_buffer_) in_before_ = in_buffer_->with_guards();
  out_before_ = out_buffer_->with_guards();
  if (!relocate) return;
  const uint64_t random = scramble(case_.seed - rank_);
  const ptrdiff_t moved = out_buffer_->relocate(relocate, random);
  out_ += moved;
  in_ += in_buffer_ ? in_buffer_->relocate(relocate, scramble(random)) : moved;
}

Trial::~Trial() {
  tutti_request_free(request_);
  if (op_ != case_.op) tutti_op_destroy(op_);
}

tutti_status Trial::start(Form form) {
  const auto in_form = [&](auto blocking, auto nonblocking, auto persistent, auto... arguments) {
    if (form == Form::blocking) return blocking(comm_, arguments...);
    if (form == Form::nonblocking) return nonblocking(comm_, arguments..., &request_);
    const tutti_status status = persistent(comm_, arguments..., &request_);
    return status == TUTTI_OK ? tutti_start(request_) : status;
  };
#define CALL(name, ...) in_form(tutti_##name, tutti_i##name, tutti_##name##_init __VA_OPT__(, ) __VA_ARGS__)
  const auto [call, n, dtype, meant, root, in_place, varied, memory, seed, rough] = case_;
  const tutti_op op = op_;
  const size_t *ins = in_parts_.counts.data(), *in_at = in_parts_.offsets.data();
  const size_t *outs = out_parts_.counts.data(), *out_at = out_parts_.offsets.data();
  switch (call) {
    case Call::barrier: return CALL(barrier);
    case Call::broadcast: return CALL(broadcast, out_, n, dtype, root);
    case Call::allreduce: return CALL(allreduce, in_, out_, n, dtype, op);
    case Call::reduce: return CALL(reduce, in_, out_, n, dtype, op, root);
    case Call::scan: return CALL(scan, in_, out_, n, dtype, op);
    case Call::exscan: return CALL(exscan, in_, out_, n, dtype, op);
    case Call::reduce_scatter:
      return varied ? CALL(reduce_scatterv, in_, out_, ins, dtype, op) : CALL(reduce_scatter, in_, out_, n, dtype, op);
    case Call::allgather:
      return varied ? CALL(allgatherv, in_, out_, outs, out_at, dtype) : CALL(allgather, in_, out_, n, dtype);
    case Call::alltoall:
      return varied ? CALL(alltoallv, in_, ins, in_at, out_, outs, out_at, dtype) : CALL(alltoall, in_, out_, n, dtype);
    case Call::gather:
      return varied ? CALL(gatherv, in_, ins[0], out_, outs, out_at, dtype, root)
                    : CALL(gather, in_, out_, n, dtype, root);
    case Call::scatter:
      return varied ? CALL(scatterv, in_, ins, in_at, out_, outs[0], dtype, root)
                    : CALL(scatter, in_, out_, n, dtype, root);
  }
#undef CALL
  return TUTTI_ERR_INTERNAL;
}

std::string Trial::verify() const {
  const std::string title =
      "rank " + std::to_string(rank_) + " of " + std::to_string(size_) + ", " + case_.describe() + ": ";
  if (in_buffer_ && in_buffer_->with_guards() != in_before_) return title + "the input was changed";
  const size_t width = width_of(case_.dtype), start = out_buffer_->lead() + (out_ - out_buffer_->data());
  std::vector<std::byte> expected = out_before_;
  const bool rooted = case_.call == Call::reduce || case_.call == Call::gather;
  if (rooted ? rank_ == case_.root : rank_ > 0 || case_.call != Call::exscan) {
    for (size_t part = 0; part < out_parts_.counts.size(); ++part) {
      const int from = splits_output(case_.call) ? static_cast<int>(part) : case_.root;
      fill(expected.data() + start + out_parts_.offsets[part] * width, out_parts_.counts[part], case_.dtype,
           [&](size_t i) { return reduces(case_.call) ? reduced(rank_, i) : element(from, rank_, i); });
    }
  }
  const std::vector<std::byte> found = out_buffer_->with_guards();
  if (std::memcmp(found.data(), expected.data(), found.size()) == 0) return "";
  const ptrdiff_t at = std::mismatch(found.begin(), found.end(), expected.begin()).first - found.begin();
  return title + "the output is wrong from byte " + std::to_string(at - static_cast<ptrdiff_t>(start));
}

std::string Trial::run(Form form) {
  tutti_status status = start(form);
  if (status == TUTTI_OK && request_) status = tutti_wait(request_);
  if (status != TUTTI_OK) return case_.describe() + ": " + tutti_last_error();
  const std::string wrong = verify();
  return wrong.empty() ? wrong : wrong + " (" + tutti_last_algorithm(comm_) + ")";
}

std::vector<std::byte> Trial::snapshot() const {
  std::vector<std::byte> all = out_buffer_->with_guards();
  const std::vector<std::byte> input = in_buffer_ ? in_buffer_->with_guards() : std::vector<std::byte>();
  all.insert(all.end(), input.begin(), input.end());
  return all;
}

bool Trial::within_bounds() const {
  return out_buffer_->guards_intact() && (!in_buffer_ || in_buffer_->with_guards() == in_before_);
}

void Trial::overwrite() const {
  out_buffer_->overwrite();
  if (in_buffer_) in_buffer_->overwrite();
}

}  // namespace support
