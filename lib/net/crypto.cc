#include "lib/net/crypto.h"

#include <sodium.h>

#include <cstring>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

static_assert(sizeof(Key) == crypto_auth_KEYBYTES);
static_assert(sizeof(Key) == crypto_auth_BYTES);

const uint8_t* ready(std::string_view data = {}) {
  static const int state = sodium_init();
  if (state < 0) fail(TUTTI_ERR_RESOURCE, "libsodium cannot start");
  return reinterpret_cast<const uint8_t*>(data.data());
}

}  // namespace

Key random_key() {
  ready();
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
