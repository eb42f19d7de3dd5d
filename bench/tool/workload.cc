#include "bench/tool/workload.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace tutti::bench {
namespace {

constexpr size_t kPeriod = 1021;  // a prime, so that a misplaced chunk shows

// The values here are zero or normal, so rounding to 16 bits needs no special case.
void put(std::byte* to, tutti_dtype dtype, double value) {
  if (dtype > TUTTI_BOOL) {  // the imaginary part, or the index, is 0
    constexpr std::array kFirsts{TUTTI_FLOAT32, TUTTI_FLOAT64, TUTTI_INT32, TUTTI_INT64, TUTTI_FLOAT32, TUTTI_FLOAT64};
    std::memset(to, 0, tutti_dtype_size(dtype));
    dtype = kFirsts.at(dtype - TUTTI_COMPLEX64);
  }
  const uint32_t single = std::bit_cast<uint32_t>(static_cast<float>(value));
  const auto rounded = [&](int drop) {
    return ((single & 0x7fffffff) + (1U << (drop - 1)) - 1 + (single >> drop & 1)) >> drop;
  };
  auto bits = static_cast<uint64_t>(static_cast<int64_t>(value));
  if (dtype == TUTTI_BOOL) bits = value != 0;
  if (dtype == TUTTI_FLOAT64) bits = std::bit_cast<uint64_t>(value);
  if (dtype == TUTTI_FLOAT32) bits = single;
  if (dtype == TUTTI_BFLOAT16) bits = rounded(16);
  if (dtype == TUTTI_FLOAT16) bits = value == 0 ? 0 : rounded(13) - (112 << 10);
  std::memcpy(to, &bits, tutti_dtype_size(dtype));
}

void repeat(std::byte* to, size_t bytes, const std::byte* pattern, size_t period) {
  for (size_t done = 0; done < bytes; done += period) std::memcpy(to + done, pattern, std::min(period, bytes - done));
}

}  // namespace

Storage::Storage(size_t bytes, Memory memory, int rank) : plain_(nullptr, std::free) {
  if (memory == Memory::cuda) on_gpu_.emplace(bytes, rank);
  if (memory == Memory::alloc) {
    data_ = allocated_.emplace(bytes).data();
    return;
  }
  plain_.reset(data_ = static_cast<std::byte*>(std::aligned_alloc(4096, bytes / 4096 * 4096 + 4096)));
  if (!data_) throw std::runtime_error("cannot allocate " + std::to_string(bytes) + " bytes");
  std::memset(data_, 0, bytes);
  if (memory == Memory::registered) registration_.emplace(std::span(data_, bytes));
}

std::vector<std::string> Workload::names() {
  return {"barrier",    "broadcast", "allreduce", "reduce",  "reduce_scatter", "allgather",
          "alltoall",   "gather",    "scatter",   "scan",    "exscan",         "reduce_scatterv",
          "allgatherv", "alltoallv", "gatherv",   "scatterv"};
}

Workload::Workload(Communicator& comm, const Options& options, const std::string& name, size_t bytes)
    : comm_(comm),
      options_(options),
      name_(name),
      varied_(name.ends_with('v')),
      kind_([&] {
        const auto all = names();
        return static_cast<Kind>(std::ranges::find(all, name.substr(0, name.size() - varied_)) - all.begin());
      }()),
      bytes_(bytes),
      count_(bytes / tutti_dtype_size(options.dtype)),
      counts_(comm.size(), count_),
      out_storage_(bytes * (splits_output() ? comm.size() : 1), options.memory, comm.rank()),
      in_storage_(bytes * (splits_input() ? comm.size() : 1), options.memory, comm.rank()),
      input_(kind_ == Kind::broadcast || options.in_place ? out_storage_ : in_storage_),
      in_(input_.data()),
      out_(out_storage_.data()) {
  const size_t width = tutti_dtype_size(options.dtype), parts = splits_input() ? comm.size() : 1;
  pattern_.resize(parts * kPeriod * width);
  for (size_t at = 0; at < parts * kPeriod; ++at)
    put(&pattern_[at * width], options.dtype, value(comm.rank(), static_cast<int>(at / kPeriod), at % kPeriod));
  write_input();
}

int Workload::value(int from, int to, size_t index) const {
  const auto mixed = static_cast<int>(
      (index * index + 3 * index + 7 * static_cast<size_t>(from) * (index + 1) + 5 * static_cast<size_t>(to)) % 11);
  if (options_.dtype == TUTTI_BOOL) return mixed % 2;
  if (options_.op == TUTTI_PROD && reduces()) return index % comm_.size() == static_cast<size_t>(from) ? mixed : 1;
  return mixed;
}

