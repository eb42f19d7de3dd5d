#include "python/extension/backend.h"

#include <pybind11/pybind11.h>

#include <numeric>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "python/extension/memory.h"
#include "python/extension/store_bootstrap.h"

namespace tutti::pytorch {
namespace {

constexpr int kShrinkAbort = 1;  // torch.distributed.SHRINK_ABORT

std::mutex backends_mutex;
std::vector<c10::weak_intrusive_ptr<Backend>> backends;

}  // namespace

c10::intrusive_ptr<Backend> Backend::make(Comm comm, int rank, int size, Store store, const Options& options) {
  auto backend = c10::make_intrusive<Backend>(std::move(comm), rank, size, std::move(store), options);
  const std::lock_guard lock(backends_mutex);
  std::erase_if(backends, [](const auto& known) { return known.expired(); });
  backends.emplace_back(backend);
  return backend;
}

Backend::Backend(Comm comm, int rank, int size, Store store, const Options& options)
    : c10d::Backend(rank, size),
      options_(c10::make_intrusive<Options>("tutti", options.timeout)),
      identity_(draw_nonce()),
      group_(comm ? std::make_shared<WorkQueue>(std::move(comm), options.timeout) : nullptr),
      store_(std::move(store)) {
  options_->global_ranks_in_group = options.global_ranks_in_group;
  init();
}

Backend::~Backend() { Backend::release_resources(); }

void Backend::release_resources() try { close(false); } catch (...) {  // there is nobody to tell
}

void Backend::leave_all() {
  std::unique_lock lock(backends_mutex);
  const auto all = std::exchange(backends, {});
  lock.unlock();
  for (const auto& known : all)
    if (const auto backend = known.lock()) backend->close(true);
}

void Backend::close(bool hurried) {
  std::unique_lock lock(mutex_);
  const Store store = std::move(store_);
  lock.unlock();
  std::optional<pybind11::gil_scoped_release> released;
  if (Py_IsInitialized() && PyGILState_Check()) released.emplace();
  if (const auto group = group_or_null()) group->close(hurried);
}

void Backend::abort() {
  if (const auto group = group_or_null()) group->abort();
}

std::shared_ptr<WorkQueue> Backend::group_or_null() const {
  const std::lock_guard lock(mutex_);
  return group_;
}

std::shared_ptr<WorkQueue> Backend::group() const {
  auto group = group_or_null();
  TORCH_CHECK_WITH(DistBackendError, group, "tutti: the process group has no members until it is reconfigured");
  // Python may assign to the options.
  group->set_timeout(options_->timeout);
  return group;
}

Comm Backend::comm() const { return group_or_null() ? group()->comm() : nullptr; }

void Backend::setTimeout(Timeout timeout) {
  options_->timeout = timeout;
  if (const auto group = group_or_null()) group->set_timeout(timeout);
}

void Backend::setGroupUid(const std::string& name) {
  c10d::Backend::setGroupUid(name);
  options_->group_name = name;
  const bool is_default = options_->global_ranks_in_group.empty();
  if (const Comm named = is_default ? nullptr : comm()) check(tutti_set_name(named.get(), ("group " + name).c_str()));
}

at::Tensor Backend::allocateTensor(long count, at::TensorOptions options) {
  if (!options.device().is_cpu()) return at::empty({count}, options);
  return allocate(count * static_cast<int64_t>(options.dtype().itemsize())).view(options.dtype().toScalarType());
}

uint64_t Backend::counter(const std::string& name) const {
  uint64_t value = 0;
  check(tutti_counter(group()->comm().get(), name.c_str(), &value));
  return value;
}

c10::intrusive_ptr<Backend> Backend::part(const std::vector<int>& ranks, Store store, const Options& options) const {
  const Comm made = subset(group()->comm(), ranks);
  Options own("tutti", options.timeout);
  const std::vector<uint64_t>& global = options_->global_ranks_in_group;
  for (const int rank : ranks) own.global_ranks_in_group.push_back(global.empty() ? rank : global[rank]);
  return make(made, tutti_rank(made.get()), tutti_size(made.get()), std::move(store), own);
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const Store& store, const std::vector<int>& ranks,
                                                 const SharedOptions& options) {
  if (!std::ranges::count(ranks, rank_)) return nullptr;
  return part(ranks, store, *(options ? options : options_));
}

c10::intrusive_ptr<c10d::Backend> Backend::merge(const Store& store, const SharedOptions& options, const int& rank,
                                                 const int& size) {
  return make(meet(*store, rank, size, options->timeout), rank, size, store, Options("tutti", options->timeout));
}

// The ranks have been told whom to leave out, so they need not agree, and it does not matter if the group has failed.
c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<int64_t>& excluded, int flags,
                                                  const SharedOptions& options) {
  std::vector<int> ranks(size_);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::erase_if(ranks, [&](int rank) { return std::ranges::count(excluded, rank); });
  if (flags & kShrinkAbort) abort();
  std::unique_lock lock(mutex_);
  const Store store = store_;
  lock.unlock();
  const Options& wanted = *(options ? options : options_);
  if (!options_->global_ranks_in_group.empty()) return part(ranks, store, wanted);
  // The default group's ranks are the global ones, which change.
  const Comm made = renew(subset(group()->comm(), ranks));
  return make(made, tutti_rank(made.get()), tutti_size(made.get()), store, Options("tutti", wanted.timeout));
}

#ifdef C10D_BACKEND_HAS_RECONFIGURE

// Sorted, handles keep the ranks in their order.
c10d::ReconfigureHandle Backend::get_reconfigure_handle() const {
  return c10::str("tutti:", std::setfill('0'), std::setw(10), rank_, ":", identity_);
}

Backend::Handle Backend::reconfigure(const c10d::ReconfigureOptions& options) {
  auto handles = std::visit([](const auto& all) { return std::vector(all.begin(), all.end()); }, options.handles);
  const std::set sorted(handles.begin(), handles.end());
  TORCH_CHECK_VALUE(sorted.size() == handles.size(), "tutti: a handle is listed twice");
  if (!std::holds_alternative<decltype(handles)>(options.handles)) handles.assign(sorted.begin(), sorted.end());
  const auto mine = std::ranges::find(handles, get_reconfigure_handle());
  TORCH_CHECK_VALUE(mine != handles.end(), "tutti: this rank's handle is not among those given; get it afresh");
  const int rank = static_cast<int>(mine - handles.begin()), size = static_cast<int>(handles.size());

  std::unique_lock lock(mutex_);
  TORCH_CHECK_WITH(DistBackendError, store_, "tutti: the process group has been destroyed");
  c10d::PrefixStore store(c10::str("reconfigure/", options.uuid), store_);
  lock.unlock();
  auto group = std::make_shared<WorkQueue>(meet(store, rank, size, options.timeout.value_or(options_->timeout)),
                                           options_->timeout);
  lock.lock();
  group.swap(group_);
  rank_ = rank, size_ = size, collectives_ = 0;
  options_->global_ranks_in_group.clear();
  lock.unlock();
  if (group) group->abort(), group->close(true);
  return c10::make_intrusive<FinishedWork>(rank, Summary{c10d::OpType::UNKNOWN, "tutti:reconfigure", {}, {}});
}

#endif

}  // namespace tutti::pytorch
