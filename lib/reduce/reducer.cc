#include "lib/reduce/reducer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>

#include "lib/base/error.h"
#include "lib/base/names.h"

namespace tutti::core {
namespace {

// Operands are reduced a tile at a time, so that the intermediate results stay in the first-level cache.
constexpr size_t kTileBytes = 1024;
constexpr size_t kTiles = 27;  // one for each level of the tree over 2^24 operands, and a few over
constexpr size_t kTileAlignment = 64;

struct UserOps {
  std::mutex mutex;
  std::map<tutti_op, UserOp> ops;
  tutti_op next = TUTTI_FIRST_USER_OP;
};

UserOps& user_ops() {
  static auto* const all = new UserOps;
  return *all;
}

double rounded(double value, tutti_dtype dtype, const Kernels& kernels) {
  if (dtype == TUTTI_FLOAT64 || dtype == TUTTI_COMPLEX128) return value;
  if (std::isnan(value)) return NAN;  // whose payload every type holds
  const FloatMode::Scope standard({});
  const volatile double held = value;  // so that it is not rounded before the mode is set
  auto single = static_cast<float>(held);
  if (!kernels.narrow) return single;
  // An inexact value goes to its odd neighbour, from which the second rounding gives what a single one would.
  if (single != value && std::bit_cast<uint32_t>(single) % 2 == 0)
    single = std::nextafter(single, value > single ? INFINITY : -INFINITY);
  uint16_t bits = 0;
  kernels.narrow(reinterpret_cast<std::byte*>(&bits), reinterpret_cast<std::byte*>(&single), 1);
  kernels.widen(reinterpret_cast<std::byte*>(&single), reinterpret_cast<std::byte*>(&bits), 1);
  return single;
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
  if (!op_name(op)) user_ = find_user_op(op);
  if (user_.function) return;
  const tutti_op combining = user_.factor ? TUTTI_SUM : op;
  given_ = find_kernels(dtype, combining);
  working_ = widens ? find_kernels(TUTTI_FLOAT32, combining) : given_;
  if (!given_.binary || (user_.factor && !given_.scale))
    fail(TUTTI_ERR_ARGUMENT, user_.factor ? "a scaled sum" : op_name(op), " has no meaning for ", dtype_text(dtype),
         dtype > TUTTI_OPAQUE(0)                  ? "; only a user-defined op has"
         : op == TUTTI_AVG && dtype <= TUTTI_BOOL ? "; sum, and then divide"
                                                  : "");
  rebind(user_);
}

void Reducer::rebind(const UserOp& op) {
  user_ = op;
  if (op.factor) user_.factor = rounded(*op.factor, dtype_, given_);
}

Binary Reducer::single_kernel(const Recipe& recipe) const {
  if (recipe.wide_operands.size() != 2 || recipe.divisor != 1 || recipe.scaled >= 0) return nullptr;
  const auto wide = std::count(recipe.wide_operands.begin(), recipe.wide_operands.end(), true) + recipe.wide_result;
  return wide == 0 ? given_.binary : wide == 3 ? working_.binary : nullptr;
}

struct Reducer::Tile {
  const Recipe& recipe;
  const std::byte* const* operands;
  size_t start, count;
  size_t room;  // bytes from one intermediate result to the next
};

// One operand of a tile, as it is to be combined: where it stands, or else in `out`.
const std::byte* Reducer::leaf(const Tile& tile, size_t index, std::byte* out, std::byte* spare) const {
  if (tile.recipe.wide_operands[index]) return tile.operands[index] + tile.start * sizeof(float);
  const std::byte* operand = tile.operands[index] + tile.start * width_;
  if (user_.factor && static_cast<int>(index) == tile.recipe.scaled) {
    std::byte* product = widens_ ? spare : out;
    given_.scale(product, operand, tile.count, *user_.factor);
    operand = product;
  }
  if (widens_)
    given_.widen(out, operand, tile.count);
  else if (user_.function && reinterpret_cast<uintptr_t>(operand) % std::min(width_ & -width_, kTileAlignment))
    std::memcpy(out, operand, tile.count * width_);
  else
    return operand;
  return out;
}

// Reduces operands [first, end) of a tile, and returns where the result is: in `out`, unless it is an operand as it
// stands.
const std::byte* Reducer::fold(const Tile& tile, size_t first, size_t end, std::byte* out, std::byte* spare) const {
  if (end - first == 1) return leaf(tile, first, out, spare);
  const size_t middle = first + std::bit_floor(end - first - 1);
  const std::byte* right = fold(tile, middle, end, out, spare);
  const std::byte* left = fold(tile, first, middle, spare, spare + tile.room);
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
  const size_t working_width = widens_ ? sizeof(float) : width_, step = std::max<size_t>(1, kTileBytes / working_width);
  const size_t out_width = recipe.wide_result ? sizeof(float) : width_, all = recipe.wide_operands.size();
  const bool narrows = widens_ && !recipe.wide_result;
  if (all == 1 && recipe.divisor == 1 && recipe.wide_operands[0] == recipe.wide_result) {  // there is nothing to round
    if (user_.factor && recipe.scaled == 0)
      given_.scale(out, operands[0], count, *user_.factor);
    else if (count)
      std::memmove(out, operands[0], count * out_width);
    if (also && count) std::memmove(also, out, count * out_width);
    return;
  }

  alignas(kTileAlignment) std::byte near[kTiles * kTileBytes];
  std::unique_ptr<std::byte[]> far;  // for elements that are wider than a tile
  void* first_tile = near;
  const size_t room = (std::max(kTileBytes, width_) + kTileAlignment - 1) / kTileAlignment * kTileAlignment;
  if (size_t bytes = (std::bit_width(all) + 2) * room + kTileAlignment; room > kTileBytes && bytes > sizeof near) {
    far = std::make_unique_for_overwrite<std::byte[]>(bytes);
    std::align(kTileAlignment, bytes - kTileAlignment, first_tile = far.get(), bytes);
  }
  auto* const base = static_cast<std::byte*>(first_tile);
  const std::array tiles{base, base + room, base + 2 * room};
  for (size_t start = 0; start < count; start += step) {
    const Tile tile{recipe, operands, start, std::min(step, count - start), room};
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
