// The handshake, frames and control messages: from a stranger, and from a peer that holds the key.
#include "lib/control/messages.h"
#include "lib/net/channel.h"
#include "tests/fuzz/fuzz.h"

using namespace tutti::core;

void fuzz::run(std::string_view input) {
  constexpr int kRanks = 8;
  constexpr size_t kLongestFrame = 256;
  const auto decode = [](std::string_view frame) {
    if (const auto message = message::decode(frame, kRanks)) require(encode(*message) == frame);
  };
  decode(input);

  // The key exchange of a rendezvous is slow, so few inputs get it.
  const Identity identity{input.size() % 16 == 0 ? Purpose::rendezvous : Purpose::control, 0, kRanks};
  for (const bool dialled : {false, true}) {
    auto [near, stranger] = socket_pair();
    Channel channel(std::move(near), Key{1}, identity, dialled, kLongestFrame);
    feed(stranger, input);
    channel.pump();
    require(!channel.open() && !channel.receive());
  }

  auto [near, far] = socket_pair();
  Channel acceptor(std::move(near), Key{1}, identity, false, kLongestFrame);
  Channel dialler(std::move(far), Key{1}, identity, true, kLongestFrame);
  for (int turn = 0; turn < 3; ++turn) dialler.pump(), acceptor.pump();
  require(acceptor.open() && dialler.open());
  dialler.send(input);
  const auto frame = acceptor.receive();
  require(input.size() <= kLongestFrame ? frame == input : acceptor.error() == EMSGSIZE);
  feed(dialler.socket(), input);
  require(!acceptor.receive());
}
