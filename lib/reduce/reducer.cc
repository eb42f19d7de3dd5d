#include "lib/reduce/reducer.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

// Operands are reduced a tile at a time, so that the intermediate results stay in the first-level cache.
constexpr size_t kTileBytes = 1024;
constexpr size_t kTiles = 27;  // one for each level of the tree over 2^24 operands, and a few over

struct UserOps {
  std::mutex mutex;
  std::map<tutti_op, UserOp> ops;
  tutti_op next = TUTTI_FIRST_USER_OP;
};

UserOps& user_ops() {
  static auto* const all = new UserOps;
  return *all;
}

}  // namespace

tutti_op add_user_op(UserOp op) {
  const std::lock_guard lock(user_ops().mutex);
  if (user_ops().next == INT32_MAX) fail(TUTTI_ERR_RESOURCE, "this process has used up its user-defined ops");
  user_ops().ops[user_ops().next] = op;
  return user_ops().next++;
}

bool remove_user_op(tutti_op op) {
  const std::lock_guard lock(user_ops().mutex);
  return user_ops().ops.erase(op) != 0;
}

UserOp find_user_op(tutti_op op) {
  const std::lock_guard lock(user_ops().mutex);
  const auto found = user_ops().ops.find(op);
  if (found == user_ops().ops.end()) fail(TUTTI_ERR_ARGUMENT, op, " is not an op");
  return found->second;
}

Reducer::Reducer(tutti_dtype dtype, tutti_op op, size_t width, bool widens)
    : dtype_(dtype), width_(width), widens_(widens) {
  if (!tutti_op_name(op)) {
    user_ = find_user_op(op);
    return;
  }
  given_ = find_kernels(dtype, op);
  working_ = widens ? find_kernels(TUTTI_FLOAT32, op) : given_;
  if (!given_.binary)
    fail(TUTTI_ERR_ARGUMENT, tutti_op_name(op), " has no meaning for ", tutti_dtype_name(dtype),
         op == TUTTI_AVG ? "; sum, and then divide" : "");
}

Binary Reducer::single_kernel(const Recipe& recipe) const {
  if (recipe.wide_operands.size() != 2 || recipe.divisor != 1) return nullptr;
  const auto wide = std::count(recipe.wide_operands.begin(), recipe.wide_operands.end(), true) + recipe.wide_result;
  return wide == 0 ? given_.binary : wide == 3 ? working_.binary : nullptr;
}

struct Reducer::Tile {
  const Recipe& recipe;
  const std::byte* const* operands;
  size_t start, count;
};

// Reduces operands [first, end) of a tile, and returns where the result is: in `out`, unless it is an operand as it
// stands.
const std::byte* Reducer::fold(const Tile& tile, size_t first, size_t end, std::byte* out, std::byte* spare) const {
  if (end - first == 1) {
    if (tile.recipe.wide_operands[first]) return tile.operands[first] + tile.start * sizeof(float);
    const std::byte* operand = tile.operands[first] + tile.start * width_;
    if (!widens_) return operand;
    given_.widen(out, operand, tile.count);
    return out;
  }
  const size_t middle = first + std::bit_floor(end - first - 1);
  const std::byte* right = fold(tile, middle, end, out, spare);
  const std::byte* left = fold(tile, first, middle, spare, spare + kTileBytes);
  if (!user_.function) {
    working_.binary(out, nullptr, left, right, tile.count, 0);
  } else {
    if (right != out) std::memcpy(out, right, tile.count * width_);
    user_.function(left, out, tile.count, dtype_, user_.context);
  }
  return out;
}

void Reducer::operator()(const Recipe& recipe, const std::byte* const* operands, std::byte* out, std::byte* also,
                         size_t count, Hints hints) const {
  alignas(64) std::byte tiles[kTiles][kTileBytes];
  const size_t working_width = widens_ ? sizeof(float) : width_, step = kTileBytes / working_width;
  const size_t out_width = recipe.wide_result ? sizeof(float) : width_, all = recipe.wide_operands.size();
  const bool narrows = widens_ && !recipe.wide_result;
  for (size_t start = 0; start < count; start += step) {
    const Tile tile{recipe, operands, start, std::min(step, count - start)};
    std::byte *first_out = out + start * out_width, *second_out = also ? also + start * out_width : nullptr;
    if (all > 1 && !narrows && recipe.divisor == 1 && !user_.function) {  // the top of the tree writes the result
      const size_t middle = std::bit_floor(all - 1);
      const std::byte* right = fold(tile, middle, all, tiles[0], tiles[1]);
      working_.binary(first_out, second_out, fold(tile, 0, middle, tiles[1], tiles[2]), right, tile.count,
                      hints & kStream);
      continue;
    }
    const std::byte* result = fold(tile, 0, all, tiles[0], tiles[1]);
    if (recipe.divisor != 1) {
      if (result != tiles[0]) std::memcpy(tiles[0], result, tile.count * working_width);
      working_.divide(tiles[0], tile.count, recipe.divisor);
      result = tiles[0];
    }
    if (narrows)
      given_.narrow(first_out, result, tile.count);
    else if (result != first_out)
      std::memcpy(first_out, result, tile.count * out_width);
    if (also) std::memcpy(second_out, first_out, tile.count * out_width);
  }
}

}  // namespace tutti::core
