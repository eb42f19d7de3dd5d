// Authenticated encryption of a stream of records: AES-128 in OCB mode (RFC 7253), from libgcrypt, whose code for it
// keeps up with a fast network where libsodium's ciphers do not.
//
// A record's nonce is its number, which does not travel. So one that is changed, dropped, repeated or moved fails to
// open. The key is replaced by its digest long before the mode's limits are near.
#pragma once

#include <memory>
#include <span>

#include "lib/net/crypto.h"

struct gcry_cipher_handle;

namespace tutti::core {

// One direction of a connection. A key must serve only one pair of these.
class Cipher {
 public:
  static constexpr size_t kTagBytes = 16;
  static constexpr uint64_t kRecordsPerKey = 1 << 18;

  explicit Cipher(const Key& key);

  // Writes the record and then its tag. `sealed` may be where the record is.
  void seal(void* sealed, const void* record, size_t bytes);
  // In place, with the tag after the record. After a failure the bytes mean nothing, and the same record is still due.
  [[nodiscard]] bool open(void* sealed, size_t bytes);

 private:
  void start_record();
  void end_record();

  std::unique_ptr<gcry_cipher_handle, void (*)(gcry_cipher_handle*)> handle_;
  Key key_;
  uint64_t records_ = 0;
};

struct CipherPair {
  explicit CipherPair(const SessionKeys& keys) : out(keys.send), in(keys.receive) {}
  Cipher out, in;
};

}  // namespace tutti::core
