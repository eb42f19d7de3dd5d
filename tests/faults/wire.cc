#include "tests/faults/wire.h"

#include <sys/socket.h>

#include <atomic>
#include <string_view>

namespace {

std::atomic<int64_t> bytes_before_flip{-1};
std::atomic<bool> heard{false};

bool is_tcp(int socket) {
  int family = 0;
  socklen_t size = sizeof family;
  return getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family != AF_UNIX;
}

}  // namespace

// The linker routes the library's calls here.
extern "C" ssize_t real_recv(int socket, void* place, size_t most, int flags) asm("__real_recv");
extern "C" ssize_t tapped_recv(int socket, void* place, size_t most, int flags) asm("__wrap_recv");
ssize_t tapped_recv(int socket, void* place, size_t most, int flags) {
  const ssize_t got = real_recv(socket, place, most, flags);
  if (got <= 0 || flags & MSG_PEEK) return got;
  char* const bytes = static_cast<char*>(place);
  if (std::string_view(bytes, got).substr(0, 256).find("xxxxxxxxxxxxxxxx") != std::string_view::npos) heard = true;
  if (bytes_before_flip < 0 || !is_tcp(socket)) return got;
  if (const int64_t at = bytes_before_flip.fetch_sub(got); at >= 0 && at < got) bytes[at] ^= 4;
  return got;
}

void faults::flip_bit_after(int64_t bytes) { bytes_before_flip = bytes; }
bool faults::overheard() { return heard; }
