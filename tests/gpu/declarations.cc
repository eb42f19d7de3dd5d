// Compiles only if Tutti's declarations of the CUDA driver agree with NVIDIA's header.
#include <cuda.h>

#include <string_view>
#include <type_traits>

#include "lib/gpu/cuda_api.h"

using namespace tutti::core::cuda;

namespace {

// A type of NVIDIA's as Tutti spells it: an enumeration is an int, and a handle points to void.
template <class Type>
struct Plain {
  using type = std::conditional_t<std::is_enum_v<Type>, int, std::conditional_t<std::is_class_v<Type>, void, Type>>;
  static_assert(!std::is_enum_v<Type> || sizeof(std::conditional_t<std::is_enum_v<Type>, Type, int>) == sizeof(int));
};
template <class Type>
struct Plain<Type*> {
  using type = typename Plain<Type>::type*;
};
template <class Returned, class... Parameters>
struct Plain<Returned(Parameters...)> {
  using type = typename Plain<Returned>::type(typename Plain<Parameters>::type...);
};

#define SPELLING(symbol) std::string_view(#symbol)
#define SAME_CONSTANT(name, theirs, value) static_assert((name) == (theirs));
// The header renames a function that has a newer version, so a symbol that it leaves alone is the current one.
#define SAME_FUNCTION(name, symbol, ...)                                             \
  static_assert(std::is_same_v<Plain<decltype(symbol)>::type, Result(__VA_ARGS__)>); \
  static_assert(SPELLING(symbol) == #symbol);

TUTTI_CUDA_CONSTANTS(SAME_CONSTANT)
TUTTI_CUDA_FUNCTIONS(SAME_FUNCTION)

}  // namespace
