// One step of a link's handshake: fixed-size records over a socket that does not block.
#pragma once

#include <algorithm>
#include <span>
#include <type_traits>
#include <vector>

#include "lib/base/descriptor.h"
#include "lib/base/error.h"
#include "lib/net/cipher.h"

namespace tutti::core {

// Records are small enough for any socket buffer. Both throw TUTTI_ERR_TRANSPORT if the peer has closed the socket.
// Descriptors travel only over a Unix socket.
void send_bytes(const Descriptor& socket, std::span<const std::byte> record, std::span<const int> files);
bool receive_bytes(const Descriptor& socket, std::span<std::byte> record, std::vector<Descriptor>* files);

template <class Record>
requires std::is_trivially_copyable_v<Record>
void send_record(const Descriptor& socket, const Record& record, std::span<const int> files = {}) {
  send_bytes(socket, std::as_bytes(std::span(&record, 1)), files);
}

// Takes nothing from the socket until the whole record is there.
template <class Record>
requires std::is_trivially_copyable_v<Record>
bool receive_record(const Descriptor& socket, Record& record, std::vector<Descriptor>* files = nullptr) {
  return receive_bytes(socket, std::as_writable_bytes(std::span(&record, 1)), files);
}

// The same with encryption, for a socket that may cross a network. A damaged record is TUTTI_ERR_TRANSPORT too.
class SealedExchange {
 public:
  explicit SealedExchange(const SessionKeys& keys) : ciphers_(derive(keys, "exchange")) {}

  template <class Record>
  requires std::is_trivially_copyable_v<Record>
  void send(const Descriptor& socket, const Record& record) {
    std::array<std::byte, sizeof record + Cipher::kTagBytes> sealed;
    ciphers_.out.seal(sealed.data(), &record, sizeof record);
    send_record(socket, sealed);
  }

  template <class Record>
  requires std::is_trivially_copyable_v<Record>
  bool receive(const Descriptor& socket, Record& record) {
    std::array<std::byte, sizeof record + Cipher::kTagBytes> sealed;
    if (!receive_record(socket, sealed)) return false;
    if (!ciphers_.in.open(sealed.data(), sizeof record))
      fail(TUTTI_ERR_TRANSPORT, "a message of the handshake arrived damaged");
    std::copy_n(sealed.begin(), sizeof record, reinterpret_cast<std::byte*>(&record));
    return true;
  }

 private:
  CipherPair ciphers_;
};

}  // namespace tutti::core
