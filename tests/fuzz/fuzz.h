// What the fuzz targets share.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <string_view>

#include "lib/base/descriptor.h"
#include "lib/base/error.h"

namespace fuzz {

// Each target defines this.
void run(std::string_view input);

inline void require(bool truth) {
  if (!truth) std::abort();
}

// A parser of settings may refuse its input in this way, and in no other.
template <class Parse>
void accepts_or_refuses(Parse parse) {
  try {
    parse();
  } catch (const tutti::core::Error& error) {
    require(error.status() == TUTTI_ERR_SETTING);
  }
}

inline std::array<tutti::core::Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  return {tutti::core::Descriptor([&] { return ends[0]; }), tutti::core::Descriptor([&] { return ends[1]; })};
}

inline void feed(const tutti::core::Descriptor& socket, std::string_view bytes) {
  send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace fuzz

extern "C" [[gnu::used]] inline int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
