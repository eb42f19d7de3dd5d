#include "lib/mpi/preload/layout.h"

#include <cstring>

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
    for (; count; --count, at += run.stride)
      for (const Run& part : run.inner->runs)
        part.inner ? whole(part, at + part.offset, part.count)
                   : strided(at + part.offset, part.count, part.stride, part.bytes);
  }
};

}  // namespace

Run Layout::repeated(ptrdiff_t offset, size_t count, ptrdiff_t stride) const {
  if (count == 0 || runs.empty()) return {};
  Run run{offset, count, stride, size(), this};
  if (const Run& only = runs[0]; runs.size() == 1) {
    if (only.count == 1)
      run = {offset + only.offset, count, stride, only.bytes, only.inner};
    else if (count == 1 || stride == only.stride * static_cast<ptrdiff_t>(only.count))
      run = {offset + only.offset, count * only.count, only.stride, only.bytes, only.inner};
  }
  return run.simplified();
}

void Layout::append(const Run& run) {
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

void Layout::append(const std::shared_ptr<const Layout>& inner, ptrdiff_t offset, size_t count, ptrdiff_t stride) {
  const Run run = inner->repeated(offset, count, stride);
  if (run.size() == 0) return;
  element = runs.empty() || element == inner->element ? inner->element : nullptr;
  if (run.inner && (inners.empty() || inners.back() != inner)) inners.push_back(inner);
  append(run);
}

void pack(const Run& run, const char* base, size_t from, size_t bytes, char* packed) {
  Copier<true> copier{packed};
  copy_range(copier, run, reinterpret_cast<uintptr_t>(base), from, bytes);
}

void unpack(const Run& run, char* base, size_t from, size_t bytes, const char* packed) {
  Copier<false> copier{const_cast<char*>(packed)};
  copy_range(copier, run, reinterpret_cast<uintptr_t>(base), from, bytes);
}

}  // namespace tutti::preload
