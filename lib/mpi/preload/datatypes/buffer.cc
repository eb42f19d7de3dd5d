#include "lib/mpi/preload/datatypes/buffer.h"

#include <algorithm>

#include "lib/mpi/preload/datatypes/datatypes.h"
#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/start/device.h"

namespace tutti::preload {

void PackedBuffer::describe(const CallSide& side, int parts, Handle comm) {
  if (parts == 0) return;
  if ((side.varied && !side.counts.data) || (side.displaced && !side.offsets.data))
    throw Misuse{host.error_argument, "an array of counts or displacements is NULL"};
  base_ = side.data;
  Handle known = 0;
  for (ptrdiff_t part = 0, next = 0; part < parts; ++part) {
    const ptrdiff_t count = side.count_of(part);
    Run& run = parts_.emplace_back();
    sizes_.push_back(0);
    if (count == 0) continue;
    const Handle type = side.type_of(part);
    if (count < 0) throw Misuse{kErrorCount, "a count is negative"};
    if (!type || type == host.null_type) throw Misuse{kErrorType, "a datatype is null"};
    if (type != known) layouts_.push_back(layout_of(known = type, comm));
    const TypeLayout& layout = *layouts_.back();
    const ptrdiff_t start = side.displaced ? side.offsets[part] : next;
    if (!base_ && layout.size() && layout.true_lower == 0 && start == 0) throw Misuse{kErrorBuffer, "a buffer is NULL"};
    run = layout.repeated(side.types ? start : start * layout.extent, count, layout.extent);
    longest_ = std::max(longest_, sizes_.back() = run.size());
    next += count;
  }
  if (longest_ && host.is_in_place(base_))
    throw Misuse{host.front.open_mpi ? host.error_argument : kErrorBuffer, "MPI_IN_PLACE cannot stand for this buffer"};
}

void PackedBuffer::describe_part(const PackedBuffer& whole, int part) {
  base_ = whole.base_;
  parts_.push_back(whole.parts_[part]);
  sizes_.push_back(longest_ = whole.size(part));
}

void PackedBuffer::shorten(int part, size_t bytes) { sizes_[part] = std::min(sizes_[part], bytes); }

size_t PackedBuffer::granule() const {
  size_t most = 1;
  for (const Run& run : parts_) most = std::max(most, is_opaque(run) ? run.bytes : 1);
  return most;
}

void PackedBuffer::clear() {
  parts_.clear();
  sizes_.clear();
  layouts_.clear();
  longest_ = 0;
  scratch_.trim();
}

void PackedBuffer::select(PackWindow window, bool consecutive) {
  from_ = window.from;
  staged_ = false;
  if (offsets_.size() < parts_.size()) {
    counts_.resize(parts_.size());
    offsets_.resize(parts_.size());
  }
  uintptr_t lowest = UINTPTR_MAX, end = 0;
  for (size_t part = 0; part < parts_.size(); ++part) {
    const Run& run = parts_[part];
    counts_[part] = std::min(sizes_[part] - std::min(sizes_[part], from_), window.most);
    if (counts_[part] == 0) continue;
    const uintptr_t start = offsets_[part] = reinterpret_cast<uintptr_t>(base_) + run.offset + from_;
    staged_ |= !run.contiguous() || (consecutive && end && start != end);
    lowest = std::min(lowest, start);
    end = start + counts_[part];
  }
  for (size_t part = 0; part < parts_.size(); ++part) offsets_[part] = counts_[part] ? offsets_[part] - lowest : 0;
  data_ = end ? reinterpret_cast<char*>(lowest) : nullptr;
}

void PackedBuffer::open() {
  if (!staged_) return;
  size_t total = 0;
  for (size_t part = 0; part < parts_.size(); total += counts_[part++]) offsets_[part] = total;
  data_ = scratch_.reserve(total);
  const auto first = std::ranges::find_if(parts_, &Run::size);
  on_device_ = first != parts_.end() && on_device(*first, base_);
}

void PackedBuffer::pack() const {
  for (size_t part = 0; staged_ && part < parts_.size(); ++part)
    (on_device_ ? pack_by_mpi : preload::pack)(parts_[part], base_, from_, counts_[part], data_ + offsets_[part]);
}

void PackedBuffer::unpack() const {
  for (size_t part = 0; staged_ && part < parts_.size(); ++part)
    (on_device_ ? unpack_by_mpi : preload::unpack)(parts_[part], base_, from_, counts_[part], data_ + offsets_[part]);
}

void PackedBuffer::pack_part(int part, size_t bytes, char* packed) const {
  if (bytes) (on_device(parts_[part], base_) ? pack_by_mpi : preload::pack)(parts_[part], base_, 0, bytes, packed);
}

void PackedBuffer::unpack_part(int part, size_t bytes, const char* packed) const {
  if (bytes) (on_device(parts_[part], base_) ? unpack_by_mpi : preload::unpack)(parts_[part], base_, 0, bytes, packed);
}

}  // namespace tutti::preload
