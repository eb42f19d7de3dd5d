#include "tests/engine/allocations.h"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <string_view>
#include <utility>

#include "tests/verbs/strict/fabric.h"

namespace support {
namespace {

struct Countdown {
  std::atomic<int64_t> left{0}, failing{0};
  std::atomic<bool> struck{false};
};

std::array<Countdown, 2> countdowns;
std::atomic<size_t> live, peak;
std::atomic<uint64_t> made;
thread_local bool is_exposed = false;

bool in_library() {
  std::array<char, 16> name{};
  return is_exposed || (prctl(PR_GET_NAME, name.data()) == 0 && std::string_view(name.data()).starts_with("tutti"));
}

Countdown& countdown_of(Resource resource) { return countdowns.at(static_cast<size_t>(resource)); }

bool fails(Resource resource) {
  Countdown& countdown = countdown_of(resource);
  if (countdown.failing <= 0 || !in_library() || countdown.left-- > 0) return false;
  --countdown.failing;
  return countdown.struck = true;
}

void* allocate(size_t bytes, size_t alignment) {
  void* block = !strict::Fabric::simulating() && fails(Resource::memory) ? nullptr : memalign(alignment, bytes);
  if (!block) throw std::bad_alloc();
  if (const size_t now = live += malloc_usable_size(block); now > peak) peak = now;
  ++made;
  return block;
}

void release(void* block) {
  live -= malloc_usable_size(block);
  std::free(block);
}

}  // namespace

size_t live_bytes() { return live; }
size_t peak_bytes() { return peak.exchange(live); }
uint64_t allocations() { return made; }

Shortage::Shortage(Resource resource, int64_t first, int64_t count) : resource_(resource) {
  Countdown& countdown = countdown_of(resource);
  countdown.struck = false;
  countdown.left = first;
  countdown.failing = count;
}

bool Shortage::end() const {
  countdown_of(resource_).failing = 0;
  return countdown_of(resource_).struck;
}

Exposed::Exposed(bool exposed) : before_(std::exchange(is_exposed, exposed)) {}
Exposed::~Exposed() { is_exposed = before_; }

}  // namespace support

// The other forms come to these.
void* operator new(size_t bytes) { return support::allocate(bytes, alignof(max_align_t)); }
void* operator new(size_t bytes, std::align_val_t to) { return support::allocate(bytes, static_cast<size_t>(to)); }
void operator delete(void* block) noexcept { support::release(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { support::release(block); }
void operator delete(void* block, std::align_val_t /*to*/) noexcept { support::release(block); }
void operator delete(void* block, size_t /*bytes*/, std::align_val_t /*to*/) noexcept { support::release(block); }

// The linker's --wrap sends the library's calls here.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,bugprone-macro-parentheses,readability-identifier-naming)
#define MAY_FAIL(name, parameters, ...)                                                                        \
  extern "C" int __real_##name parameters;                                                                     \
  extern "C" int __wrap_##name parameters {                                                                    \
    return support::fails(support::Resource::descriptors) ? (errno = EMFILE, -1) : __real_##name(__VA_ARGS__); \
  }
MAY_FAIL(socket, (int domain, int type, int protocol), domain, type, protocol)
MAY_FAIL(accept4, (int listener, sockaddr* address, socklen_t* length, int flags), listener, address, length, flags)
MAY_FAIL(memfd_create, (const char* name, unsigned flags), name, flags)
MAY_FAIL(eventfd, (unsigned count, int flags), count, flags)
MAY_FAIL(epoll_create1, (int flags), flags)
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,bugprone-macro-parentheses,readability-identifier-naming)
