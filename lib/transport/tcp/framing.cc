#include "lib/transport/tcp/framing.h"

#include <algorithm>
#include <cstring>

namespace tutti::core {

void Framing::write(std::byte* message, const Header& header, const std::byte* payload) {
  std::byte* const place = message + payload_offset();
  const size_t padding = -size_t{header.bytes} % 8;
  std::fill_n(message + size(header.bytes) - padding, padding, std::byte{});
  if (encrypted()) {
    ciphers_->out.seal(message, &header, sizeof header);
    if (header.bytes) ciphers_->out.seal(place, payload, header.bytes);
  } else {
    std::memcpy(message, &header, sizeof header);
    if (payload != place) std::copy_n(payload, header.bytes, place);
  }
}

std::optional<std::string> Framing::open_rest(std::string stream) {
  std::string messages;
  for (std::span rest = std::as_writable_bytes(std::span(stream)); !rest.empty();) {
    const Header* header = rest.size() < payload_offset() ? nullptr : open_header(rest.data());
    if (!header || rest.size() < size(header->bytes) || !open_payload(rest.data())) return {};
    messages += bytes_of(*header);
    messages.append(reinterpret_cast<const char*>(rest.data()) + payload_offset(), header->bytes);
    messages.append(-messages.size() % 8, 0);
    rest = rest.subspan(size(header->bytes));
  }
  return messages;
}

}  // namespace tutti::core
