#include "lib/net/crypto.h"

#include <gcrypt.h>
#include <sodium.h>

#include <cstring>

#include "lib/base/descriptor.h"
#include "lib/base/error.h"

namespace tutti::core {
namespace {

static_assert(sizeof(Key) == crypto_auth_KEYBYTES);
static_assert(sizeof(Key) == crypto_auth_BYTES);

const uint8_t* ready(std::string_view data) {
  start_crypto();
  return reinterpret_cast<const uint8_t*>(data.data());
}

}  // namespace

void start_crypto() {
  [[maybe_unused]] static const char* const started = [] {
    if (sodium_init() < 0) fail(TUTTI_ERR_RESOURCE, "libsodium cannot start");
    static_cast<void>(EventFd());  // throws if descriptors have run out, where libgcrypt would abort
    return gcry_check_version(nullptr);
  }();
}

Key random_key() {
  start_crypto();
  Key key;
  randombytes_buf(key.data(), key.size());
  return key;
}

Key digest(std::string_view data) {
  Key result;
  crypto_generichash(result.data(), result.size(), ready(data), data.size(), nullptr, 0);
  return result;
}

uint64_t short_digest(std::string_view data) {
  uint64_t result = 0;
  std::memcpy(&result, digest(data).data(), sizeof result);
  return result;
}

Key prove(const Key& key, std::string_view statement) {
  Key proof;
  crypto_auth(proof.data(), ready(statement), statement.size(), key.data());
  return proof;
}

bool verify(const Key& key, std::string_view statement, const Key& proof) {
  return crypto_auth_verify(proof.data(), ready(statement), statement.size(), key.data()) == 0;
}

SessionKeys derive(const SessionKeys& keys, std::string_view use) {
  return {prove(keys.send, use), prove(keys.receive, use)};
}

std::string to_hex(std::string_view bytes) {
  std::string digits(2 * bytes.size(), 0);
  sodium_bin2hex(digits.data(), digits.size() + 1, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  return digits;
}

std::string from_hex(std::string_view digits) {
  std::string bytes(digits.size() / 2, 0);
  const int failed = sodium_hex2bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), digits.data(),
                                    digits.size(), nullptr, nullptr, nullptr);
  return failed ? "" : bytes;
}

}  // namespace tutti::core
