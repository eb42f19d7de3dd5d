#include "lib/mpi/preload/buffer.h"

#include <algorithm>

#include "lib/mpi/preload/datatypes.h"
#include "lib/mpi/preload/device.h"

namespace tutti::preload {

bool Buffer::describe(const Side& side, int parts, Handle comm) {
  if (parts == 0) return true;
  if (host.is_in_place(side.data) || (side.varied && !side.counts.data) || (side.displaced && !side.offsets.data))
    return false;
  base_ = side.data;
  Handle known = 0;
  for (ptrdiff_t part = 0, next = 0; part < parts; ++part) {
    const ptrdiff_t count = side.count_of(part);
    Run& run = parts_.emplace_back();
    if (count == 0) continue;
    const Handle type = side.type_of(part);
    if (count < 0 || !type || type == host.null_type) return false;
    if (type != known) layouts_.push_back(layout_of(known = type, comm));
    const Layout& layout = *layouts_.back();
    if (!base_ && layout.size() && layout.true_lower == 0 && !side.types) return false;
    const ptrdiff_t start = side.displaced ? side.offsets[part] : next;
    run = layout.repeated(side.types ? start : start * layout.extent, count, layout.extent);
    longest_ = std::max(longest_, run.size());
    next += count;
  }
  return true;
}

void Buffer::describe_part(const Buffer& whole, int part) {
  base_ = whole.base_;
  parts_.push_back(whole.parts_[part]);
  longest_ = size(0);
}

void Buffer::clear() {
  parts_.clear();
  layouts_.clear();
  longest_ = 0;
  scratch_.trim();
}

void Buffer::select(Window window, bool consecutive) {
  from_ = window.from;
  staged_ = false;
  if (offsets_.size() < parts_.size()) {
    counts_.resize(parts_.size());
    offsets_.resize(parts_.size());
  }
  uintptr_t lowest = UINTPTR_MAX, end = 0;
  for (size_t part = 0; part < parts_.size(); ++part) {
    const Run& run = parts_[part];
    counts_[part] = std::min(run.size() - std::min(run.size(), from_), window.most);
    if (counts_[part] == 0) continue;
    const uintptr_t start = offsets_[part] = reinterpret_cast<uintptr_t>(base_) + run.offset + from_;
    staged_ |= !run.contiguous() || (consecutive && end && start != end);
    lowest = std::min(lowest, start);
    end = start + counts_[part];
  }
  for (size_t part = 0; part < parts_.size(); ++part) offsets_[part] = counts_[part] ? offsets_[part] - lowest : 0;
  data_ = end ? reinterpret_cast<char*>(lowest) : nullptr;
}

void Buffer::open() {
  if (!staged_) return;
  size_t total = 0;
  for (size_t part = 0; part < parts_.size(); total += counts_[part++]) offsets_[part] = total;
  data_ = scratch_.reserve(total);
  const auto first = std::ranges::find_if(parts_, &Run::size);
  on_device_ = first != parts_.end() && on_device(*first, base_);
}

void Buffer::pack() const {
  for (size_t part = 0; staged_ && part < parts_.size(); ++part)
    (on_device_ ? pack_by_mpi : preload::pack)(parts_[part], base_, from_, counts_[part], data_ + offsets_[part]);
}

void Buffer::unpack() const {
  for (size_t part = 0; staged_ && part < parts_.size(); ++part)
    (on_device_ ? unpack_by_mpi : preload::unpack)(parts_[part], base_, from_, counts_[part], data_ + offsets_[part]);
}

}  // namespace tutti::preload
