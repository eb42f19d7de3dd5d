// An encrypted TCP link whose stream the input cuts into pieces, changes, and ends early. Whatever comes out, at once
// or by healing, must be what went in.
#include "lib/transport/tcp/framing.h"

#include <fuzzer/FuzzedDataProvider.h>

#include "lib/transport/tcp/transport.h"
#include "tests/fuzz/fuzz.h"

using namespace tutti::core;

namespace {

constexpr size_t kChunk = 4096;

void append(std::string& stream, Framing& framing, const Header& header, const void* payload) {
  const size_t start = stream.size();
  stream.resize(start + framing.size(header.bytes));
  framing.write(reinterpret_cast<std::byte*>(&stream[start]), header, static_cast<const std::byte*>(payload));
}

}  // namespace

void fuzz::run(std::string_view bytes) {
  FuzzedDataProvider input(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  const SessionKeys keys = derive({}, "data");
  Framing encrypted(keys), clear;
  std::string sent, stream, received;
  for (int count = input.ConsumeIntegralInRange(1, 6); count > 0; --count) {
    const std::string payload(input.PickValueInArray<size_t>({0, 1, 8, 100, kChunk - 1, kChunk}), 'a' + count);
    Header header{static_cast<uint64_t>(count)};
    header.bytes = payload.size();
    append(sent, clear, header, payload.data());
    append(stream, encrypted, header, payload.data());
  }

  Counters counters;
  const auto transport = make_tcp_transport(counters, {});
  auto [near, far] = socket_pair();
  const auto link = transport->open({std::move(near), false, kChunk});
  link->establish();
  for (size_t at = 0; input.remaining_bytes() != 0 && at < stream.size();) {
    std::string piece = stream.substr(at, input.ConsumeIntegralInRange<size_t>(1, 2 * kChunk));
    at += piece.size();
    if (input.ConsumeIntegralInRange(0, 3) == 3)
      piece.replace(input.ConsumeIntegralInRange<size_t>(0, piece.size()), input.ConsumeIntegral<uint8_t>(),
                    input.ConsumeRandomLengthString(100));
    feed(far, piece);
    for (Arrival arrival{}; link->receive(arrival); link->release(arrival.token))
      append(received, clear, *arrival.header, arrival.payload);
  }
  require(sent.starts_with(received));
  try {
    const std::string missing = stream.substr(std::min<size_t>(link->recovery()->tally(), stream.size()));
    received += link->recovery()->complete(text(bytes_of(keys.send), missing));
    require(received == sent);
  } catch (const Error& error) {  // the last message had been changed, and was not yet whole
    require(error.status() == TUTTI_ERR_TRANSPORT);
  }
}
