// A program's own op, applied to packed items. MPI_Reduce_local calls it, as only MPI knows its language.
#pragma once

#include "lib/mpi/preload/buffer.h"
#include "lib/mpi/preload/predefined.h"

namespace tutti::preload {

// Tutti's ops point to it, so it stays where it is, and is never destroyed.
class UserOp {
 public:
  Method bind(Handle op, Handle type, std::shared_ptr<const Layout> layout);
  // Until clear(), the program's MPI_Op_free and MPI_Type_free of the two are put off.
  void hold();
  void clear();

  void combine(const char* in, char* inout, size_t count) const;

 private:
  Handle op_ = 0, type_ = 0;
  std::shared_ptr<const Layout> layout_;
  bool held_ = false;
  size_t batch_ = 0, batch_bytes_ = 0;
  Scratch unpacked_;
  std::array<tutti_op, 2> ops_{};  // ordered, and commuting
};

int free_op(void* op);
int free_type(void* type);

}  // namespace tutti::preload