double Workload::expected(size_t part, size_t index) const {
  const int to = splits_input() ? comm_.rank() : 0;
  if (!reduces()) return value(splits_output() ? static_cast<int>(part) : options_.root, to, index);
  int64_t all = value(0, to, index);
  const int ranks = kind_ >= Kind::scan ? comm_.rank() + (kind_ == Kind::scan) : comm_.size();
  for (int from = 1; from < ranks; ++from) {
    const int64_t one = value(from, to, index);
    const std::array<int64_t, 13> by_op{
        all + one, all * one,  std::min(all, one), std::max(all, one), all + one,          all & one,         all | one,
        all ^ one, all && one, all || one,         !all != !one,       std::min(all, one), std::max(all, one)};
    all = by_op.at(options_.op);
  }
  return static_cast<double>(all) / (options_.op == TUTTI_AVG ? ranks : 1);
}

void Workload::write_input() {
  if (kind_ == Kind::broadcast && comm_.rank() != options_.root) return;
  const size_t period = kPeriod * tutti_dtype_size(options_.dtype);
  for (size_t part = 0; part < pattern_.size() / period; ++part)
    repeat(input_.on_host() + part * bytes_, bytes_, &pattern_[part * period], period);
  input_.upload();
}

template <bool kBlocking>
void Workload::issue(tutti_request** request) {
  const auto form = [&](auto blocking, auto nonblocking, auto... arguments) {
    detail::check(kBlocking ? blocking(comm_.get(), arguments...) : nonblocking(comm_.get(), arguments..., request));
  };
#define CALL(name, ...) form(tutti_##name, tutti_i##name __VA_OPT__(, ) __VA_ARGS__)
  const size_t n = count_, *all = counts_.data(), *packed = nullptr;
  const int type = options_.dtype, op = options_.op, root = options_.root;
  switch (kind_) {
    case Kind::barrier: return CALL(barrier);
    case Kind::broadcast: return CALL(broadcast, out_, n, type, root);
    case Kind::allreduce: return CALL(allreduce, in_, out_, n, type, op);
    case Kind::reduce: return CALL(reduce, in_, out_, n, type, op, root);
    case Kind::scan: return CALL(scan, in_, out_, n, type, op);
    case Kind::exscan: return CALL(exscan, in_, out_, n, type, op);
    case Kind::reduce_scatter:
      return varied_ ? CALL(reduce_scatterv, in_, out_, all, type, op) : CALL(reduce_scatter, in_, out_, n, type, op);
    case Kind::allgather:
      return varied_ ? CALL(allgatherv, in_, out_, all, packed, type) : CALL(allgather, in_, out_, n, type);
    case Kind::alltoall:
      return varied_ ? CALL(alltoallv, in_, all, packed, out_, all, packed, type) : CALL(alltoall, in_, out_, n, type);
    case Kind::gather:
      return varied_ ? CALL(gatherv, in_, n, out_, all, packed, type, root) : CALL(gather, in_, out_, n, type, root);
    case Kind::scatter:
      return varied_ ? CALL(scatterv, in_, all, packed, out_, n, type, root) : CALL(scatter, in_, out_, n, type, root);
  }
#undef CALL
}

void Workload::call() { issue<true>(nullptr); }

Request Workload::start() {
  tutti_request* request = nullptr;
  issue<false>(&request);
  return Request(request);
}

void Workload::validate() {
  const size_t width = tutti_dtype_size(options_.dtype), parts = splits_output() ? comm_.size() : 1;
  std::byte* const out = out_storage_.on_host();
  std::memset(out, 0x5a, parts * bytes_);
  out_storage_.upload();
  write_input();
  call();
  out_storage_.download();
  std::array wrong_rank{comm_.size()};
  const bool rooted = kind_ == Kind::reduce || kind_ == Kind::gather;
  const bool has_result =
      kind_ != Kind::barrier && (rooted ? comm_.rank() == options_.root : comm_.rank() > 0 || kind_ != Kind::exscan);
  std::vector<std::byte> period(std::min(count_, kPeriod) * width);
  for (size_t part = 0; has_result && part < parts; ++part) {
    for (size_t index = 0; index * width < period.size(); ++index)
      put(&period[index * width], options_.dtype, expected(part, index));
    for (size_t at = 0; at < bytes_; at += period.size())
      if (std::memcmp(out + part * bytes_ + at, period.data(), std::min(period.size(), bytes_ - at)) != 0)
        wrong_rank[0] = comm_.rank();
  }
  comm_.allreduce(wrong_rank, TUTTI_MIN);
  if (wrong_rank[0] != comm_.size())
    throw std::runtime_error(name_ + " of " + std::to_string(bytes_) + " bytes gave a wrong result on rank " +
                             std::to_string(wrong_rank[0]));
}

size_t Workload::moved_bytes() const { return bytes_ * (splits_input() || splits_output() ? comm_.size() : 1); }

double Workload::bus_factor() const {
  const double share = 1 - 1.0 / comm_.size();
  return kind_ == Kind::allreduce ? 2 * share : splits_input() || splits_output() ? share : 1;
}

}  // namespace tutti::bench
