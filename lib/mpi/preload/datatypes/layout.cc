#include "lib/mpi/preload/datatypes/layout.h"

#include <climits>
#include <cstring>

#include "lib/mpi/preload/errors.h"

namespace tutti::preload {
namespace {

template <bool kPacks>
struct Copier {
  char* packed;

  [[gnu::always_inline]] void plain(uintptr_t at, size_t bytes) {
    auto* const data = reinterpret_cast<char*>(at);
    std::memcpy(kPacks ? packed : data, kPacks ? data : packed, bytes);
    packed += bytes;
  }

  // The usual sizes become single moves.
  [[gnu::always_inline]] void strided(uintptr_t at, size_t count, ptrdiff_t stride, size_t bytes) {
    Copier local = *this;
    const auto each = [&](size_t size) __attribute__((always_inline)) {
      for (; count; --count, at += stride) local.plain(at, size);
    };
    switch (bytes) {
      case 1: each(1); break;
      case 4: each(4); break;
      case 8: each(8); break;
      case 12: each(12); break;
      case 16: each(16); break;
      default: each(bytes);
    }
    packed = local.packed;
  }

  void whole(const Run& run, uintptr_t at, size_t count) {
    if (!run.inner) return strided(at, count, run.stride, run.bytes);
    const auto copy = [&](const Run& part) __attribute__((always_inline)) {
      part.inner ? whole(part, at + part.offset, part.count)
                 : strided(at + part.offset, part.count, part.stride, part.bytes);
    };
    for (const TypeLayout& inner = *run.inner; count; --count, at += run.stride) {
      for (const Run& part : inner.runs) copy(part);
      for (size_t block = 0; inner.table && block < inner.table->count; ++block) copy(inner.run(block));
    }
  }
};

// Part of an item is cut from, or put into, a packed copy of all of it.
void copy_opaque(bool packs, const Run& run, uintptr_t base, size_t from, size_t bytes, char* packed) {
  const auto by_mpi = [&](bool to_packed, size_t item, size_t items, char* data) {
    const uintptr_t at = base + run.offset + item * run.stride;
    const int count = static_cast<int>(items), size = static_cast<int>(items * run.bytes);
    int position = 0;
    if (const int code = to_packed ? host.Pack(at, count, run.inner->opaque, data, size, &position, host.self)
                                   : host.Unpack(data, size, &position, at, count, run.inner->opaque, host.self))
      throw Refusal{code};
  };
  for (size_t done = 0; bytes > 0; from += done, packed += done, bytes -= done) {
    const size_t item = from / run.bytes, into = from % run.bytes;
    if (const size_t items = into ? 0 : std::min<size_t>(bytes, INT_MAX) / run.bytes) {
      by_mpi(packs, item, items, packed);
      done = items * run.bytes;
      continue;
    }
    const auto copy = std::make_unique_for_overwrite<char[]>(run.bytes);
    by_mpi(true, item, 1, copy.get());
    done = std::min(bytes, run.bytes - into);
    std::memcpy(packs ? packed : &copy[into], packs ? &copy[into] : packed, done);
    if (!packs) by_mpi(false, item, 1, copy.get());
  }
}

}  // namespace

Run TypeLayout::run(size_t index) const {
  return table ? table->item->repeated(table->offset(index), table->length(index), table->item->extent) : runs[index];
}

std::pair<size_t, size_t> TypeLayout::find(size_t byte) const {
  if (!table) {
    const size_t index = std::ranges::upper_bound(ends, byte) - ends.begin();
    return {index, ends[index] - runs[index].size()};
  }
  const size_t mark = std::ranges::upper_bound(table->marks, byte) - table->marks.begin() - 1;
  size_t index = mark * BlockTable::kMarkEvery, start = table->marks[mark];
  for (; start + run(index).size() <= byte; ++index) start += run(index).size();
  return {index, start};
}

void TypeLayout::adopt(BlockTable blocks) {
  size_t bytes = 0;
  for (size_t block = 0; block < blocks.count; bytes += blocks.length(block++) * blocks.item->size())
    if (block % BlockTable::kMarkEvery == 0) blocks.marks.push_back(bytes);
  runs = std::vector<Run>();
  ends = std::vector{bytes};
  table = std::make_unique<BlockTable>(std::move(blocks));
}

Run TypeLayout::repeated(ptrdiff_t offset, size_t count, ptrdiff_t stride) const {
  if (count == 0 || size() == 0) return {};
  Run run{offset, count, stride, size(), this};
  if (runs.size() == 1) {
    const Run& only = runs[0];
    if (only.count == 1)
      run = {offset + only.offset, count, stride, only.bytes, only.inner};
    else if (count == 1 || stride == only.stride * static_cast<ptrdiff_t>(only.count))
      run = {offset + only.offset, count * only.count, only.stride, only.bytes, only.inner};
  }
  return run.simplified();
}

void TypeLayout::append(const Run& run) {
  if (run.size() == 0) return;
  if (run.contiguous() && !runs.empty() && runs.back().contiguous() &&
      runs.back().offset + static_cast<ptrdiff_t>(runs.back().bytes) == run.offset) {
    runs.back().bytes += run.bytes;
    ends.back() += run.bytes;
  } else {
    runs.push_back(run);
    ends.push_back(size() + run.size());
  }
}

void TypeLayout::append(const std::shared_ptr<const TypeLayout>& inner, ptrdiff_t offset, size_t count,
                        ptrdiff_t stride) {
  const Run run = inner->repeated(offset, count, stride);
  if (run.size() == 0) return;
  element = runs.empty() || element == inner->element ? inner->element : nullptr;
  if (run.inner && (inners.empty() || inners.back() != inner)) inners.push_back(inner);
  append(run);
}

void pack(const Run& run, const char* base, size_t from, size_t bytes, char* packed) {
  if (is_opaque(run)) return copy_opaque(true, run, reinterpret_cast<uintptr_t>(base), from, bytes, packed);
  Copier<true> copier{packed};
  copy_range(copier, run, reinterpret_cast<uintptr_t>(base), from, bytes);
}

void unpack(const Run& run, char* base, size_t from, size_t bytes, const char* packed) {
  Copier<false> copier{const_cast<char*>(packed)};
  if (is_opaque(run)) return copy_opaque(false, run, reinterpret_cast<uintptr_t>(base), from, bytes, copier.packed);
  copy_range(copier, run, reinterpret_cast<uintptr_t>(base), from, bytes);
}

}  // namespace tutti::preload
