// Where the bytes of a datatype lie, in the order of its signature. Unlike MPI_Pack, this copies any range of them, so
// even one huge item can travel in blocks; and it outlives the MPI datatype.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace tutti::preload {

struct Layout;
struct Predefined;

// `count` repeats, `stride` apart, of an inner layout or of plain bytes.
struct Run {
  ptrdiff_t offset = 0;
  size_t count = 0;
  ptrdiff_t stride = 0;
  size_t bytes = 0;  // of one repeat
  const Layout* inner = nullptr;

  size_t size() const { return count * bytes; }
  bool contiguous() const { return count == 1 && !inner; }
  Run simplified() const {
    return !inner && stride == static_cast<ptrdiff_t>(bytes) ? Run{offset, 1, 0, size()} : *this;
  }
};

struct Layout {
  std::vector<Run> runs;
  std::vector<size_t> ends;  // of each run, in packed bytes
  std::vector<std::shared_ptr<const Layout>> inners;
  const Predefined* element = nullptr;  // if all are the same
  ptrdiff_t extent = 0, true_lower = 0, true_extent = 0;

  size_t size() const { return ends.empty() ? 0 : ends.back(); }
  // In the simplest form, so that whatever has no gaps and is in order comes out contiguous.
  Run repeated(ptrdiff_t offset, size_t count, ptrdiff_t stride) const;
  void append(const Run& run);
  void append(const std::shared_ptr<const Layout>& inner, ptrdiff_t offset, size_t count, ptrdiff_t stride);
};

// Hands `bytes` of the run at `base`, starting `from` bytes into its packed form, to the copier: as whole(run, address,
// repeats), and at the ends as plain(address, bytes). Addresses are integers, as a base may be MPI_BOTTOM.
template <class Copier>
void copy_range(Copier& copier, const Run& run, uintptr_t base, size_t from, size_t bytes) {
  if (bytes == 0) return;
  if (bytes == run.size()) return copier.whole(run, base + run.offset, run.count);
  const auto within_repeat = [&](uintptr_t at, size_t first, size_t end) {
    if (!run.inner) return copier.plain(at + first, end - first);
    const Layout& inner = *run.inner;
    for (auto index = std::ranges::upper_bound(inner.ends, first) - inner.ends.begin(); first < end; ++index) {
      const size_t last = std::min(end, inner.ends[index]);
      copy_range(copier, inner.runs[index], at, first - (inner.ends[index] - inner.runs[index].size()), last - first);
      first = last;
    }
  };
  uintptr_t at = base + run.offset + from / run.bytes * run.stride;
  if (const size_t into = from % run.bytes) {
    const size_t head = std::min(bytes, run.bytes - into);
    within_repeat(at, into, into + head);
    at += run.stride;
    bytes -= head;
  }
  const size_t count = bytes / run.bytes;
  copier.whole(run, at, count);
  if (const size_t tail = bytes % run.bytes) within_repeat(at + count * run.stride, 0, tail);
}

// Both copy such a range of host memory.
void pack(const Run& run, const char* base, size_t from, size_t bytes, char* packed);
void unpack(const Run& run, char* base, size_t from, size_t bytes, const char* packed);

}  // namespace tutti::preload
