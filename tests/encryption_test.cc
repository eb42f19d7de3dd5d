// Keys are agreed as published, and whatever happens on the wire, what is delivered is what was sent.
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <set>

#include "lib/net/channel.h"
#include "lib/transport/tcp/transport.h"

using namespace tutti::core;

namespace {

Key key_from(std::string_view hex) {
  Key key{};
  from_hex(hex).copy(reinterpret_cast<char*>(key.data()), key.size());
  return key;
}

TEST(Cpace, GivesTheDraftsTestVector) {
  const std::string channel = from_hex("6f630b425f726573706f6e6465720b415f696e69746961746f72"),
                    session = from_hex("7e4b4791d6a8ef019b936c79fb7f2c57");
  const Cpace a("Password", channel, session,
                key_from("da3d23700a9e5699258aef94dc060dfda5ebb61f02a5ea77fad53f4ff0976d08"));
  const Cpace b("Password", channel, session,
                key_from("d2316b454718c35362d83d69df6320f38578ed5984651435e2949762d900b80d"));
  for (const Cpace* end : {&a, &b})
    EXPECT_EQ(to_hex(bytes_of(end->finish({a.share(), "ADa"}, {b.share(), "ADb"}, end == &a).value())),
              "4c5469a16b2364c4b944ebc1a79e51d1674ad47db26e8718154f59faebfaa52d"
              "8346f30aa58377117eb20d527f2cbc5c76381f7fd372e89df8239f87f2e02ed1");
  EXPECT_FALSE(a.finish({a.share(), "ADa"}, {Key{}, "ADb"}, true)) << "the neutral element";
  EXPECT_FALSE(a.finish({a.share(), "ADa"}, {Key{1}, "ADb"}, true)) << "no element";
}

TEST(RingKeyAgreement, GivesEveryRankOneKeyAndNoticesAChange) {
  for (const size_t size : {2, 3, 7}) {
    std::vector<RingKeyAgreement> ranks(size);
    std::vector<Key> differences(size);
    for (size_t at = 0; at < size; ++at)
      differences[at] =
          ranks[at].difference(ranks[(at + size - 1) % size].public_key(), ranks[(at + 1) % size].public_key());
    std::set<Key> keys;
    for (size_t at = 0; at < size; ++at) keys.insert(ranks[at].finish(differences, at));
    EXPECT_EQ(keys.size(), 1);
    differences[1][5] ^= 1;
    EXPECT_THROW(ranks[0].finish(differences, 0), Error);
  }
}

TEST(Cipher, OpensEachRecordOnlyInItsTurnAndRepeatsNoNonce) {
  using Sealed = std::array<char, 8 + Cipher::kTagBytes>;
  Cipher out(Key{1}), in(Key{1});
  Sealed first{}, sealed{};
  for (uint64_t record = 0; record <= Cipher::kRecordsPerKey; ++record) {
    out.seal(sealed.data(), "the same", 8);
    if (record == 0) first = sealed;
    if (Sealed replayed = first; record == 1 || record == Cipher::kRecordsPerKey) {
      ASSERT_FALSE(in.open(replayed.data(), 8));
    }
    ASSERT_TRUE(in.open(sealed.data(), 8));
  }
  EXPECT_EQ(std::string(sealed.data(), 8), "the same");
}

// Joins two sockets, keeps a record of what passes one way, and may flip a bit of that.
class Wire {
 public:
  explicit Wire(size_t flipped_byte = SIZE_MAX) : flipped_byte_(flipped_byte) {
    for (const int side : {0, 1}) {
      std::array<int, 2> pair{};
      EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()), 0);
      ends.at(side) = Descriptor([&] { return pair[0]; });
      middle_.at(side) = Descriptor([&] { return pair[1]; });
    }
  }

  void carry() {
    for (const int side : {0, 1}) {
      std::string bytes(4096, 0);
      bytes.resize(std::max<ssize_t>(recv(middle_.at(side).get(), bytes.data(), bytes.size(), 0), 0));
      if (side == 0 && flipped_byte_ - heard.size() < bytes.size())
        bytes[flipped_byte_ - heard.size()] ^= static_cast<char>(1 << flipped_byte_ % 8);
      if (side == 0) heard += bytes;
      send(middle_.at(1 - side).get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
  }

  std::array<Descriptor, 2> ends;
  std::string heard;  // from the first end

 private:
  size_t flipped_byte_;
  std::array<Descriptor, 2> middle_;
};

const std::vector<std::string> kMessages{"a first message", "", "the last message"};

struct Conversation {
  // The first end of the wire sends kMessages.
  Conversation(Wire& wire, Purpose purpose, bool sender_dials, const Key& receivers_key = Key{1})
      : sender(std::move(wire.ends[0]), Key{1}, {purpose, 1, 2}, sender_dials, 100),
        receiver(std::move(wire.ends[1]), receivers_key, {purpose, 0, 2}, !sender_dials, 100) {
    for (int turn = 0; turn < 5; ++turn) sender.pump(), receiver.pump(), wire.carry();
    if (sender.open())
      for (const std::string& message : kMessages) sender.send(message);
    wire.carry();
    while (const auto frame = receiver.receive()) received.push_back(*frame);
  }
  Channel sender, receiver;
  std::vector<std::string> received;
};

TEST(Channel, HidesItsFramesAndClosesAtAnyFlippedBit) {
  for (const Purpose purpose : {Purpose::rendezvous, Purpose::control}) {
    for (const bool sender_dials : {false, true}) {
      Wire whole;
      ASSERT_EQ(Conversation(whole, purpose, sender_dials).received, kMessages);
      EXPECT_EQ(whole.heard.find("message"), std::string::npos);
      for (size_t at = 0; at < whole.heard.size(); ++at) {
        Wire wire(at);
        const Conversation talk(wire, purpose, sender_dials);
        ASSERT_TRUE(talk.receiver.closed()) << "byte " << at;
        ASSERT_TRUE(std::equal(talk.received.begin(), talk.received.end(), kMessages.begin())) << "byte " << at;
      }
    }
  }
}

TEST(Channel, RefusesAnotherKeyAndARecording) {
  for (const Purpose purpose : {Purpose::rendezvous, Purpose::control}) {
    Wire wire, recorded, replay;
    const Conversation talk(wire, purpose, true, Key{2});
    EXPECT_EQ(talk.sender.error(), EKEYREJECTED);
    EXPECT_EQ(talk.receiver.error(), EKEYREJECTED);

    ASSERT_EQ(Conversation(recorded, purpose, true).received, kMessages);
    Channel acceptor(std::move(replay.ends[1]), Key{1}, {purpose, 0, 2}, false, 100);
    send(replay.ends[0].get(), recorded.heard.data(), recorded.heard.size(), 0);
    replay.carry();
    acceptor.pump();
    EXPECT_EQ(acceptor.error(), EKEYREJECTED);
  }
}

TEST(Channel, ReleasesKeysOfItsOwnForEachDirection) {
  std::set<Key> keys;
  for (int connection = 0; connection < 2; ++connection) {
    Wire wire;
    Conversation talk(wire, Purpose::link, true);
    const SessionKeys here = std::move(talk.sender).release().keys, there = std::move(talk.receiver).release().keys;
    EXPECT_TRUE(here.send == there.receive && here.receive == there.send);
    keys.insert({here.send, here.receive});
  }
  EXPECT_EQ(keys.size(), 4);
}

// Sends kMessages over an encrypted link, and ends it as a handover would.
std::vector<std::string> deliver(Wire& wire, std::string& fault, const SessionKeys& receivers = {{2}, {1}}) {
  Counters counters;
  const auto transport = make_tcp_transport(counters, {});
  const auto sender = transport->open({std::move(wire.ends[0]), true, 4096, "", 0, 0, false, true, {{1}, {2}}});
  const auto receiver = transport->open({std::move(wire.ends[1]), false, 4096, "", 0, 0, false, true, receivers});
  EXPECT_TRUE(sender->establish() && receiver->establish());
  for (const std::string& message : kMessages) {
    Header header{};
    header.bytes = message.size();
    sender->send_from(header, sender->reserve(message.size(), nullptr),
                      reinterpret_cast<const std::byte*>(message.data()), nullptr);
  }
  wire.carry();
  std::vector<std::string> received;
  for (Arrival arrival{}; receiver->receive(arrival); receiver->release(arrival.token))
    received.emplace_back(reinterpret_cast<const char*>(arrival.payload), size_t{arrival.header->bytes});
  fault = receiver->fault();
  const std::string rest = receiver->recovery()->complete(sender->recovery()->missing(receiver->recovery()->tally()));
  for (size_t at = 0; at < rest.size(); at += packed_size(received.back().size()))
    received.push_back(rest.substr(at + sizeof(Header), reinterpret_cast<const Header*>(&rest[at])->bytes));
  return received;
}

TEST(TcpLink, HidesItsDataAndRepeatsWhatHasAFlippedBit) {
  Wire whole;
  std::string fault;
  ASSERT_EQ(deliver(whole, fault), kMessages);
  EXPECT_EQ(whole.heard.find("message"), std::string::npos);
  size_t unnoticed = 0;
  for (size_t at = 0; at < whole.heard.size(); ++at) {
    Wire wire(at);
    ASSERT_EQ(deliver(wire, fault), kMessages) << "byte " << at;
    unnoticed += fault.empty();
  }
  EXPECT_EQ(unnoticed, 1) << "the byte that pads the first message";
}

TEST(TcpLink, HealsWhenItsEndsHaveTakenDifferentConnections) {
  Wire wire;
  std::string fault;
  EXPECT_EQ(deliver(wire, fault, {{3}, {4}}), kMessages);
}

}  // namespace
