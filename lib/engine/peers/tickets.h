// The windows that are open to one peer. A notice of placed blocks has room only for a short number, the ticket.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/wire/header.h"

namespace tutti::core {

class Tickets {
 public:
  class Holder {
   public:
    virtual void count_placed(uint32_t blocks) = 0;
    virtual void place(std::span<const std::byte> block) = 0;

   protected:
    ~Holder() = default;
  };

  // The one that has been free for longest, so that a late notice for a failed call finds no holder.
  std::optional<uint16_t> issue(Holder& holder) {
    if (entries_.size() < kTickets) {
      entries_.push_back({&holder});
      return entries_.size() - 1;
    }
    if (free_ == 0) return {};
    const uint16_t ticket = oldest_;
    oldest_ = entries_[ticket].next_free;
    --free_;
    entries_[ticket].holder = &holder;
    return ticket;
  }

  void give_back(uint16_t ticket) {
    entries_[ticket].holder = nullptr;
    (free_++ ? entries_[newest_].next_free : oldest_) = ticket;
    newest_ = ticket;
  }

  Holder* holder(uint16_t ticket) const { return ticket < entries_.size() ? entries_[ticket].holder : nullptr; }

 private:
  struct Entry {
    Holder* holder;
    uint16_t next_free = 0;
  };
  std::vector<Entry> entries_;
  uint16_t free_ = 0, oldest_ = 0, newest_ = 0;
};

}  // namespace tutti::core
