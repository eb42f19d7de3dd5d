// Memory for partial results. Calls borrow it while they run, so one that is merely cached holds none.
#pragma once

#include <cstddef>
#include <vector>

namespace tutti::core {

class ScratchPool {
 public:
  ScratchPool() { spare_.reserve(kMostSpare); }

  std::vector<std::byte> borrow(size_t bytes) {
    std::vector<std::byte> memory;
    if (!spare_.empty()) {
      memory = std::move(spare_.back());
      spare_.pop_back();
    }
    if (memory.size() < bytes) memory.resize(bytes);
    return memory;
  }
  void give_back(std::vector<std::byte> memory) noexcept {
    if (spare_.size() < kMostSpare) spare_.push_back(std::move(memory));
  }

 private:
  static constexpr size_t kMostSpare = 16;
  std::vector<std::vector<std::byte>> spare_;
};

}  // namespace tutti::core
