// Two published ways to agree on a key in the open, on libsodium's groups and hashes.
#pragma once

#include <optional>
#include <span>

#include "lib/net/crypto.h"

namespace tutti::core {

// CPace (draft-irtf-cfrg-cpace) with ristretto255 and SHA-512, between two ends that know one password. A listener
// learns nothing that would test a guess, and an impostor tests one guess in each run.
class Cpace {
 public:
  // What one end says: its share, and data that the key is bound to.
  struct Message {
    Key share;
    std::string_view data;
  };
  using SessionKey = std::array<uint8_t, 64>;

  // `session` is the same at both ends, and new in each run.
  Cpace(std::string_view password, std::string_view channel, std::string_view session, const Key& entropy);

  const Key& share() const { return share_; }
  // Nothing if the other end's share is not a valid one.
  std::optional<SessionKey> finish(const Message& initiator, const Message& responder, bool initiated) const;

 private:
  std::string session_;
  Key scalar_, share_{};
};

// One key for all the ranks in two public rounds, at a cost that does not grow with their number: Burmester and
// Desmedt's ring, in the form with XOR of Kim, Lee and Lee. Each rank agrees on a key with either neighbour by X25519,
// and publishes the XOR of the two. A listener learns nothing; whoever can alter the rounds is trusted.
class RingKeyAgreement {
 public:
  RingKeyAgreement();

  const Key& public_key() const { return public_; }   // the first round
  Key difference(const Key& left, const Key& right);  // the second, from the neighbours' public keys
  Key finish(std::span<const Key> differences, size_t rank) const;

 private:
  Key secret_, public_{}, with_left_{};
};

}  // namespace tutti::core
