// Where the bytes of a datatype lie, in the order of its signature. Unlike MPI_Pack, this copies any range of them, so
// even one huge item can travel in blocks; and it outlives the MPI datatype.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lib/mpi/preload/collectives/call.h"

namespace tutti::preload {

struct TypeLayout;
struct Predefined;

// `count` repeats, `stride` apart, of an inner layout or of plain bytes.
struct Run {
  ptrdiff_t offset = 0;
  size_t count = 0;
  ptrdiff_t stride = 0;
  size_t bytes = 0;  // of one repeat
  const TypeLayout* inner = nullptr;

  size_t size() const { return count * bytes; }
  bool contiguous() const { return count == 1 && !inner; }
  Run simplified() const {
    return !inner && stride == static_cast<ptrdiff_t>(bytes) ? Run{offset, 1, 0, size()} : *this;
  }
};

// The blocks of a long indexed type, kept as MPI gave them: a run for each would take four times the memory.
struct BlockTable {
  static constexpr size_t kMarkEvery = 64;

  size_t length(size_t block) const { return lengths[one_length ? 0 : static_cast<int>(block)]; }
  ptrdiff_t offset(size_t block) const { return starts[static_cast<int>(block)] * unit; }

  size_t count = 0;
  Numbers lengths, starts;  // which point into `integers` and `wide`
  bool one_length = false;
  ptrdiff_t unit = 1;  // of the starts
  std::shared_ptr<const TypeLayout> item;
  std::vector<int> integers{};
  std::vector<ptrdiff_t> wide{};
  std::vector<size_t> marks{};  // the packed bytes before some of the blocks
};

// It has `runs`, or a `table`, or is opaque. With the last two, `ends` holds only the size.
struct TypeLayout {
  std::vector<Run> runs;
  std::vector<size_t> ends;  // of each run, in packed bytes
  std::vector<std::shared_ptr<const TypeLayout>> inners;
  const Predefined* element = nullptr;  // if all are the same
  ptrdiff_t extent = 0, true_lower = 0, true_extent = 0;
  std::unique_ptr<const BlockTable> table;
  Handle opaque = 0;  // a datatype that was too intricate to read. MPI packs its items, each one whole

  size_t size() const { return ends.empty() ? 0 : ends.back(); }
  size_t run_count() const { return table ? table->count : runs.size(); }
  Run run(size_t index) const;  // those of a table may be empty
  // The run that holds a packed byte, and the packed bytes before it.
  std::pair<size_t, size_t> find(size_t byte) const;
  // In the simplest form, so that whatever has no gaps and is in order comes out contiguous.
  Run repeated(ptrdiff_t offset, size_t count, ptrdiff_t stride) const;
  void append(const Run& run);
  void append(const std::shared_ptr<const TypeLayout>& inner, ptrdiff_t offset, size_t count, ptrdiff_t stride);
  // In place of any runs.
  void adopt(BlockTable blocks);
};

inline bool is_opaque(const Run& run) { return run.inner && run.inner->opaque; }

// Hands `bytes` of the run at `base`, starting `from` bytes into its packed form, to the copier: as whole(run, address,
// repeats), and at the ends as plain(address, bytes). Addresses are integers, as a base may be MPI_BOTTOM. The
// run is not opaque.
template <class Copier>
void copy_range(Copier& copier, const Run& run, uintptr_t base, size_t from, size_t bytes) {
  if (bytes == 0) return;
  if (bytes == run.size()) return copier.whole(run, base + run.offset, run.count);
  const auto within_repeat = [&](uintptr_t at, size_t first, size_t end) {
    if (!run.inner) return copier.plain(at + first, end - first);
    for (auto [index, start] = run.inner->find(first); first < end; ++index) {
      const Run part = run.inner->run(index);
      const size_t last = std::min(end, start + part.size());
      copy_range(copier, part, at, first - start, last - first);
      first = start = last;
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

// Both copy such a range of host memory, of any run. They throw Refusal if MPI does not pack an opaque one.
void pack(const Run& run, const char* base, size_t from, size_t bytes, char* packed);
void unpack(const Run& run, char* base, size_t from, size_t bytes, const char* packed);

}  // namespace tutti::preload
