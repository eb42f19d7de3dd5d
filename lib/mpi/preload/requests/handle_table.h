// Finds an object by an MPI handle with no lock, as a wait may ask about thousands of handles.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/mpi/preload/abi/host.h"

namespace tutti::preload {

// A handle keeps its slot for ever, which is bounded because MPI uses its handles again.
template <class T>
class HandleTable {
 public:
  HandleTable() { grow(); }

  T* find(Handle handle) const {
    const Slot& slot = slot_for(*current_.load(std::memory_order_acquire), handle);
    return slot.handle.load(std::memory_order_relaxed) == handle ? slot.object.load(std::memory_order_acquire)
                                                                 : nullptr;
  }

  void set(Handle handle, T* object) {
    const std::lock_guard lock(mutex_);
    if (!slot_for(*current_, handle).handle && ++used_ > current_.load()->size() / 4) grow();
    fill(slot_for(*current_, handle), handle, object);
  }

 private:
  struct Slot {
    std::atomic<Handle> handle{0};
    std::atomic<T*> object{nullptr};
  };
  using Slots = std::vector<Slot>;

  // The handle's own, or the empty one that it would get.
  static Slot& slot_for(Slots& slots, Handle handle) {
    for (size_t index = handle * 0x9e3779b97f4a7c15 >> 32;; ++index) {
      Slot& slot = slots[index & (slots.size() - 1)];
      if (const Handle held = slot.handle.load(std::memory_order_relaxed); held == handle || !held) return slot;
    }
  }
  static void fill(Slot& slot, Handle handle, T* object) {
    slot.handle = handle;
    slot.object = object;
  }

  // Readers may still be in the earlier tables, so those stay.
  void grow() {
    Slots* const old = current_;
    Slots& slots = *all_.emplace_back(std::make_unique<Slots>(old ? 2 * old->size() : 64));
    if (old)
      for (const Slot& slot : *old)
        if (slot.handle) fill(slot_for(slots, slot.handle), slot.handle, slot.object);
    current_ = &slots;
  }

  std::atomic<Slots*> current_{nullptr};
  std::mutex mutex_;
  std::vector<std::unique_ptr<Slots>> all_;
  size_t used_ = 0;
};

}  // namespace tutti::preload
