#include "lib/mpi/preload/user_op.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "lib/mpi/preload/errors.h"

namespace tutti::preload {
namespace {

constexpr size_t kAlignment = 64, kBatchBytes = 16 << 10;

struct Holds {
  struct Hold {
    int users = 0, frees = 0;
  };
  std::mutex mutex;
  std::unordered_map<Handle, Hold> all;
};
Holds& holds = *new Holds;

void let_go(Handle handle, Function host_free) {
  std::unique_lock lock(holds.mutex);
  if (--holds.all[handle].users > 0) return;
  const int frees = holds.all.extract(handle).mapped().frees;
  lock.unlock();
  for (int turn = 0; turn < frees; ++turn) {
    Handle copy = handle;
    host_free(&copy);
  }
}

int free_unless_held(void* place, Function host_free, Handle null) {
  std::unique_lock lock(holds.mutex);
  const auto found = place ? holds.all.find(host.load(place)) : holds.all.end();
  if (found == holds.all.end()) {
    lock.unlock();
    return host_free(place);
  }
  ++found->second.frees;
  host.store(place, null);
  return kSuccess;
}

}  // namespace

Method UserOp::bind(Handle op, Handle type, std::shared_ptr<const Layout> layout) {
  int commutes = 0;
  if (const int code = host.Op_commutative(op, &commutes)) throw Refusal{code};
  op_ = op;
  type_ = type;
  layout_ = std::move(layout);
  const auto extent = static_cast<size_t>(std::abs(layout_->extent));
  batch_ = extent ? std::max<size_t>(1, kBatchBytes / extent) : 1;
  batch_bytes_ = (batch_ - 1) * extent + std::max<size_t>(extent, layout_->true_extent) + 2 * kAlignment;
  unpacked_.reserve(2 * batch_bytes_);

  const auto function = [](const void* in, void* inout, size_t count, tutti_dtype /*dtype*/, void* self) {
    static_cast<UserOp*>(self)->combine(static_cast<const char*>(in), static_cast<char*>(inout), count);
  };
  tutti_op& own = ops_[commutes != 0];
  if (!own) require((commutes ? tutti_op_create : tutti_op_create_ordered)(function, this, &own));
  return {TUTTI_OPAQUE(layout_->size()), own};
}

void UserOp::hold() {
  const std::lock_guard lock(holds.mutex);
  ++holds.all[op_].users;
  ++holds.all[type_].users;
  held_ = true;
}

void UserOp::clear() {
  if (std::exchange(held_, false)) {
    let_go(op_, host.Op_free);
    let_go(type_, host.Type_free);
  }
  layout_.reset();
  unpacked_.trim();
}

void UserOp::combine(const char* in, char* inout, size_t count) const {
  const Layout& layout = *layout_;
  const size_t size = layout.size(), alignment = std::min(size & -size, alignof(std::max_align_t));
  const Run all = layout.repeated(0, count, layout.extent);
  const uintptr_t left = reinterpret_cast<uintptr_t>(in) - all.offset,
                  right = reinterpret_cast<uintptr_t>(inout) - all.offset;
  // An op may copy whole structs, so it gets the packed form only if that is all there is to an item.
  if (all.contiguous() && layout.extent == static_cast<ptrdiff_t>(size) && (left | right) % alignment == 0 &&
      count <= INT32_MAX) {
    host.Reduce_local(left, right, static_cast<int>(count), type_, op_);
    return;
  }
  const ptrdiff_t lowest =
      layout.true_lower + std::min<ptrdiff_t>(0, layout.extent * static_cast<ptrdiff_t>(batch_ - 1));
  const auto origin = [&](size_t which) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(unpacked_.data()) + which * batch_bytes_;
    return reinterpret_cast<char*>((start - lowest + kAlignment - 1) & -kAlignment);
  };
  for (size_t done = 0; done < count; done += batch_) {
    const size_t items = std::min(batch_, count - done);
    const Run run = layout.repeated(0, items, layout.extent);
    unpack(run, origin(0), 0, run.size(), in + done * size);
    unpack(run, origin(1), 0, run.size(), inout + done * size);
    host.Reduce_local(origin(0), origin(1), static_cast<int>(items), type_, op_);
    pack(run, origin(1), 0, run.size(), inout + done * size);
  }
}

int free_op(void* op) { return free_unless_held(op, host.Op_free, host.null_op); }

int free_type(void* type) {
  const bool predefined = type && find_predefined(host.load(type));
  return predefined ? host.Type_free(type) : free_unless_held(type, host.Type_free, host.null_type);
}

}  // namespace tutti::preload
