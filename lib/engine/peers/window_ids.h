// The windows that are open to one peer. A notice of put blocks has room only for a short number, the window id.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/wire/header.h"

namespace tutti::core {

class WindowIds {
 public:
  class Holder {
   public:
    virtual void count_put(uint32_t blocks) = 0;
    virtual void place(std::span<const std::byte> block) = 0;

   protected:
    ~Holder() = default;
  };

  // The one that has been free for longest, so that a late notice for a failed call finds no holder.
  std::optional<uint16_t> issue(Holder& holder) {
    if (entries_.size() < kWindowIds) {
      entries_.push_back({&holder});
      return entries_.size() - 1;
    }
    if (free_ == 0) return {};
    const uint16_t window_id = oldest_;
    oldest_ = entries_[window_id].next_free;
    --free_;
    entries_[window_id].holder = &holder;
    return window_id;
  }

  void give_back(uint16_t window_id) {
    entries_[window_id].holder = nullptr;
    (free_++ ? entries_[newest_].next_free : oldest_) = window_id;
    newest_ = window_id;
  }

  Holder* holder(uint16_t window_id) const {
    return window_id < entries_.size() ? entries_[window_id].holder : nullptr;
  }

 private:
  struct Entry {
    Holder* holder;
    uint16_t next_free = 0;
  };
  std::vector<Entry> entries_;
  uint16_t free_ = 0, oldest_ = 0, newest_ = 0;
};

}  // namespace tutti::core
