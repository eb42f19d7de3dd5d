// Random numbers, datatypes and buffers for the differential test.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <vector>

using Memory = std::vector<char>;

// The first gives the same on every rank.
inline std::mt19937 shared, own;
inline int below(size_t bound, std::mt19937& source = shared) { return static_cast<int>(source() % bound); }
template <class List>
auto& pick(List& list, std::mt19937& source = shared) {
  return list[below(std::size(list), source)];
}

inline Memory noise(size_t bytes) {
  Memory memory(bytes);
  for (size_t at = 0, state = own(); at < bytes; ++at)
    memory[at] = static_cast<char>((state = state * 6364136223846793005 + 1) >> 56);
  return memory;
}

// Counts or displacements, for the usual forms and the large-count ones.
struct Numbers : std::vector<int> {
  using vector::vector;
  bool absent = false;

  operator const int*() const { return absent ? nullptr : data(); }
  operator const long*() const { return widened(aints_); }
  operator const long long*() const { return widened(counts_); }

 private:
  template <class Wide>
  const Wide* widened(std::vector<Wide>& copy) const {
    copy.assign(begin(), end());
    return absent ? nullptr : copy.data();
  }

  mutable std::vector<long> aints_;
  mutable std::vector<long long> counts_;
};

// A datatype with the signature of `ints` ints, which is 1 or 2.
struct Shape {
  MPI_Datatype type;
  int ints, extent;
};

inline const Shape& draw_shape() {
  static const std::vector<Shape> shapes = [] {
    std::array<MPI_Datatype, 5> types{};
    const std::array ones{1, 1}, reversed{1, 0};
    MPI_Type_contiguous(2, MPI_INT, &types[0]);
    MPI_Type_vector(2, 1, 3, MPI_INT, &types[1]);
    MPI_Type_indexed(2, ones.data(), reversed.data(), MPI_INT, &types[2]);  // no gaps, yet out of order
    MPI_Type_contiguous(1, types[2], &types[3]);
    MPI_Type_create_resized(MPI_INT, 0, 12, &types[4]);
    for (MPI_Datatype& type : types) MPI_Type_commit(&type);
    return std::vector<Shape>{{MPI_INT, 1, 4},   {MPI_INT, 1, 4},  {MPI_2INT, 2, 8}, {types[0], 2, 8},
                              {types[1], 2, 16}, {types[2], 2, 8}, {types[3], 2, 8}, {types[4], 1, 12}};
  }();
  return pick(shapes, own);
}

// Parts of the given numbers of ints, in a shape of this rank's own choice. Scattered ones lie in any order, with gaps,
// and sometimes before the buffer's address. For alltoallw, each part has its own shape, and starts are in bytes.
struct Buffer {
  Buffer(const std::vector<int>& ints, bool scattered, bool mixed = false)
      : counts(ints.size()), starts(ints.size()), types(ints.size()) {
    const Shape& common = draw_shape();
    const int unit = mixed ? 1 : common.extent;
    std::vector<int> order(ints.size());
    std::iota(order.begin(), order.end(), 0);
    if (scattered) std::shuffle(order.begin(), order.end(), own);
    int end = 0;
    for (const int part : order) {
      const Shape& shape = mixed ? draw_shape() : common;
      types[part] = shape.type;
      starts[part] = end + (scattered ? below(3, own) * shape.extent / unit : 0);
      counts[part] = ints[part] / shape.ints;
      end = starts[part] + counts[part] * (shape.extent / unit);
    }
    memory = noise(static_cast<size_t>(end + 1) * unit);
    const int origin = scattered && below(4, own) == 0 ? end / 8 * 4 : 0;
    for (int& start : starts) start -= origin;
    data = memory.data() + origin * unit;
    type = common.type;
  }

  Memory memory;
  Numbers counts, starts;
  std::vector<MPI_Datatype> types;
  char* data;
  MPI_Datatype type;
};

// Ints by any constructor, nested `depth` deep. No two overlap, and the lower bound is 0 or more.
inline MPI_Datatype draw_type(int depth) {
  MPI_Datatype made = MPI_INT, bounded = MPI_INT;
  if (depth == 0) return MPI_Type_dup(MPI_INT, &made), made;
  MPI_Datatype item = draw_type(depth - 1);
  MPI_Aint lower = 0, extent = 0, size = 0;
  MPI_Type_get_extent(item, &lower, &extent);
  const int count = 1 + below(3), length = 1 + below(3), stride = length + below(3);
  const int order = below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
  std::array lengths{length, below(length + 1), 1}, starts{0, stride, 2 * stride};
  std::shuffle(starts.begin(), starts.end(), shared);
  const std::array<MPI_Aint, 3> bytes{starts[0] * extent, starts[1] * extent, starts[2] * extent};
  const std::array<MPI_Datatype, 3> members{item, MPI_INT, item};
  const std::array sizes{4 + below(4), 4}, parts{count, 1 + below(3)}, corner{below(2), below(2)}, grid{2, 2};
  const std::array ways{MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK};
  const std::array blocks{below(2) ? 2 : MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG};
  switch (below(10)) {
    case 0: MPI_Type_contiguous(count, item, &made); break;
    case 1: MPI_Type_vector(count, length, stride, item, &made); break;
    case 2: MPI_Type_create_hvector(count, length, stride * extent + 4, item, &made); break;
    case 3: MPI_Type_indexed(count, lengths.data(), starts.data(), item, &made); break;
    case 4: MPI_Type_create_hindexed(count, lengths.data(), bytes.data(), item, &made); break;
    case 5: MPI_Type_create_indexed_block(count, length, starts.data(), item, &made); break;
    case 6: MPI_Type_create_hindexed_block(count, length, bytes.data(), item, &made); break;
    case 7: MPI_Type_create_struct(count, lengths.data(), bytes.data(), members.data(), &made); break;
    case 8: MPI_Type_create_subarray(2, sizes.data(), parts.data(), corner.data(), order, item, &made); break;
    default:
      MPI_Type_create_darray(4, below(4), 2, sizes.data(), ways.data(), blocks.data(), grid.data(), order, item, &made);
  }
  MPI_Type_get_true_extent(made, &lower, &size);
  MPI_Type_create_resized(made, 0, lower + size + 4 * below(2), &bounded);
  MPI_Type_free(&item);
  MPI_Type_free(&made);
  return bounded;
}
