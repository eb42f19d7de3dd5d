#include "lib/mpi/datatypes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>

namespace tutti::mpi {
namespace {

enum Family : unsigned { integer = 1, real = 2, logical = 4, raw = 8 };

struct Known {
  MPI_Datatype type;
  tutti_dtype dtype;
  size_t bytes;
  Family family;
};

template <class T>
Known integer_of(MPI_Datatype type) {
  return {type, (std::is_signed_v<T> ? TUTTI_INT8 : TUTTI_UINT8) + std::countr_zero(sizeof(T)), sizeof(T), integer};
}

// The commonest first.
const Known* find(MPI_Datatype type) {
  static const Known kAll[] = {{MPI_FLOAT, TUTTI_FLOAT32, 4, real},
                               {MPI_DOUBLE, TUTTI_FLOAT64, 8, real},
                               integer_of<int>(MPI_INT),
                               {MPI_BYTE, TUTTI_UINT8, 1, raw},
                               {MPI_CHAR, TUTTI_UINT8, 1, Family{}},
                               integer_of<long>(MPI_LONG),
                               integer_of<long long>(MPI_LONG_LONG),
                               integer_of<unsigned>(MPI_UNSIGNED),
                               integer_of<unsigned long>(MPI_UNSIGNED_LONG),
                               integer_of<unsigned long long>(MPI_UNSIGNED_LONG_LONG),
                               integer_of<short>(MPI_SHORT),
                               integer_of<unsigned short>(MPI_UNSIGNED_SHORT),
                               integer_of<signed char>(MPI_SIGNED_CHAR),
                               integer_of<unsigned char>(MPI_UNSIGNED_CHAR),
                               integer_of<int8_t>(MPI_INT8_T),
                               integer_of<int16_t>(MPI_INT16_T),
                               integer_of<int32_t>(MPI_INT32_T),
                               integer_of<int64_t>(MPI_INT64_T),
                               integer_of<uint8_t>(MPI_UINT8_T),
                               integer_of<uint16_t>(MPI_UINT16_T),
                               integer_of<uint32_t>(MPI_UINT32_T),
                               integer_of<uint64_t>(MPI_UINT64_T),
                               {MPI_C_BOOL, TUTTI_BOOL, 1, logical}};
  for (const Known& known : kAll)
    if (known.type == type) return &known;
  return nullptr;
}

// Whether the bytes of an item lie in the order of its signature, with no gaps. Other derived types may too.
bool plain(MPI_Datatype type) {
  int integers = 0, addresses = 0, types = 0, combiner = 0;
  MPI_Count size = 0;
  MPI_Aint lower = 0, extent = 0;
  PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
  PMPI_Type_size_x(type, &size);
  PMPI_Type_get_extent(type, &lower, &extent);
  if (lower != 0 || extent != size) return false;
  if (combiner != MPI_COMBINER_CONTIGUOUS && combiner != MPI_COMBINER_DUP) return combiner == MPI_COMBINER_NAMED;
  int count = 0;
  MPI_Datatype inner = MPI_DATATYPE_NULL;
  PMPI_Type_get_contents(type, integers, 0, 1, &count, &lower, &inner);
  const bool result = plain(inner);
  PMPI_Type_get_envelope(inner, &integers, &addresses, &types, &combiner);
  if (combiner != MPI_COMBINER_NAMED) PMPI_Type_free(&inner);
  return result;
}

void require(int code) {
  if (code != MPI_SUCCESS) throw Refusal{code};
}

// The caller frees it.
MPI_Datatype packed_item(size_t bytes) {
  constexpr int kBlock = 1 << 30;
  const std::array lengths{static_cast<int>(bytes / kBlock), static_cast<int>(bytes % kBlock)};
  const std::array<MPI_Aint, 2> starts{0, MPI_Aint{lengths[0]} * kBlock};
  std::array<MPI_Datatype, 2> types{MPI_DATATYPE_NULL, MPI_PACKED};
  MPI_Datatype item = MPI_DATATYPE_NULL;
  PMPI_Type_contiguous(kBlock, MPI_PACKED, types.data());
  PMPI_Type_create_struct(2, lengths.data(), starts.data(), types.data(), &item);
  PMPI_Type_commit(&item);
  PMPI_Type_free(types.data());
  return item;
}

}  // namespace

std::optional<Reduction> reduction_of(MPI_Datatype type, MPI_Op op) {
  static const struct {
    MPI_Op mpi;
    tutti_op op;
    unsigned families;
  } kOps[] = {{MPI_SUM, TUTTI_SUM, integer | real},      {MPI_MAX, TUTTI_MAX, integer | real},
              {MPI_MIN, TUTTI_MIN, integer | real},      {MPI_PROD, TUTTI_PROD, integer | real},
              {MPI_LAND, TUTTI_LAND, integer | logical}, {MPI_LOR, TUTTI_LOR, integer | logical},
              {MPI_BAND, TUTTI_BAND, integer | raw},     {MPI_BOR, TUTTI_BOR, integer | raw},
              {MPI_BXOR, TUTTI_BXOR, integer | raw}};
  if (const Known* known = find(type))
    for (const auto& entry : kOps)
      if (entry.mpi == op && entry.families & known->family) return Reduction{known->dtype, entry.op};
  return {};
}

// True if the caller's buffer can be used as it is.
bool Bytes::measure() {
  if (const Known* known = find(type_)) {
    extent_ = static_cast<MPI_Aint>(item_bytes_ = known->bytes);
    return true;
  }
  MPI_Count size = 0;
  MPI_Aint lower = 0;
  char nothing = 0;
  int position = 0;
  require(PMPI_Pack(&nothing, 0, type_, &nothing, 0, &position, comm_));  // MPI's own check of the type
  PMPI_Type_size_x(type_, &size);
  PMPI_Type_get_extent(type_, &lower, &extent_);
  item_bytes_ = size;
  return plain(type_);
}

Bytes::Bytes(MPI_Comm comm, const void* data, int count, MPI_Datatype type, int parts)
    : comm_(comm), data_(static_cast<char*>(const_cast<void*>(data))), type_(type), parts_(parts), count_(count) {
  if (parts && count && !measure()) packed_.resize(part_bytes() * parts);
}

Bytes::Bytes(MPI_Comm comm, const void* data, const int* counts, const int* displacements, MPI_Datatype type, int parts)
    : comm_(comm),
      data_(static_cast<char*>(const_cast<void*>(data))),
      type_(type),
      parts_(parts),
      counts_(counts),
      displacements_(displacements) {
  if (parts == 0) return;
  const bool in_order = measure();
  const int lowest = std::min(0, *std::min_element(displacements, displacements + parts));
  size_t total = 0;
  for (int part = 0; part < parts; ++part) {
    total += byte_counts_.emplace_back(counts[part] * item_bytes_);
    byte_offsets_.push_back(displacements[part] * item_bytes_);
  }
  if (!in_order || lowest < 0) packed_.resize(total);
}

void Bytes::convert_items(bool packing, char* items, int count, char* packed) const {
  // MPI_Pack counts bytes in an int, and MPICH's refuses MPI_BOTTOM. A collective of one rank is a copy that does both.
  if (item_bytes_ > INT_MAX || items == MPI_BOTTOM) {
    MPI_Datatype item = packed_item(item_bytes_);
    const int code = packing ? PMPI_Allgather(items, count, type_, packed, count, item, MPI_COMM_SELF)
                             : PMPI_Allgather(packed, count, item, items, count, type_, MPI_COMM_SELF);
    PMPI_Type_free(&item);
    return require(code);
  }
  const auto bytes = static_cast<int>(count * item_bytes_);
  int position = 0;
  require(packing ? PMPI_Pack(items, count, type_, packed, bytes, &position, comm_)
                  : PMPI_Unpack(packed, bytes, &position, items, count, type_, comm_));
}

Bytes& Bytes::convert(bool packing, int only) {
  char* packed = packed_.data();
  const auto most = static_cast<int>(std::max<size_t>(1, INT_MAX / item_bytes_));
  for (int part = 0; part < parts_; ++part) {
    char* items = data_ + (displacements_ ? displacements_[part] : static_cast<MPI_Aint>(part) * count_) * extent_;
    for (int left = counts_ ? counts_[part] : count_; left > 0;) {
      const int count = std::min(left, most);
      if (only < 0 || only == part) convert_items(packing, items, count, packed);
      items += count * extent_;
      packed += count * item_bytes_;
      left -= count;
    }
  }
  return *this;
}

}  // namespace tutti::mpi
