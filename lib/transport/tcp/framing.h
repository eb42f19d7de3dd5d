// How a message lies in a TCP link's stream. Each starts at a multiple of 8.
//
//   in clear:   header, payload, padding
//   encrypted:  header, its tag, and unless it is empty: payload, its tag, padding
//
// The header has a tag of its own so that no length is believed, or waited for, before it has been checked.
// If its link_word is not 0, the payload is compressed to that many bytes.
#pragma once

#include <optional>
#include <string>

#include "lib/net/cipher.h"
#include "lib/transport/tcp/codec.h"
#include "lib/wire/header.h"

namespace tutti::core {

class Framing {
 public:
  Framing() = default;  // in clear
  explicit Framing(const SessionKeys& keys) : ciphers_(std::in_place, keys), tag_(Cipher::kTagBytes) {}

  static size_t stored_bytes(const Header& header) { return header.link_word ? header.link_word : header.bytes; }
  bool encrypted() const { return tag_ != 0; }
  size_t payload_offset() const { return sizeof(Header) + tag_; }
  size_t size(size_t payload) const { return packed_size(payload) + (payload ? 2 * tag_ : tag_); }

  // Writes a whole message. The payload may already be in its place.
  void write(std::byte* message, const Header& header, const std::byte* payload);

  // For each message in turn, in place: the first as often as need be, and then the second. Null or false if that part
  // is damaged; it can then be put there again.
  const Header* open_header(std::byte* message) {
    if (encrypted() && !header_open_ && !(header_open_ = ciphers_->in.open(message, sizeof(Header)))) return nullptr;
    return reinterpret_cast<const Header*>(message);
  }
  bool open_payload(std::byte* message) {
    const size_t bytes = stored_bytes(*reinterpret_cast<const Header*>(message));
    if (encrypted() && bytes && !ciphers_->in.open(message + payload_offset(), bytes)) return false;
    header_open_ = false;
    return true;
  }
  // The last messages of the stream, in clear and not compressed. Nothing if one is damaged or cut short.
  std::optional<std::string> open_rest(std::string stream, Codec& codec);

 private:
  std::optional<CipherPair> ciphers_;
  size_t tag_ = 0;
  bool header_open_ = false;
};

}  // namespace tutti::core
