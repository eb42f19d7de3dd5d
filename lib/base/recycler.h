// Keeps a few freed blocks of each small size, so that a steady stream of calls never reaches the allocator. Unlike the
// standard pools, it gives the rest back, so that a burst leaves nothing behind. Not thread-safe.
#pragma once

#include <array>
#include <memory>
#include <memory_resource>
#include <utility>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

namespace tutti::core {

class Recycler final : public std::pmr::memory_resource {
 public:
  Recycler() = default;
  Recycler(const Recycler&) = delete;
  Recycler& operator=(const Recycler&) = delete;
  ~Recycler() override {
    for (FreeList& shelf : shelves_)
      while (shelf.top) ::operator delete(std::exchange(shelf.top, shelf.top->below));
  }

  template <class T, class... Arguments>
  T* make(Arguments&&... arguments) {
    return std::pmr::polymorphic_allocator<>(this).new_object<T>(std::forward<Arguments>(arguments)...);
  }
  template <class T>
  void destroy(T* object) {
    std::destroy_at(object);
    do_deallocate(object, sizeof(T), alignof(T));
  }

 private:
  static constexpr unsigned kMostKept = 128;
  static constexpr size_t kGrain = 32;

  struct Block {
    Block* below;
  };
  struct FreeList {
    Block* top = nullptr;
    unsigned count = 0;
  };

  void* do_allocate(size_t bytes, size_t /*alignment*/) override {
    const size_t index = bytes / kGrain;
    if (index >= shelves_.size() || !shelves_[index].top) return ::operator new((index + 1) * kGrain);
    --shelves_[index].count;
    ASAN_UNPOISON_MEMORY_REGION(shelves_[index].top, bytes);
    return std::exchange(shelves_[index].top, shelves_[index].top->below);
  }
  void do_deallocate(void* block, size_t bytes, size_t /*alignment*/) override {
    const size_t index = bytes / kGrain;
    if (index >= shelves_.size() || shelves_[index].count == kMostKept) return ::operator delete(block);
    shelves_[index] = {new (block) Block{shelves_[index].top}, shelves_[index].count + 1};
    ASAN_POISON_MEMORY_REGION(shelves_[index].top + 1, (index + 1) * kGrain - sizeof(Block));
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::array<FreeList, 20> shelves_{};
};

}  // namespace tutti::core
