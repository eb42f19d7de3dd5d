// Tutti for C++20: owners, ranges, deduced types and exceptions over <tutti/tutti.h>, which says what each call does.
//
// A buffer is any contiguous range. Each collective has a blocking form, `start_` for the nonblocking one, and `plan_`
// for the persistent one; their arguments are the same.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <chrono>
#include <complex>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace tutti {

class Error : public std::runtime_error {
 public:
  Error(tutti_status status, const char* what, int culprit = -1, const char* mismatch = "")
      : std::runtime_error(what), status_(status), culprit_(culprit), mismatch_(mismatch) {}
  tutti_status status() const noexcept { return status_; }
  // As tutti_last_culprit and tutti_last_mismatch.
  std::optional<int> culprit() const noexcept { return culprit_ < 0 ? std::nullopt : std::optional(culprit_); }
  const char* mismatch() const noexcept { return mismatch_; }

 private:
  tutti_status status_;
  int culprit_;
  const char* mismatch_;
};

// Sixteen-bit floats, as their bits.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// For minloc and maxloc. T is int32_t, int64_t, float or double.
template <class T>
struct Indexed {
  T value;
  int32_t index;
  bool operator==(const Indexed&) const = default;
};

namespace detail {

inline void check(tutti_status status) {
  if (status != TUTTI_OK) throw Error(status, tutti_last_error(), tutti_last_culprit(), tutti_last_mismatch());
}

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw Error(TUTTI_ERR_ARGUMENT, otherwise);
}

template <auto kFunction>
struct Call {
  template <class T>
  void operator()(T* handle) const noexcept {
    kFunction(handle);
  }
};
template <class T, auto kFree>
using Owner = std::unique_ptr<T, Call<kFree>>;

template <class T>
constexpr tutti_dtype deduce() {
  constexpr int kLogSize = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
  if (std::is_same_v<T, bool>) return TUTTI_BOOL;
  if (std::is_same_v<T, Float16>) return TUTTI_FLOAT16;
  if (std::is_same_v<T, BFloat16>) return TUTTI_BFLOAT16;
  if (std::is_same_v<T, float>) return TUTTI_FLOAT32;
  if (std::is_same_v<T, double>) return TUTTI_FLOAT64;
  if (std::is_same_v<T, std::complex<float>>) return TUTTI_COMPLEX64;
  if (std::is_same_v<T, std::complex<double>>) return TUTTI_COMPLEX128;
  if (std::is_same_v<T, Indexed<int32_t>>) return TUTTI_INT32_INDEX;
  if (std::is_same_v<T, Indexed<int64_t>>) return TUTTI_INT64_INDEX;
  if (std::is_same_v<T, Indexed<float>>) return TUTTI_FLOAT32_INDEX;
  if (std::is_same_v<T, Indexed<double>>) return TUTTI_FLOAT64_INDEX;
  if (std::is_same_v<T, std::byte>) return TUTTI_UINT8;
  if (std::is_integral_v<T> && sizeof(T) <= 8) return (std::is_signed_v<T> ? TUTTI_INT8 : TUTTI_UINT8) + kLogSize;
  return -1;
}

}  // namespace detail

inline std::string setting(const char* name) {
  std::array<char, 4096> text{};
  detail::check(tutti_setting(name, text.data(), text.size()));
  return text.data();
}

// Specialise this for a type of your own, such as a framework's half, or as TUTTI_OPAQUE(sizeof(T)) for a struct.
template <class T>
inline constexpr tutti_dtype dtype_of = detail::deduce<T>();

// Where each rank's part of a buffer lies, in elements. Without offsets, the parts follow each other.
struct Parts {
  std::span<const size_t> counts, offsets{};
};

namespace detail {

template <class R>
concept Range =
    std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && dtype_of<std::ranges::range_value_t<R>>
>= 0;

// A buffer without its type. A temporary that owns its elements is refused, as a request would outlive it.
template <class Void>
struct View {
  template <Range R>
  requires std::ranges::borrowed_range<R> && std::convertible_to<decltype(std::ranges::data(std::declval<R&>())), Void*>
  View(R&& range)  // NOLINT(bugprone-forwarding-reference-overload)
      : data(std::ranges::data(range)),
        count(std::ranges::size(range)),
        dtype(dtype_of<std::ranges::range_value_t<R>>) {}
  size_t bytes() const { return count * tutti_dtype_size(dtype); }

  Void* data;
  size_t count;
  tutti_dtype dtype;
};

}  // namespace detail

using In = detail::View<const void>;
using Out = detail::View<void>;

