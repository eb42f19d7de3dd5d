#include "lib/mpi/preload/datatypes/predefined.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <string>

#include "lib/reduce/kernels.h"

namespace tutti::preload {
namespace {

// ---- Reductions that Tutti has no kernel for, on packed elements ----

template <class First, class Second>
struct [[gnu::packed, gnu::may_alias]] Two {
  First first;
  Second second;
};
struct [[gnu::packed, gnu::may_alias]] Wide {
  long double value;
};
using WideComplex = Two<long double, long double>;

template <class Element, class Combine>
Method own(Combine /*combine*/) {
  const auto kernel = [](const void* in, void* inout, size_t count, tutti_dtype /*dtype*/, void* /*context*/) {
    for (size_t index = 0; index < count; ++index)
      Combine{}(static_cast<const Element*>(in)[index], static_cast<Element*>(inout)[index]);
  };
  Method method{TUTTI_OPAQUE(sizeof(Element))};
  if (tutti_op_create(kernel, nullptr, &method.op) != TUTTI_OK) throw std::bad_alloc();
  return method;
}

// These follow the kernels' rules for NaNs and zeros, so that no order of the operands chooses a result.
__extension__ using Bits = unsigned __int128;
constexpr int kWideDigits = std::numeric_limits<long double>::digits;
constexpr Bits kWideQuiet = Bits{1} << (kWideDigits - 2);

// Without the padding of x87's format.
template <class Value>
Bits bits_of(Value value) {
  Bits bits = 0;
  std::memcpy(&bits, &value, std::numeric_limits<Value>::digits == 64 ? 10 : sizeof value);
  return bits;
}

long double greatest_nan(std::initializer_list<long double> operands, Bits also = 0) {
  Bits greatest = 0;
  for (const long double operand : operands)
    if (const Bits bits = bits_of(operand); std::isnan(operand) && bits % kWideQuiet >= greatest % kWideQuiet)
      greatest = bits % kWideQuiet == greatest % kWideQuiet ? greatest | bits : bits;
  greatest |= also;
  long double nan = 0;
  std::memcpy(&nan, &greatest, sizeof nan);
  return nan;
}

long double settled(long double result, std::initializer_list<long double> operands) {
  const auto is_nan = [](long double value) { return std::isnan(value); };
  if (!is_nan(result) || std::ranges::none_of(operands, is_nan)) return result;
  return greatest_nan(operands, bits_of(std::numeric_limits<long double>::quiet_NaN()));
}

long double extreme(long double a, long double b, bool least) {
  if (std::isunordered(a, b)) return greatest_nan({a, b});
  return (a == b ? std::signbit(a) : a < b) == least ? a : b;
}

template <class Value, class Index, class Better>
Method own_location() {
  return own<Two<Value, Index>>([](const auto& a, auto& b) {
    const Value ours = a.first, theirs = b.first;
    const Index our_index = a.second, their_index = b.second;
    const bool unordered = std::isnan(ours) || std::isnan(theirs);
    const bool tie = unordered ? std::isnan(ours) && std::isnan(theirs) : ours == theirs;
    if (!tie ? (unordered ? std::isnan(ours) : Better{}(ours, theirs))
             : our_index < their_index || (our_index == their_index && Better{}(bits_of(theirs), bits_of(ours))))
      b = a;
  });
}

// ---- The families of types. Each fills in the methods of a type of known size. ----

void allow(Predefined& type, tutti_dtype dtype, Op first, Op last) {
  constexpr std::array<tutti_op, replace> kOps{TUTTI_SUM,  TUTTI_MAX,  TUTTI_MIN,    TUTTI_PROD,
                                               TUTTI_LAND, TUTTI_LOR,  TUTTI_LXOR,   TUTTI_BAND,
                                               TUTTI_BOR,  TUTTI_BXOR, TUTTI_MINLOC, TUTTI_MAXLOC};
  for (int op = first; op <= last; ++op) type.methods.at(op) = {dtype, kOps.at(op)};
}

template <tutti_dtype kNarrowest, Op kFirst = sum, Op kLast = bxor>
void whole_number(Predefined& type) {
  if (std::has_single_bit(type.bytes) && type.bytes <= 8)
    allow(type, kNarrowest + std::countr_zero(type.bytes), kFirst, kLast);
}
constexpr auto kSigned = whole_number<TUTTI_INT8>, kUnsigned = whole_number<TUTTI_UINT8>,
               kRaw = whole_number<TUTTI_UINT8, band, bxor>, kLogical = whole_number<TUTTI_INT8, land, lxor>;

void text(Predefined& /*type*/) {}

void real(Predefined& type) {
  if (type.bytes == 4 || type.bytes == 8) allow(type, type.bytes == 4 ? TUTTI_FLOAT32 : TUTTI_FLOAT64, sum, prod);
}

void complex(Predefined& type) {
  if (type.bytes != 8 && type.bytes != 16) return;
  for (const Op op : {sum, prod}) allow(type, type.bytes == 8 ? TUTTI_COMPLEX64 : TUTTI_COMPLEX128, op, op);
}

void wide_real(Predefined& type) {
  type.methods[sum] = own<Wide>([](const Wide& a, Wide& b) {
    b.value = settled(a.value + b.value, {a.value, b.value});
  });
  type.methods[prod] = own<Wide>([](const Wide& a, Wide& b) {
    b.value = settled(a.value * b.value, {a.value, b.value});
  });
  type.methods[max] = own<Wide>([](const Wide& a, Wide& b) { b.value = extreme(a.value, b.value, false); });
  type.methods[min] = own<Wide>([](const Wide& a, Wide& b) { b.value = extreme(a.value, b.value, true); });
}

void wide_complex(Predefined& type) {
  type.methods[sum] = own<WideComplex>([](const WideComplex& a, WideComplex& b) {
    b.first = settled(a.first + b.first, {a.first, b.first});
    b.second = settled(a.second + b.second, {a.second, b.second});
  });
  type.methods[prod] = own<WideComplex>([](const WideComplex& a, WideComplex& b) {
    const std::initializer_list<long double> parts{a.first, a.second, b.first, b.second};
    long double real = a.first * b.first - a.second * b.second, imaginary = a.first * b.second + a.second * b.first;
    core::recover_infinities(a.first, a.second, b.first, b.second, real, imaginary);
    b = {settled(real, parts), settled(imaginary, parts)};
  });
}

// The padding of a pair is not part of the type, and may hold the program's data.
template <class Value, class Index = int>
void pair(Predefined& type) {
  struct Padded {
    Value value;
    Index index;
  };
  type.bytes = sizeof(Two<Value, Index>);
  type.gapless = type.bytes == sizeof(Padded);
  if constexpr (sizeof(Value) == 4 && std::is_same_v<Index, int32_t>) {
    allow(type, std::is_integral_v<Value> ? TUTTI_INT32_INDEX : TUTTI_FLOAT32_INDEX, minloc, maxloc);
  } else {
    type.methods[minloc] = own_location<Value, Index, std::less<>>();
    type.methods[maxloc] = own_location<Value, Index, std::greater<>>();
  }
  type.layout = {.element = &type, .extent = sizeof(Padded), .true_extent = offsetof(Padded, index) + sizeof(Index)};
  type.layout.append({0, 1, 0, sizeof(Value)});
  type.layout.append({offsetof(Padded, index), 1, 0, sizeof(Index)});
}

// The sizes of Fortran's default types are the compiler's choice.
void integer_pair(Predefined& type) { type.bytes == 8 ? pair<int32_t, int32_t>(type) : pair<int64_t, int64_t>(type); }
void real_pair(Predefined& type) {
  if (type.bytes <= 16) type.bytes == 8 ? pair<float, float>(type) : pair<double, double>(type);
}

const struct Known {
  const char* open_mpi;  // after "ompi_mpi_"
  Handle mpich;
  void (*family)(Predefined&);
} kTypes[] = {{"double", 0x4c00080b, real},
              {"float", 0x4c00040a, real},
              {"int", 0x4c000405, kSigned},
              {"byte", 0x4c00010d, kRaw},
              {"char", 0x4c000101, text},
              {"wchar", 0x4c00040e, text},
              {"packed", 0x4c00010f, text},
              {"signed_char", 0x4c000118, kSigned},
              {"short", 0x4c000203, kSigned},
              {"long", 0x4c000807, kSigned},
              {"long_long_int", 0x4c000809, kSigned},
              {"unsigned_char", 0x4c000102, kUnsigned},
              {"unsigned_short", 0x4c000204, kUnsigned},
              {"unsigned", 0x4c000406, kUnsigned},
              {"unsigned_long", 0x4c000808, kUnsigned},
              {"unsigned_long_long", 0x4c000819, kUnsigned},
              {"int8_t", 0x4c000137, kSigned},
              {"int16_t", 0x4c000238, kSigned},
              {"int32_t", 0x4c000439, kSigned},
              {"int64_t", 0x4c00083a, kSigned},
              {"uint8_t", 0x4c00013b, kUnsigned},
              {"uint16_t", 0x4c00023c, kUnsigned},
              {"uint32_t", 0x4c00043d, kUnsigned},
              {"uint64_t", 0x4c00083e, kUnsigned},
              {"aint", 0x4c000843, kSigned},
              {"offset", 0x4c000844, kSigned},
              {"count", 0x4c000845, kSigned},
              {"c_bool", 0x4c00013f, kLogical},
              {"cxx_bool", 0x4c000133, kLogical},
              {"long_double", 0x4c00100c, wide_real},
              {"c_float_complex", 0x4c000840, complex},
              {"c_double_complex", 0x4c001041, complex},
              {"c_long_double_complex", 0x4c002042, wide_complex},
              {"cxx_cplex", 0x4c000834, complex},
              {"cxx_dblcplex", 0x4c001035, complex},
              {"cxx_ldblcplex", 0x4c002036, wide_complex},
              {"2int", 0x4c000816, pair<int>},
              {"float_int", 0x8c000000, pair<float>},
              {"double_int", 0x8c000001, pair<double>},
              {"long_int", 0x8c000002, pair<long>},
              {"short_int", 0x8c000003, pair<short>},
              {"longdbl_int", 0x8c000004, pair<long double>},
              {"character", 0x4c00011a, text},
              {"integer", 0x4c00041b, kSigned},
              {"integer1", 0x4c00012d, kSigned},
              {"integer2", 0x4c00022f, kSigned},
              {"integer4", 0x4c000430, kSigned},
              {"integer8", 0x4c000831, kSigned},
              {"logical", 0x4c00041d, kLogical},
              {"logical1", 0x4c000147, kLogical},
              {"logical2", 0x4c000248, kLogical},
              {"logical4", 0x4c000449, kLogical},
              {"logical8", 0x4c00084a, kLogical},
              {"real", 0x4c00041c, real},
              {"real4", 0x4c000427, real},
              {"real8", 0x4c000829, real},
              {"dblprec", 0x4c00081f, real},
              {"cplex", 0x4c00081e, complex},
              {"complex8", 0x4c000828, complex},
              {"complex16", 0x4c00102a, complex},
              {"dblcplex", 0x4c001022, complex},
              {"2integer", 0x4c000820, integer_pair},
              {"2real", 0x4c000821, real_pair},
              {"2dblprec", 0x4c001023, real_pair}};

}  // namespace

const Predefined* same_number(Number number, size_t bytes) {
  const auto family = number == Number::real ? real : number == Number::complex ? complex : kSigned;
  for (const Known& known : kTypes) {
    if (known.family != family) continue;
    const Predefined* type =
        find_predefined(host.predefined((std::string("ompi_mpi_") + known.open_mpi).c_str(), known.mpich));
    if (type && type->bytes == bytes) return type;
  }
  return nullptr;
}

void load_predefined() {
  constexpr std::array<std::pair<const char*, Handle>, null_op> kOps{{{"sum", 3},
                                                                      {"max", 1},
                                                                      {"min", 2},
                                                                      {"prod", 4},
                                                                      {"land", 5},
                                                                      {"lor", 7},
                                                                      {"lxor", 9},
                                                                      {"band", 6},
                                                                      {"bor", 8},
                                                                      {"bxor", 10},
                                                                      {"minloc", 11},
                                                                      {"maxloc", 12},
                                                                      {"replace", 13},
                                                                      {"no_op", 14}}};
  std::ranges::transform(kOps, predefined_ops.begin(), [](const auto& op) {
    return host.predefined((std::string("ompi_mpi_op_") + op.first).c_str(), 0x58000000 + op.second);
  });
  predefined_ops[null_op] = host.null_op;

  for (const Known& known : kTypes) {
    const Handle handle = host.predefined((std::string("ompi_mpi_") + known.open_mpi).c_str(), known.mpich);
    // MPICH would abort if asked about a type that it was built without, and has the size in the handle.
    auto bytes = static_cast<ptrdiff_t>(handle >> 8 & 0xff);
    if (handle && host.front.open_mpi) host.Type_size_x(handle, &bytes);
    if (!handle || (host.front.open_mpi && bytes <= 0)) continue;
    uint8_t slot = first_slot(handle);
    while (predefined_types[slot]) ++slot;
    auto* const type = new Predefined{handle, static_cast<size_t>(bytes)};
    predefined_types[slot] = type;
    type->layout = {.element = type, .extent = bytes, .true_extent = bytes};
    type->layout.append({0, 1, 0, type->bytes});
    known.family(*type);
  }
}

}  // namespace tutti::preload
