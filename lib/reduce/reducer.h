// Reduces any number of operands in the canonical order: adjacent pairs first, an unpaired operand promoted.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/reduce/float_mode.h"
#include "lib/reduce/kernels.h"

namespace tutti::core {

// A function, or a scaled sum.
struct UserOp {
  tutti_op_function function = nullptr;
  void* context = nullptr;
  bool ordered = false;
  std::optional<double> factor{};
};

// Ids are never used twice. A call that has been planned keeps its copy of the op.
tutti_op add_user_op(UserOp op);
bool remove_user_op(tutti_op op);
UserOp find_user_op(tutti_op op);

// The form of one reduction. Only 16-bit floats are ever wide, which means held as float32.
struct Recipe {
  std::vector<bool> wide_operands;
  bool wide_result = false;
  int divisor = 1;
  int scaled = -1;  // the operand, never a wide one, that is first multiplied by the op's factor
};

class Reducer {
 public:
  Reducer() = default;
  // `widens` says whether partial results are wide. Throws TUTTI_ERR_ARGUMENT for a pairing that has no meaning.
  Reducer(tutti_dtype dtype, tutti_op op, size_t width, bool widens);

  // Replaces a user's op by another of its sort: a function, or a factor.
  void rebind(const UserOp& op);

  // The one kernel that does all of `recipe`, or null.
  Binary single_kernel(const Recipe& recipe) const;
  // Any recipe. The result may overwrite an operand of its own width, and goes to `also` too unless that is null.
  void operator()(const Recipe& recipe, const std::byte* const* operands, std::byte* out, std::byte* also, size_t count,
                  Hints hints) const;

 private:
  struct Tile;
  const std::byte* fold(const Tile& tile, size_t first, size_t end, std::byte* out, std::byte* spare) const;
  const std::byte* leaf(const Tile& tile, size_t index, std::byte* out, std::byte* spare) const;

  Kernels given_, working_;  // for the caller's type, and for the type in which operands are combined
  UserOp user_;              // its factor is rounded to the type
  tutti_dtype dtype_ = 0;
  size_t width_ = 1;
  bool widens_ = false;
};

}  // namespace tutti::core