// Elements in memory from tutti_alloc, all zero at first.
template <class T>
requires std::is_trivially_copyable_v<T>
class Buffer {
 public:
  explicit Buffer(size_t count) : count_(count) {
    detail::require(count <= SIZE_MAX / sizeof(T), "the buffer is too large");
    void* data = nullptr;
    detail::check(tutti_alloc(count * sizeof(T), &data));
    data_.reset(static_cast<T*>(data));
  }
  T* data() const { return data_.get(); }
  size_t size() const { return data_ ? count_ : 0; }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }
  T& operator[](size_t index) const { return data()[index]; }

 private:
  detail::Owner<T, tutti_free> data_;
  size_t count_;
};

// Keeps the caller's own memory registered.
class Registration {
 public:
  explicit Registration(Out memory) {
    tutti_region* region = nullptr;
    detail::check(tutti_register(memory.data, memory.bytes(), &region));
    region_.reset(region);
  }

 private:
  detail::Owner<tutti_region, tutti_deregister> region_;
};

// A user-defined reduction: `Combine{}(a, b)` on elements of type T. It must associate, and unless it is ordered
// it must commute.
template <class T, class Combine, bool kOrdered = false>
class UserOp {
 public:
  UserOp() { detail::check((kOrdered ? tutti_op_create_ordered : tutti_op_create)(apply, nullptr, &op_)); }
  UserOp(const UserOp&) = delete;
  UserOp& operator=(const UserOp&) = delete;
  ~UserOp() { tutti_op_destroy(op_); }
  operator tutti_op() const { return op_; }

 private:
  static void apply(const void* in, void* inout, size_t count, tutti_dtype dtype, void* /*context*/) {
    detail::require(dtype == dtype_of<T>, "a user-defined op was used on another type than its own");
    for (size_t i = 0; i < count; ++i)
      static_cast<T*>(inout)[i] = Combine{}(static_cast<const T*>(in)[i], static_cast<T*>(inout)[i]);
  }
  tutti_op op_ = 0;
};

// One that need not commute: `a` is from the lower ranks.
template <class T, class Combine>
using OrderedOp = UserOp<T, Combine, true>;

// A sum of inputs that each rank first multiplies by its own factor.
class ScaledSum {
 public:
  explicit ScaledSum(double factor) { detail::check(tutti_op_create_scaled_sum(factor, &op_)); }
  ScaledSum(const ScaledSum&) = delete;
  ScaledSum& operator=(const ScaledSum&) = delete;
  ~ScaledSum() { tutti_op_destroy(op_); }
  operator tutti_op() const { return op_; }

 private:
  tutti_op op_ = 0;
};

// Its destructor waits, if the call is still running.
class [[nodiscard]] Request {
 public:
  Request() = default;
  explicit Request(tutti_request* request) : request_(request) {}

  void start() { detail::check(tutti_start(get())); }
  void wait() { detail::check(tutti_wait(get())); }
  bool test() {
    int done = 0;
    detail::check(tutti_test(get(), &done));
    return done;
  }
  // Whether it has ended. If not, it goes on.
  bool wait_for(std::chrono::milliseconds timeout) {
    int done = 0;
    detail::check(tutti_wait_for(get(), timeout.count(), &done));
    return done;
  }
  void set_timeout(std::chrono::milliseconds timeout) {
    detail::check(tutti_request_set_timeout(get(), timeout.count()));
  }
  void set_stream(void* stream) { detail::check(tutti_request_set_stream(get(), stream)); }
  // Calls `callback(status)`, as tutti_on_completion does. It must not throw.
  template <class Callback>
  void on_completion(Callback callback) {
    auto held = std::make_unique<Callback>(std::move(callback));
    const auto call = [](tutti_status status, void* context) noexcept {
      (*std::unique_ptr<Callback>(static_cast<Callback*>(context)))(status);
    };
    detail::check(tutti_on_completion(get(), call, held.get()));
    [[maybe_unused]] const Callback* passed_on = held.release();
  }
  tutti_request* get() const { return request_.get(); }

 private:
  detail::Owner<tutti_request, tutti_request_free> request_;
};

class Communicator {
 public:
  Communicator() : Communicator(made([](tutti_comm** comm) { return tutti_init(nullptr, comm); })) {}
  explicit Communicator(const tutti_options& options)
      : Communicator(made([&](tutti_comm** comm) { return tutti_init(&options, comm); })) {}
  explicit Communicator(tutti_comm* adopted) : comm_(adopted) {}

  tutti_comm* get() const { return comm_.get(); }
  int rank() const { return tutti_rank(get()); }
  int size() const { return tutti_size(get()); }

