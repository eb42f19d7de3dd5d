// MPI's predefined datatypes and ops, and how Tutti reduces each pair of them. Read-only once loaded.
#pragma once

#include <tutti/tutti.h>

#include <array>

#include "lib/mpi/preload/abi/host.h"
#include "lib/mpi/preload/datatypes/layout.h"

namespace tutti::preload {

enum Op { sum, max, min, prod, land, lor, lxor, band, bor, bxor, minloc, maxloc, replace, no_op, null_op, user_op };

struct Method {
  tutti_dtype dtype = 0;
  tutti_op op = -1;

  explicit operator bool() const { return op >= 0; }
};
using Methods = std::array<Method, user_op + 1>;

struct Predefined {
  Handle handle = 0;
  size_t bytes = 0;  // packed
  bool gapless = true;
  Methods methods;  // on the packed form
  TypeLayout layout;

  // It is never destroyed, so its users are not counted.
  std::shared_ptr<const TypeLayout> shared_layout() const { return {std::shared_ptr<void>(), &layout}; }
};

inline std::array<const Predefined*, 256> predefined_types;
inline std::array<Handle, user_op> predefined_ops;

inline uint8_t first_slot(Handle handle) { return handle * 0x9e3779b97f4a7c15 >> 56; }

inline const Predefined* find_predefined(Handle type) {
  for (uint8_t slot = first_slot(type);; ++slot)
    if (!predefined_types[slot] || predefined_types[slot]->handle == type) return predefined_types[slot];
}

inline Op find_op(Handle op) {
  int index = 0;
  while (index < user_op && predefined_ops[index] != op) ++index;
  return static_cast<Op>(index);
}

// What a type from MPI_Type_create_f90_real or its kin is reduced as; null if Tutti has none.
enum class Number { real, complex, integer };
const Predefined* same_number(Number number, size_t bytes);

void load_predefined();

}  // namespace tutti::preload
