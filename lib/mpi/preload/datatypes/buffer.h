// One side of a call, as bytes for Tutti: the program's own memory where that has no gaps, and else a packed copy.
#pragma once

#include <cstdint>

#include "lib/mpi/preload/collectives/call.h"
#include "lib/mpi/preload/datatypes/layout.h"

namespace tutti::preload {

// Memory that is kept from call to call while it is small. Its contents do not survive growth.
class Scratch {
 public:
  char* reserve(size_t bytes) {
    if (bytes > capacity_) {
      data_.reset(new char[bytes]);
      capacity_ = bytes;
    }
    return data_.get();
  }
  char* data() const { return data_.get(); }
  void trim() {
    if (capacity_ > 1 << 20) *this = {};
  }

 private:
  std::unique_ptr<char[]> data_;
  size_t capacity_ = 0;
};

// The same range of packed bytes in every part.
struct PackWindow {
  size_t from = 0, most = SIZE_MAX;
};

class PackedBuffer {
 public:
  // Throws Misuse or Refusal. Nothing of `side` is read later but the data.
  void describe(const CallSide& side, int parts, Handle comm);
  void describe_part(const PackedBuffer& whole, int part);
  // Only so many bytes of the part take part in the call. longest() stays.
  void shorten(int part, size_t bytes);
  void clear();

  int parts() const { return static_cast<int>(parts_.size()); }
  size_t size(int part) const { return sizes_[part]; }
  size_t capacity(int part) const { return parts_[part].size(); }  // whatever shorten() was told
  size_t longest() const { return longest_; }
  // A window that is shorter than this takes as long to pack as one that is not.
  size_t granule() const;

  // Chooses what data(), counts() and offsets() stand for. `consecutive` is for the calls that take no offsets.
  void select(PackWindow window, bool consecutive);
  bool staged() const { return staged_; }
  void stage() { staged_ = true; }
  // Makes room, if the window is staged.
  void open();
  void pack() const;
  void unpack() const;
  // The start of one part, whatever is selected.
  void pack_part(int part, size_t bytes, char* packed) const;
  void unpack_part(int part, size_t bytes, const char* packed) const;

  char* data() const { return data_; }
  const size_t* counts() const { return counts_.data(); }
  // The same, for those of short parts to be written over, so that unpack() takes only what has come.
  size_t* received() { return counts_.data(); }
  const size_t* offsets() const { return offsets_.data(); }
  size_t count() const { return parts_.empty() ? 0 : counts_[0]; }

 private:
  char* base_ = nullptr;
  std::vector<Run> parts_;
  std::vector<size_t> sizes_;
  std::vector<std::shared_ptr<const TypeLayout>> layouts_;
  size_t longest_ = 0;

  size_t from_ = 0;
  bool staged_ = false, on_device_ = false;
  char* data_ = nullptr;
  std::vector<size_t> counts_, offsets_;
  Scratch scratch_;
};

}  // namespace tutti::preload