  // Nothing for TUTTI_NO_COLOR.
  std::optional<Communicator> split(int color, int key = 0) {
    tutti_comm* part = made([&](tutti_comm** comm) { return tutti_split(get(), color, key, comm); });
    return part ? std::optional(Communicator(part)) : std::nullopt;
  }
  Communicator dup() {
    return Communicator(made([&](tutti_comm** comm) { return tutti_dup(get(), comm); }));
  }
  Communicator subset(std::span<const int> ranks, uint64_t label = 0) {
    const int count = static_cast<int>(ranks.size());
    return Communicator(made([&](tutti_comm** comm) { return tutti_subset(get(), ranks.data(), count, label, comm); }));
  }
  Communicator shrink() {
    return Communicator(made([&](tutti_comm** comm) { return tutti_shrink(get(), comm); }));
  }
  // Nothing if newcomers were wanted and none came.
  std::optional<Communicator> grow(const char* rendezvous, int most, std::chrono::milliseconds wait) {
    tutti_comm* grown =
        made([&](tutti_comm** comm) { return tutti_grow(get(), rendezvous, most, wait.count(), comm); });
    return grown ? std::optional(Communicator(grown)) : std::nullopt;
  }
  static Communicator join(const tutti_options& options = TUTTI_OPTIONS_INIT) {
    return Communicator(made([&](tutti_comm** comm) { return tutti_join(&options, comm); }));
  }
  void abort() { detail::check(tutti_abort(get())); }
  void set_timeout(std::chrono::milliseconds timeout) { detail::check(tutti_set_timeout(get(), timeout.count())); }
  void set_name(const char* name) { detail::check(tutti_set_name(get(), name)); }
  void set_stream(void* stream) { detail::check(tutti_set_stream(get(), stream)); }

