#include "lib/engine/signature.h"

#include <algorithm>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr int kUserOp = 15, kVaried = 1 << 12, kRootShift = 40;

}  // namespace

Signature Signature::of(const plan::Call& call, size_t count) {
  const int fields = static_cast<int>(call.kind) | call.dtype << 4 | std::min(call.op, kUserOp) << 8;
  return {count | static_cast<uint64_t>(call.root) << kRootShift,
          static_cast<uint16_t>(fields | (call.varied ? kVaried : 0))};
}

Signature Signature::without_own_count() const { return {call & kVaried ? shape & ~kMostElements : shape, call}; }

const char* Signature::name() const {
  return call % 16U < plan::kCollectiveNames.size() ? plan::kCollectiveNames.at(call % 16) : "unknown";
}

std::string Signature::describe() const {
  using enum plan::Collective;
  const plan::Call fields{.kind = static_cast<plan::Collective>(call % 16)};
  if (fields.kind == barrier) return name();
  const char *dtype = tutti_dtype_name(call >> 4 & 15), *op = tutti_op_name(call >> 8 & 15);
  const size_t count = shape & kMostElements;
  const bool varied = call & kVaried, rooted = fields.kind == broadcast || fields.kind == reduce ||
                                               fields.kind == gather || fields.kind == scatter;
  return text(name(), varied ? "v(" : "(", varied && count ? "a part of " : "",
              varied && !count ? "" : text(count, " x "), dtype ? dtype : "unknown",
              fields.reduces() ? text(", ", op ? op : "user op") : "",
              rooted ? text(", root ", shape >> kRootShift) : "", ")");
}

}  // namespace tutti::core
