// What the rest of the verbs layer is made of: its exception, sets of flags, and ownership of a raw object.
#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <memory>
#include <string>
#include <system_error>
#include <type_traits>

namespace tutti::verbs {

// what() is "cannot <action>: <reason>", and code() the errno.
class Error : public std::system_error {
 public:
  Error(int code, const std::string& action) : std::system_error(code, std::generic_category(), "cannot " + action) {}
};

// Both keep values that have no enumerator.
template <class Enum>
requires std::is_enum_v<Enum>
constexpr unsigned to_raw(Enum value) { return static_cast<unsigned>(value); }

template <class Enum>
requires std::is_enum_v<Enum>
constexpr Enum from_raw(unsigned value) { return static_cast<Enum>(value); }

template <class Enum>
inline constexpr bool kIsFlag = false;

template <class Flag>
class Flags {
 public:
  constexpr Flags() = default;
  constexpr Flags(Flag flag) : bits_(to_raw(flag)) {}
  constexpr explicit Flags(unsigned bits) : bits_(bits) {}

  constexpr unsigned raw() const { return bits_; }
  constexpr bool has(Flag flag) const { return (bits_ & to_raw(flag)) != 0; }
  constexpr Flags operator|(Flags other) const { return Flags(bits_ | other.bits_); }
  constexpr bool operator==(const Flags&) const = default;

 private:
  unsigned bits_ = 0;
};

template <class Flag>
requires kIsFlag<Flag>
constexpr Flags<Flag> operator|(Flag left, Flag right) { return Flags<Flag>(left) | right; }

using Deadline = std::chrono::steady_clock::time_point;

namespace detail {

template <class Object, auto kDestroy>
struct Destroyer {
  void operator()(Object* object) const { kDestroy(object); }
};
template <class Object, auto kDestroy>
using Owned = std::unique_ptr<Object, Destroyer<Object, kDestroy>>;

template <class Object>
Object* made(Object* object, const char* action) {
  if (const int code = errno; !object) throw Error(code, action);
  return object;
}

// Some calls return an errno, and others return -1 and set it.
inline void check(int result, const char* action) {
  if (const int code = result > 0 ? result : errno; result != 0) throw Error(code, action);
}

inline void never_block(int descriptor) {
  check(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK), "make a descriptor nonblocking");
}

// False if the deadline came first.
inline bool await(int descriptor, short events, Deadline deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    pollfd entry{descriptor, events, 0};
    const int ready = ::poll(&entry, 1, static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX)));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) check(ready, "wait for a descriptor");
    if (left.count() <= 0) return false;
  }
}

}  // namespace detail
}  // namespace tutti::verbs
