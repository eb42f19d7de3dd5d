#include "lib/transport/tcp/framing.h"

#include <algorithm>
#include <cstring>

namespace tutti::core {

void Framing::write(std::byte* message, const Header& header, const std::byte* payload) {
  std::byte* const place = message + payload_offset();
  const size_t bytes = stored_bytes(header), padding = -bytes % 8;
  std::fill_n(message + size(bytes) - padding, padding, std::byte{});
  if (encrypted()) {
    ciphers_->out.seal(message, &header, sizeof header);
    if (bytes) ciphers_->out.seal(place, payload, bytes);
  } else {
    std::memcpy(message, &header, sizeof header);
    if (payload != place) std::copy_n(payload, bytes, place);
  }
}

std::optional<std::string> Framing::open_rest(std::string stream, Codec& codec) {
  std::string messages;
  for (std::span rest = std::as_writable_bytes(std::span(stream)); !rest.empty();) {
    const Header* header = rest.size() < payload_offset() ? nullptr : open_header(rest.data());
    if (!header || rest.size() < size(stored_bytes(*header)) || !open_payload(rest.data())) return {};
    const std::span stored = rest.subspan(payload_offset(), stored_bytes(*header));
    const size_t start = (messages += bytes_of(*header)).size();
    messages.resize(start - sizeof(Header) + packed_size(header->bytes));
    const std::span payload = std::as_writable_bytes(std::span(messages)).subspan(start, header->bytes);
    if (!header->link_word)
      std::copy_n(stored.data(), stored.size(), payload.data());
    else if (codec.reserve(payload.size()), !codec.expand(stored, payload))
      return {};
    rest = rest.subspan(size(stored.size()));
  }
  return messages;
}

}  // namespace tutti::core
