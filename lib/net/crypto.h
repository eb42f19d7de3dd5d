// Keys, digests and proofs, all from libsodium.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tutti::core {

using Key = std::array<uint8_t, 32>;

// Of one connection, a key for each direction.
struct SessionKeys {
  Key send, receive;
};

// Of libsodium and libgcrypt. The first function that needs either calls it, so both start before any socket is open.
void start_crypto();

Key random_key();
Key digest(std::string_view data);
uint64_t short_digest(std::string_view data);
Key prove(const Key& key, std::string_view statement);
bool verify(const Key& key, std::string_view statement, const Key& proof);
// Keys for one use, which tell nothing of those for another.
SessionKeys derive(const SessionKeys& keys, std::string_view use);

std::string to_hex(std::string_view bytes);
std::string from_hex(std::string_view digits);  // empty if they are anything else

template <class Record>
std::string_view bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

}  // namespace tutti::core
