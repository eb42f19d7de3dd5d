// Matching, with no transfer or plan above it.
#include <gmock/gmock.h>

#include "tests/engine/fake_job.h"

namespace {

using namespace fake;

struct Posted final : PostedReceive {
  using PostedReceive::PostedReceive;
  void match(const Message& message) noexcept override { std::memcpy(&got, message.data, sizeof got); }
  bool fits(int from, int with) const { return (source == kAny || source == from) && (tag == kAny || tag == with); }

  int got = -1, expected = -1;  // numbers of messages
};

// The reference searches two lists from their fronts.
TEST(Mailbox, MatchesAsTwoOrderedListsWould) {
  struct Sent {
    int source, tag, number;
  };
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::deque<Posted> receives;
    Job job(4, kMapping, seed);
    Rank& rank = job.ranks[0];
    std::vector<Posted*> posted;
    std::vector<Sent> unexpected;
    const auto below = [&](size_t limit) { return static_cast<int>(job.random() % limit); };
    for (int number = 0; number < 400; ++number) {
      if (const int choice = below(20); choice < 9) {
        const Sent sent{below(4), below(3), number};
        const auto taker = std::ranges::find_if(posted, [&](Posted* one) { return one->fits(sent.source, sent.tag); });
        if (taker == posted.end())
          unexpected.push_back(sent);
        else
          (*taker)->expected = number, posted.erase(taker);
        rank.stream.mailbox.deliver(
            {.source = &rank.peers[sent.source], .tag = sent.tag, .bytes = 4, .data = as_payload(number).data()});
      } else if (choice < 19) {
        Posted& receive = receives.emplace_back(below(5) - 1, below(4) - 1);
        const auto first =
            std::ranges::find_if(unexpected, [&](Sent one) { return receive.fits(one.source, one.tag); });
        if (first == unexpected.end())
          posted.push_back(&receive);
        else
          receive.expected = first->number, unexpected.erase(first);
        rank.stream.mailbox.post(receive);
      } else if (!posted.empty()) {
        const auto withdrawn = posted.begin() + below(posted.size());
        rank.stream.mailbox.withdraw(**withdrawn);
        posted.erase(withdrawn);
      }
    }
    for (const Posted& receive : receives) ASSERT_EQ(receive.got, receive.expected) << "seed " << seed;
  }
}

const Signature kSignature = Signature::of({.count = 5, .kind = tutti::plan::Collective::allreduce}, 5);

struct Listener final : Recipient {
  const Signature& signature() const override { return kSignature; }
  bool accept(Peer& peer, const Header& /*header*/, const Payload& payload) override {
    heard[peer.rank].push_back(payload.read<int>());
    return false;
  }
  std::map<int, std::vector<int>> heard;
};

void send_to_rank_0(Job& job, int from, uint32_t call, int value, Signature signature = kSignature) {
  Rank& sender = job.ranks[from];
  Peer& peer = sender.peers[0];
  sender.peers.connect(peer);
  ASSERT_TRUE(job.run([&] { return peer.link != nullptr; }));
  peer.send_control({sender.group.id, signature.shape, MatchContext::kFirstSequence + call, signature.call},
                    as_payload(value));
}

// The calls cross the wrap of their numbers, and far more arrives early than a link can hold.
TEST(MatchContext, GivesEachCallItsArrivalsInOrderWhetherTheyCameBeforeOrAfterIt) {
  constexpr int kCalls = 30;
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::array<Listener, kCalls> listeners, expected;
    Job job(4, seed % 2 ? kWriting : kGrowing, seed);
    MatchContext& stream = job.ranks[0].stream;
    for (int value = 0, started = 0; started < kCalls; ++value) {
      const int from = 1 + static_cast<int>(job.random() % 3), call = static_cast<int>(job.random() % kCalls);
      send_to_rank_0(job, from, call, value);
      expected.at(call).heard[from].push_back(value);
      job.ranks[job.random() % 4].turn();
      if (job.random() % 10 == 0) stream.enlist(stream.number_collective(kSignature), listeners.at(started++));
    }
    const auto all_heard = [&] {
      return std::ranges::equal(listeners, expected, {}, &Listener::heard, &Listener::heard);
    };
    ASSERT_TRUE(job.run(all_heard) && job.drains()) << "seed " << seed;
  }
}

TEST(MatchContext, FailsItsGroupOnAnArrivalOfAnotherCall) {
  for (const bool early : {false, true}) {
    Listener listener;
    Job job(2, kMapping, 1);
    Rank& rank = job.ranks[0];
    const auto start = [&] { rank.stream.enlist(rank.stream.number_collective(kSignature), listener); };
    if (!early) start();
    send_to_rank_0(job, 1, 0, 7, Signature::of({.count = 6, .kind = tutti::plan::Collective::allreduce}, 6));
    ASSERT_TRUE(job.run([&] { return early ? !rank.stream.quiet() : rank.group.failed(); }));
    if (early) start();
    EXPECT_EQ(rank.group.failure().status, TUTTI_ERR_MISMATCH);
    EXPECT_THAT(rank.group.failure().cause, testing::ContainsRegex("call #1: rank 0.*5 x.* but rank 1.*6 x"));
    EXPECT_TRUE(listener.heard.empty());
    EXPECT_TRUE(job.drains());
  }
}

TEST(Inbox, KeepsNothingForACommunicatorThatHasEnded) {
  Job job(2, kMapping, 1);
  Rank& rank = job.ranks[0];
  rank.inbox.close(rank.stream);
  send_to_rank_0(job, 1, 0, 7);
  EXPECT_TRUE(job.drains());
  EXPECT_EQ(rank.inbox.find(rank.group.id), nullptr);
}

}  // namespace
