// Registered memory, and bounds-checked ranges of it for this end and for a peer.
#pragma once

#include <endian.h>

#include <stdexcept>
#include <tutti/verbs/device.hpp>

namespace tutti::verbs {
namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void out_of_range(uint64_t offset, uint64_t length, uint64_t size) {
  throw std::out_of_range(std::to_string(length) + " bytes at offset " + std::to_string(offset) + " do not fit in " +
                          std::to_string(size));
}

inline void check_range(uint64_t offset, uint64_t length, uint64_t size) {
  if (offset > size || length > size - offset) out_of_range(offset, length, size);
}

}  // namespace detail

// Local memory as a work request names it. A range that does not fit throws std::out_of_range, here and below.
class Slice {
 public:
  Slice(const void* data, size_t length, uint32_t local_key)
      : raw_{reinterpret_cast<uintptr_t>(data), static_cast<uint32_t>(length), local_key} {
    detail::check_range(0, length, UINT32_MAX);
  }
  // For inline sends, which need no registration.
  static Slice unregistered(std::span<const std::byte> memory) { return {memory.data(), memory.size(), 0}; }

  const ibv_sge& raw() const { return raw_; }
  std::byte* data() const { return reinterpret_cast<std::byte*>(raw_.addr); }
  uint32_t size() const { return raw_.length; }
  Slice slice(size_t offset, size_t length) const {
    detail::check_range(offset, length, size());
    return {data() + offset, length, raw_.lkey};
  }

 private:
  ibv_sge raw_;
};

// Memory as a peer names it.
struct RemotePointer {
  uint64_t address = 0, length = 0;
  uint32_t key = 0;

  bool operator==(const RemotePointer&) const = default;
  RemotePointer slice(uint64_t offset, uint64_t bytes) const {
    detail::check_range(offset, bytes, length);
    return {address + offset, bytes, key};
  }

  // Big-endian and without padding.
  using Wire = std::array<std::byte, 20>;
  Wire to_wire() const {
    const std::array<uint64_t, 3> words{htobe64(address), htobe64(length), htobe64(uint64_t{key} << 32)};
    Wire wire;
    std::memcpy(wire.data(), words.data(), wire.size());
    return wire;
  }
  static RemotePointer from_wire(const Wire& wire) {
    std::array<uint64_t, 3> words{};
    std::memcpy(words.data(), wire.data(), wire.size());
    return {be64toh(words[0]), be64toh(words[1]), static_cast<uint32_t>(be64toh(words[2]) >> 32)};
  }
};

// Pins memory that the caller owns and keeps mapped.
class MemoryRegion {
 public:
  // Local write access is added where the other flags require it.
  MemoryRegion(const ProtectionDomain& domain, std::span<std::byte> memory, Flags<Access> access) {
    if (access.has(Access::remote_write) || access.has(Access::remote_atomic)) access = access | Access::local_write;
    region_.reset(ibv_reg_mr_iova2(domain.raw(), memory.data(), memory.size(),
                                   reinterpret_cast<uintptr_t>(memory.data()), access.raw()));
    if (const int code = errno; !region_)
      throw Error(code, "register " + std::to_string(memory.size()) + " bytes" +
                            (code == ENOMEM ? " (see the locked-memory limit, ulimit -l)" : ""));
  }

  ibv_mr* raw() const { return region_.get(); }
  std::span<std::byte> memory() const { return {static_cast<std::byte*>(region_->addr), region_->length}; }
  uint32_t local_key() const { return region_->lkey; }
  uint32_t remote_key() const { return region_->rkey; }

  Slice slice() const { return slice(0, region_->length); }
  Slice slice(size_t offset, size_t length) const {
    detail::check_range(offset, length, region_->length);
    return {memory().data() + offset, length, local_key()};
  }
  Slice slice(std::span<const std::byte> part) const {
    return slice(reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(region_->addr), part.size());
  }
  RemotePointer remote() const { return {reinterpret_cast<uintptr_t>(region_->addr), region_->length, remote_key()}; }

  // With Access::on_demand: waits until the card has the pages of a slice. Gives an error number, or 0.
  [[nodiscard]] int prefetch(const Slice& part, bool for_writing) const {
    ibv_sge piece = part.raw();
    const auto advice = for_writing ? IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE : IBV_ADVISE_MR_ADVICE_PREFETCH;
    return ibv_advise_mr(region_->pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &piece, 1);
  }

 private:
  detail::Owned<ibv_mr, ibv_dereg_mr> region_;
};

// A type 2 window: access to part of a region that a work request grants through one queue pair, and another revokes.
// Destroy it before that queue pair.
class MemoryWindow {
 public:
  explicit MemoryWindow(const ProtectionDomain& domain)
      : window_(detail::made(ibv_alloc_mw(domain.raw(), IBV_MW_TYPE_2), "allocate a memory window")) {}

  ibv_mw* raw() const { return window_.get(); }
  // What the last SendRequest::bind() of this window grants.
  const RemotePointer& remote() const { return remote_; }

  // Takes the next key, so that pointers from earlier bindings stay dead. The window has it once the bind is posted.
  const RemotePointer& aim(const RemotePointer& range) {
    return remote_ = {range.address, range.length, ibv_inc_rkey(window_->rkey)};
  }

 private:
  // ibv_dealloc_mw is a static function, which may not appear in the type of a member.
  static void release(ibv_mw* window) { ibv_dealloc_mw(window); }

  detail::Owned<ibv_mw, release> window_;
  RemotePointer remote_;
};

}  // namespace tutti::verbs
