// A program's own op, applied to whole vectors. MPI_Reduce_local calls it, as only MPI knows its language.
#pragma once

#include "lib/mpi/preload/datatypes/buffer.h"
#include "lib/mpi/preload/datatypes/predefined.h"

namespace tutti::preload {

class UserOp {
 public:
  void bind(Handle op, Handle type, std::shared_ptr<const TypeLayout> layout, size_t count);
  // Until clear(), the program's MPI_Op_free and MPI_Type_free of the two are put off.
  void hold();
  void clear();

  // Combines the packed vectors of the first ranks, in their order.
  void fold(char* operands, int ranks, char* result);

 private:
  Handle op_ = 0, type_ = 0;
  std::shared_ptr<const TypeLayout> layout_;
  bool held_ = false;
  size_t count_ = 0;
  Scratch unpacked_;
};

// In between, the program's MPI_Type_free of it is put off.
void hold_type(Handle type);
void release_type(Handle type);

int free_op(void* op);
int free_type(void* type);

}  // namespace tutti::preload
