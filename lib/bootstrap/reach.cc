#include "lib/bootstrap/reach.h"

#include <sys/socket.h>

#include "lib/base/error.h"
#include "lib/memory/arena.h"
#include "lib/net/exchange.h"

namespace tutti::core {

Address local_listener_address(const Key& nonce) {
  return Address(text("tutti-memory-", short_digest(bytes_of(nonce))));
}

Reach reach_of(const Key& nonce, std::string& why) {
  const Descriptor socket = dial(local_listener_address(nonce));
  const int code = errno;
  if (socket && !same_user(socket)) return why = "it belongs to another user", Reach::machine;
  if (socket || code == EAGAIN) return Reach::user;  // its queue is full of others that have tried
  if (code == EMFILE || code == ENFILE) fail_system("open a socket", code);
  why = text("its Unix socket is out of reach (", system_text(code), ")");
  return Reach::none;
}

void try_sharing_memory() {
  constexpr size_t kBytes = 1 << 20;
  arena_descriptor();
  std::array<int, 2> pair{-1, -1};
  const Descriptor sender("make a Unix socket", [&] {
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) == 0 ? pair[0] : -1;
  });
  const Descriptor receiver([&] { return pair[1]; });
  const Descriptor file = make_shared_file(0);
  reserve_shared(file.get(), kBytes - 1, 1);  // a limit on the size of files refuses it
  send_record(sender, 0, std::array{file.get()});
  int record = 0;
  std::vector<Descriptor> files;
  if (!receive_record(receiver, record, &files) || files.empty())
    fail(TUTTI_ERR_RESOURCE, "cannot pass shared memory over a Unix socket");
  const Mapping mapped(files[0].get(), 0, kBytes);
}

}  // namespace tutti::core
