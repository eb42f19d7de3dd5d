// MPI's datatypes and ops in Tutti's terms.
//
// Every rank of a reduction passes the same datatype and op, so all decide alike whether Tutti can do it. The other
// collectives ask only for the same type signature, which gives no rank a reason that the others share to refuse: so
// their data always travels as bytes, packed where it is not already contiguous.
#pragma once

#include <mpi.h>
#include <tutti/tutti.h>

#include <optional>
#include <vector>

namespace tutti::mpi {

struct Reduction {
  tutti_dtype dtype;
  tutti_op op;
};
std::optional<Reduction> reduction_of(MPI_Datatype type, MPI_Op op);

// Thrown once MPI has refused a datatype, and has called the communicator's error handler.
struct Refusal {
  int code;
};

// A buffer of one or more parts, as bytes.
class Bytes {
 public:
  // `parts` parts of `count` items each, one after another.
  Bytes(MPI_Comm comm, const void* data, int count, MPI_Datatype type, int parts = 1);
  Bytes(MPI_Comm comm, const void* data, const int* counts, const int* displacements, MPI_Datatype type, int parts);

  char* data() { return packed_.empty() ? data_ : packed_.data(); }
  size_t part_bytes() const { return item_bytes_ * count_; }
  const size_t* counts() const { return byte_counts_.data(); }
  const size_t* offsets() const { return packed_.empty() ? byte_offsets_.data() : nullptr; }

  // Tutti takes one address for both buffers to mean in place. To MPI, displacements may still keep them apart.
  void keep_apart_from(Bytes& other) {
    if (data() == other.data()) packed_.resize(part_bytes());
  }

  // Between the caller's buffer and data(), if they differ: one part, or with -1 all.
  Bytes& pack(int part = -1) { return packed_.empty() ? *this : convert(true, part); }
  Bytes& unpack() { return packed_.empty() ? *this : convert(false, -1); }

 private:
  bool measure();
  Bytes& convert(bool packing, int only);
  void convert_items(bool packing, char* items, int count, char* packed) const;

  MPI_Comm comm_;
  char* data_;
  MPI_Datatype type_;
  int parts_, count_ = 0;
  const int *counts_ = nullptr, *displacements_ = nullptr;
  size_t item_bytes_ = 0;
  MPI_Aint extent_ = 0;
  std::vector<size_t> byte_counts_, byte_offsets_;
  std::vector<char> packed_;
};

}  // namespace tutti::mpi
