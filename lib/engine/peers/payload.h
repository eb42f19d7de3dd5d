// What has arrived, and whoever holds on to it.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/base/list.h"
#include "lib/transport/transport.h"

namespace tutti::core {

// Bytes that are still in their link, or have been copied out so that the link can go on.
struct Payload {
  const std::byte* data = nullptr;
  Link* lender = nullptr;  // else `data` is owned
  uint32_t token = 0;
  uint32_t bytes = 0;

  [[gnu::always_inline]] void release() const {
    if (lender) [[likely]]
      lender->release(token);
    else
      delete[] data;
  }

  void copy_out(Counters& counters) {
    auto* copy = bytes ? new std::byte[bytes] : nullptr;
    std::copy_n(data, bytes, copy);
    counters.bytes_copied += bytes;
    std::exchange(*this, {copy, nullptr, 0, bytes}).release();
  }

  template <class Record>
  Record read(size_t index = 0) const {
    Record record;
    std::memcpy(&record, data + index * sizeof record, sizeof record);
    return record;
  }
};

// Holds payloads that a link has lent.
class Borrower {
 public:
  // Copies out those of up to `most` bytes. True if the link then lends it none.
  virtual bool give_back(size_t most, Counters& counters) = 0;

  Node<Borrower> among_borrowers;

 protected:
  ~Borrower() = default;
};

}  // namespace tutti::core