  void progress() { detail::check(tutti_progress(get())); }
  std::optional<int> probe(int tag = 0) {
    int peer = -1;
    detail::check(tutti_probe(get(), tag, &peer));
    return peer < 0 ? std::nullopt : std::optional(peer);
  }
  uint64_t counter(const char* name) const {
    uint64_t value = 0;
    detail::check(tutti_counter(get(), name, &value));
    return value;
  }
  std::chrono::duration<double> wait_time(int peer) const {
    double seconds = 0;
    detail::check(tutti_wait_time(get(), peer, &seconds));
    return std::chrono::duration<double>(seconds);
  }

#define TUTTI_REST(...) __VA_OPT__(, ) __VA_ARGS__
#define TUTTI_FORMS(name, c_name, parameters, ...)                                                                     \
  void name parameters { detail::check(tutti_##c_name(get() TUTTI_REST(__VA_ARGS__))); }                               \
  Request start_##name parameters {                                                                                    \
    return Request(                                                                                                    \
        made<tutti_request>([&](auto** out_) { return tutti_i##c_name(get() TUTTI_REST(__VA_ARGS__), out_); }));       \
  }                                                                                                                    \
  Request plan_##name parameters {                                                                                     \
    return Request(                                                                                                    \
        made<tutti_request>([&](auto** out_) { return tutti_##c_name##_init(get() TUTTI_REST(__VA_ARGS__), out_); })); \
  }
  // clang-format off
  TUTTI_FORMS(barrier, barrier, ())
  TUTTI_FORMS(broadcast, broadcast, (Out data, int root), data.data, data.count, data.dtype, root)
  TUTTI_FORMS(allreduce, allreduce, (Out data, tutti_op op = TUTTI_SUM), data.data, data.data, data.count, data.dtype, op)
  TUTTI_FORMS(allreduce, allreduce, (In in, Out out, tutti_op op = TUTTI_SUM),
              in.data, out.data, part(in, 1, out, 1), in.dtype, op)
  TUTTI_FORMS(reduce, reduce, (In in, Out out, tutti_op op, int root),
              in.data, out.data, part(in, 1, out, rank() == root), in.dtype, op, root)
  TUTTI_FORMS(reduce_scatter, reduce_scatter, (In in, Out out, tutti_op op = TUTTI_SUM),
              in.data, out.data, part(in, size(), out, 1), in.dtype, op)
  TUTTI_FORMS(scan, scan, (Out data, tutti_op op = TUTTI_SUM), data.data, data.data, data.count, data.dtype, op)
  TUTTI_FORMS(scan, scan, (In in, Out out, tutti_op op = TUTTI_SUM), in.data, out.data, part(in, 1, out, 1), in.dtype, op)
  TUTTI_FORMS(exscan, exscan, (Out data, tutti_op op = TUTTI_SUM), data.data, data.data, data.count, data.dtype, op)
  TUTTI_FORMS(exscan, exscan, (In in, Out out, tutti_op op = TUTTI_SUM),
              in.data, out.data, part(in, 1, out, rank() != 0), in.dtype, op)
  TUTTI_FORMS(allgather, allgather, (In in, Out out), in.data, out.data, part(in, 1, out, size()), in.dtype)
  TUTTI_FORMS(alltoall, alltoall, (In in, Out out), in.data, out.data, part(in, size(), out, size()), in.dtype)
  TUTTI_FORMS(gather, gather, (In in, Out out, int root),
              in.data, out.data, part(in, 1, out, rank() == root ? size() : 0), in.dtype, root)
  TUTTI_FORMS(scatter, scatter, (In in, Out out, int root),
              in.data, out.data, part(in, rank() == root ? size() : 0, out, 1), out.dtype, root)

  TUTTI_FORMS(reduce_scatter, reduce_scatterv, (In in, Out out, std::span<const size_t> counts, tutti_op op = TUTTI_SUM),
              in.data, out.data, fitted({counts}, in.count, out.count), same_type(in, out), op)
  TUTTI_FORMS(allgather, allgatherv, (In in, Out out, Parts parts),
              in.data, out.data, fitted(parts, out.count, in.count), offsets(parts), same_type(in, out))
  TUTTI_FORMS(alltoall, alltoallv, (In in, Parts in_parts, Out out, Parts out_parts),
              in.data, fitted(in_parts, in.count), offsets(in_parts),
              out.data, fitted(out_parts, out.count), offsets(out_parts), same_type(in, out))
  TUTTI_FORMS(gather, gatherv, (In in, Out out, Parts parts, int root),
              in.data, in.count, out.data, rank() == root ? fitted(parts, out.count) : nullptr, offsets(parts),
              same_type(in, out), root)
  TUTTI_FORMS(scatter, scatterv, (In in, Parts parts, Out out, int root),
              in.data, rank() == root ? fitted(parts, in.count) : nullptr, offsets(parts), out.data, out.count,
              same_type(in, out), root)

  TUTTI_FORMS(send, send, (In data, int peer, int tag = 0), data.data, data.count, data.dtype, peer, tag)
  TUTTI_FORMS(recv, recv, (Out data, int peer, int tag = 0), data.data, data.count, data.dtype, peer, tag)
  TUTTI_FORMS(send_bytes, send_bytes, (In data, int peer, int tag = 0), data.data, data.bytes(), peer, tag)
  TUTTI_FORMS(recv_bytes, recv_bytes, (Out room, int source, int tag, tutti_envelope* envelope = nullptr),
              room.data, room.bytes(), source, tag, envelope)
  // clang-format on
#undef TUTTI_FORMS
#undef TUTTI_REST

 private:
  template <class T = tutti_comm, class Make>
  static T* made(Make make) {
    T* handle = nullptr;
    detail::check(make(&handle));
    return handle;
  }

  static tutti_dtype same_type(In in, Out out) {
    detail::require(in.dtype == out.dtype, "the input and output have different types");
    return in.dtype;
  }

  // The size of one part, where each buffer holds the given number of them; one that holds 0 is not used.
  static size_t part(In in, size_t in_parts, Out out, size_t out_parts) {
    same_type(in, out);
    const size_t count = in_parts ? in.count / in_parts : out.count;
    detail::require((!in_parts || in.count == count * in_parts) && (!out_parts || out.count == count * out_parts),
                    "the sizes of the input and output do not fit each other and the number of ranks");
    return count;
  }

  const size_t* fitted(Parts parts, size_t whole, std::optional<size_t> own = {}) const {
    const auto ranks = static_cast<size_t>(size());
    detail::require(parts.counts.size() == ranks && (parts.offsets.empty() || parts.offsets.size() == ranks),
                    "there must be one count, and one offset or none, for each rank");
    detail::require(!own || *own == parts.counts[rank()], "this rank's buffer is not the size of its part");
    for (size_t index = 0, next = 0; index < ranks; next += parts.counts[index++]) {
      const size_t start = parts.offsets.empty() ? next : parts.offsets[index], count = parts.counts[index];
      detail::require(count == 0 || (start <= whole && count <= whole - start), "a part lies outside its buffer");
    }
    return parts.counts.data();
  }
  static const size_t* offsets(Parts parts) { return parts.offsets.empty() ? nullptr : parts.offsets.data(); }

  detail::Owner<tutti_comm, tutti_destroy> comm_;
};

}  // namespace tutti
