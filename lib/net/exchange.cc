#include "lib/net/exchange.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr size_t kMaxFiles = 4;

struct Packet {
  Packet(void* data, size_t bytes) : piece{data, bytes} {
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
  iovec piece;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxFiles * sizeof(int))> control{};
  msghdr message{};
};

[[noreturn]] void closed() { fail(TUTTI_ERR_TRANSPORT, "the peer closed the connection during the handshake"); }

}  // namespace

void send_bytes(const Descriptor& socket, std::span<const std::byte> record, std::span<const int> files) {
  Packet packet(const_cast<std::byte*>(record.data()), record.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&packet.message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(files.size_bytes());
  if (!files.empty()) std::memcpy(CMSG_DATA(rights), files.data(), files.size_bytes());
  packet.message.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size_bytes());
  if (sendmsg(socket.get(), &packet.message, MSG_NOSIGNAL) == static_cast<ssize_t>(record.size())) return;
  if (errno == ETOOMANYREFS) fail_system("pass shared memory to a peer", EMFILE);
  closed();
}

bool receive_bytes(const Descriptor& socket, std::span<std::byte> record, std::vector<Descriptor>* files) {
  const ssize_t ready = recv(socket.get(), record.data(), record.size(), MSG_PEEK | MSG_DONTWAIT);
  if (ready == 0 || (ready < 0 && errno != EAGAIN && errno != EINTR)) closed();
  if (ready < static_cast<ssize_t>(record.size())) return false;

  Packet packet(record.data(), record.size());
  if (files)
    files->reserve(files->size() + kMaxFiles);
  else
    packet.message.msg_controllen = 0;
  if (recvmsg(socket.get(), &packet.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) != ready) closed();
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&packet.message); rights && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
      files->emplace_back([fd] { return fd; });
    }
  }
  if (packet.message.msg_flags & MSG_CTRUNC) fail_system("receive shared memory from a peer", EMFILE);
  return true;
}

}  // namespace tutti::core
