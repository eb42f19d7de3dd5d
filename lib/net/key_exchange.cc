#include "lib/net/key_exchange.h"

#include <sodium.h>

#include <algorithm>
#include <vector>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

// The draft's lv_cat: each part after its length in LEB128.
std::string with_lengths(std::initializer_list<std::string_view> parts) {
  std::string all;
  for (const std::string_view part : parts) {
    size_t length = part.size();
    for (; length >= 0x80; length >>= 7) all += static_cast<char>(length | 0x80);
    (all += static_cast<char>(length)) += part;
  }
  return all;
}

Cpace::SessionKey sha512(const std::string& data) {
  Cpace::SessionKey hash;
  crypto_hash_sha512(hash.data(), reinterpret_cast<const uint8_t*>(data.data()), data.size());
  return hash;
}

Key operator^(Key left, const Key& right) {
  std::ranges::transform(left, right, left.begin(), std::bit_xor());
  return left;
}

[[noreturn]] void altered() {
  fail(TUTTI_ERR_PEER, "the ranks cannot agree on a key: what they told each other at the start was altered");
}

}  // namespace

Cpace::Cpace(std::string_view password, std::string_view channel, std::string_view session, const Key& entropy)
    : session_(session), scalar_(entropy) {
  constexpr std::string_view kSuite = "CPaceRistretto255";
  constexpr size_t kHashBlock = 128;
  const std::string padding(kHashBlock - std::min(kHashBlock, with_lengths({kSuite, password}).size() + 1), 0);
  Key generator;
  crypto_core_ristretto255_from_hash(generator.data(),
                                     sha512(with_lengths({kSuite, password, padding, channel, session})).data());
  scalar_.back() &= 0x0f;  // below the group's order
  if (crypto_scalarmult_ristretto255(share_.data(), scalar_.data(), generator.data()) != 0)
    fail(TUTTI_ERR_INTERNAL, "the random scalar of a key exchange is zero");
}

std::optional<Cpace::SessionKey> Cpace::finish(const Message& initiator, const Message& responder,
                                               bool initiated) const {
  Key point;
  if (crypto_scalarmult_ristretto255(point.data(), scalar_.data(), (initiated ? responder : initiator).share.data()))
    return {};
  return sha512(with_lengths({"CPaceRistretto255_ISK", session_, bytes_of(point), bytes_of(initiator.share),
                              initiator.data, bytes_of(responder.share), responder.data}));
}

RingKeyAgreement::RingKeyAgreement() : secret_(random_key()) { crypto_scalarmult_base(public_.data(), secret_.data()); }

Key RingKeyAgreement::difference(const Key& left, const Key& right) {
  const auto agree = [&](const Key& other, const Key& first, const Key& second) {
    Key point;
    if (crypto_scalarmult(point.data(), secret_.data(), other.data()) != 0) altered();
    return digest(bytes_of(std::array{point, first, second}));
  };
  with_left_ = agree(left, left, public_);
  return with_left_ ^ agree(right, public_, right);
}

Key RingKeyAgreement::finish(std::span<const Key> differences, size_t rank) const {
  std::vector<Key> keys(differences.size());  // each rank's with its left neighbour
  Key key = with_left_;
  for (size_t step = 0; step < keys.size(); ++step) {
    const size_t at = (rank + step) % keys.size();
    keys[at] = key;
    key = key ^ differences[at];
  }
  if (key != with_left_) altered();
  return digest({reinterpret_cast<const char*>(keys.data()), keys.size() * sizeof(Key)});
}

}  // namespace tutti::core
