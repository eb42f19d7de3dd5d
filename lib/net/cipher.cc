#include "lib/net/cipher.h"

#include <gcrypt.h>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr size_t kAesKeyBytes = 16;

void require_success(gcry_error_t error) {
  if (error) fail(TUTTI_ERR_RESOURCE, "libgcrypt cannot encrypt: ", gcry_strerror(error));
}

gcry_cipher_hd_t open_handle() {
  start_crypto();
  gcry_cipher_hd_t handle = nullptr;
  require_success(gcry_cipher_open(&handle, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_OCB, 0));
  return handle;
}

}  // namespace

Cipher::Cipher(const Key& key) : handle_(open_handle(), gcry_cipher_close), key_(key) {
  require_success(gcry_cipher_setkey(handle_.get(), key_.data(), kAesKeyBytes));
}

void Cipher::start_record() {
  const std::array<uint32_t, 3> nonce{static_cast<uint32_t>(records_)};
  require_success(gcry_cipher_setiv(handle_.get(), nonce.data(), sizeof nonce));
  gcry_cipher_final(handle_.get());
}

void Cipher::end_record() {
  if (++records_ < kRecordsPerKey) return;
  records_ = 0;
  key_ = digest(bytes_of(key_));
  require_success(gcry_cipher_setkey(handle_.get(), key_.data(), kAesKeyBytes));
}

void Cipher::seal(void* sealed, const void* record, size_t bytes) {
  start_record();
  require_success(gcry_cipher_encrypt(handle_.get(), sealed, bytes, bytes ? record : sealed, bytes));
  require_success(gcry_cipher_gettag(handle_.get(), static_cast<char*>(sealed) + bytes, kTagBytes));
  end_record();
}

bool Cipher::open(void* sealed, size_t bytes) {
  start_record();
  if (gcry_cipher_decrypt(handle_.get(), sealed, bytes, sealed, bytes) ||
      gcry_cipher_checktag(handle_.get(), static_cast<char*>(sealed) + bytes, kTagBytes))
    return false;
  end_record();
  return true;
}

}  // namespace tutti::core
