#include "lib/mpi/preload/datatypes/user_op.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "lib/mpi/preload/errors.h"

namespace tutti::preload {
namespace {

constexpr size_t kAlignment = 64;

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

void UserOp::bind(Handle op, Handle type, std::shared_ptr<const TypeLayout> layout, size_t count) {
  int commutes = 0;
  if (const int code = host.Op_commutative(op, &commutes)) throw Refusal{code};  // it is no op
  op_ = op;
  type_ = type;
  layout_ = std::move(layout);
  count_ = count;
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

void UserOp::fold(char* operands, int ranks, char* result) {
  const TypeLayout& layout = *layout_;
  const Run all = layout.repeated(0, count_, layout.extent);
  const size_t size = layout.size(), bytes = all.size(), alignment = std::min(size & -size, alignof(std::max_align_t));
  const auto combine = [&](uintptr_t in, uintptr_t inout) {
    host.Reduce_local(in, inout, static_cast<int>(count_), type_, op_);
  };
  // An op may copy whole structs, so it gets the packed form only if that is all there is to an item.
  if (all.contiguous() && layout.extent == static_cast<ptrdiff_t>(size) && all.offset % alignment == 0) {
    std::copy_n(operands + --ranks * bytes, bytes, result);
    while (ranks-- > 0)
      combine(reinterpret_cast<uintptr_t>(operands + ranks * bytes) - all.offset,
              reinterpret_cast<uintptr_t>(result) - all.offset);
    return;
  }
  // Such a copy starts at an item's lower bound, which may lie an extent before its first byte.
  const ptrdiff_t extent = std::abs(layout.extent), last = layout.extent * static_cast<ptrdiff_t>(count_ - 1);
  const ptrdiff_t lowest = layout.true_lower + std::min<ptrdiff_t>(0, last) - extent;
  const size_t span = std::abs(last) + extent + std::max(extent, layout.true_extent) + kAlignment;
  const auto start = reinterpret_cast<uintptr_t>(unpacked_.reserve(2 * span));
  const uintptr_t in = (start - lowest + kAlignment - 1) & -kAlignment,
                  inout = (start + span - lowest + kAlignment - 1) & -kAlignment;
  unpack(all, reinterpret_cast<char*>(inout), 0, bytes, operands + --ranks * bytes);
  while (ranks-- > 0) {
    unpack(all, reinterpret_cast<char*>(in), 0, bytes, operands + ranks * bytes);
    combine(in, inout);
  }
  pack(all, reinterpret_cast<char*>(inout), 0, bytes, result);
}

void hold_type(Handle type) {
  const std::lock_guard lock(holds.mutex);
  ++holds.all[type].users;
}

void release_type(Handle type) { let_go(type, host.Type_free); }

int free_op(void* op) { return free_unless_held(op, host.Op_free, host.null_op); }

int free_type(void* type) {
  const bool predefined = type && find_predefined(host.load(type));
  return predefined ? host.Type_free(type) : free_unless_held(type, host.Type_free, host.null_type);
}

}  // namespace tutti::preload
