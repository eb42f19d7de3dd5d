#include "lib/wire/signature.h"

#include <algorithm>
#include <bit>

#include "lib/base/error.h"
#include "lib/base/names.h"

namespace tutti::core {
namespace {

// The fields of `call` are the kind in 4 bits, the type in 6, the op in 5, and whether it is a v form.
constexpr int kTypeShift = 4, kOpShift = 10, kVaried = 1 << 15, kRootShift = 40;
constexpr int kUserOp = 29, kOrderedOp = 30, kScaledSum = 31;

// An opaque type is this plus the place of its size's leading bit. The size's other bits go below the count, where they
// fit because a buffer of such elements holds less than 2^40 bytes.
constexpr int kFirstOpaque = 32;

int type_field(uint16_t call) { return call >> kTypeShift & 63; }
int size_bits(uint16_t call) { return std::max(0, type_field(call) - kFirstOpaque); }
uint64_t count_mask(uint16_t call) { return kMostElements >> size_bits(call) << size_bits(call); }

const char* op_words(int op) {
  if (op == kScaledSum) return "scaled sum";
  return op == kOrderedOp ? "ordered user op" : op_name(op) ? op_name(op) : "user op";
}

}  // namespace

Signature Signature::of(const plan::Call& call, size_t count) {
  int type = call.dtype;
  if (call.opaque()) {
    const size_t size = plan::dtype_size(call.dtype);
    const int bits = static_cast<int>(std::bit_width(size)) - 1;
    type = kFirstOpaque + bits;
    count = count / call.units() << bits | (size - std::bit_floor(size));
  }
  const int op = call.scaled ? kScaledSum : call.ordered ? kOrderedOp : std::min(call.op, kUserOp);
  const int fields = static_cast<int>(call.kind) | type << kTypeShift | op << kOpShift;
  return {count | static_cast<uint64_t>(call.root) << kRootShift,
          static_cast<uint16_t>(fields | (call.varied ? kVaried : 0))};
}

void Signature::add_counts(std::span<const size_t> counts) {
  const std::string_view bytes(reinterpret_cast<const char*>(counts.data()), counts.size_bytes());
  shape |= uint64_t{std::hash<std::string_view>()(bytes)} << kRootShift;
}

Signature Signature::without_own_count() const { return {call & kVaried ? shape & ~count_mask(call) : shape, call}; }

size_t Signature::count() const { return (shape & kMostElements) >> size_bits(call); }

// The counts of a v form are compared in each transfer.
bool Signature::fits(int rank, const Signature& other, int other_rank) const {
  using enum plan::Collective;
  const auto kind = static_cast<plan::Collective>(call % 16);
  if (kind != broadcast && kind != gather && kind != scatter && kind != alltoall) return false;
  if (((call ^ other.call) & ~kVaried) || ((shape ^ other.shape) & ~count_mask(call))) return false;
  if ((call | other.call) & kVaried) return true;
  const auto root = static_cast<int>(shape >> kRootShift);
  if (kind == alltoall) return false;
  if (rank != root && other_rank != root) return true;
  const bool sends = (rank == root) != (kind == gather);
  return sends ? count() <= other.count() : other.count() <= count();
}

bool Signature::sparse() const { return call & kVaried && call % 16 == static_cast<int>(plan::Collective::alltoall); }

const char* Signature::name() const {
  return call % 16U < plan::kCollectiveNames.size() ? plan::kCollectiveNames.at(call % 16) : "unknown";
}

const char* Signature::form_name() const {
  for (const char* form : {"allgatherv", "alltoallv", "gatherv", "reduce_scatterv", "scatterv"})
    if (call & kVaried && std::string_view(form).starts_with(name())) return form;
  return name();
}

std::string Signature::describe() const {
  using enum plan::Collective;
  const plan::Call fields{.kind = static_cast<plan::Collective>(call % 16)};
  if (fields.kind == barrier) return name();
  const size_t count = this->count(), lead = size_t{1} << size_bits(call);
  const tutti_dtype dtype = type_field(call) < kFirstOpaque ? type_field(call) : TUTTI_OPAQUE(lead + shape % lead);
  const bool varied = call & kVaried, rooted = fields.kind == broadcast || fields.kind == reduce ||
                                               fields.kind == gather || fields.kind == scatter;
  return text(name(), varied ? "v(" : "(", varied && count ? "a part of " : "",
              varied && !count ? "" : text(count, " x "), dtype_text(dtype),
              fields.reduces() ? text(", ", op_words(call >> kOpShift & 31)) : "",
              rooted ? text(", root ", shape >> kRootShift) : "", ")");
}

}  // namespace tutti::core
