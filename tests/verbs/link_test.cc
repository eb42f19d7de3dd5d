// The data path of one link on the strict device, with no engine above it.
#include <poll.h>

#include <deque>
#include <random>

#include "tests/verbs/link_pair.h"

namespace tutti::core {
namespace {

using testing::HasSubstr;

std::byte pattern(uint32_t message, size_t at) { return static_cast<std::byte>(message * 31 + at * 7 + (at >> 8)); }

// One direction of random traffic, using every freedom that the Link interface gives its caller.
class Stream {
 public:
  Stream(LinkPair& pair, int from, size_t max_payload, uint32_t count, uint64_t seed)
      : pair_(pair),
        from_(from),
        max_payload_(max_payload),
        count_(count),
        random_(seed),
        small_only_(seed % 3 == 0),
        source_(add(kSlots * max_payload)),
        target_(add(kSlots * max_payload)) {
    exposed_ = pair.link(1 - from).windows()->expose(*target_, target_->memory(), window_);
  }
  ~Stream() {
    remove_region(source_.get());
    remove_region(target_.get());
  }

  bool done() { return received_ == count_ && held_.empty() && unsettled_.empty(); }

  void send_some() {
    Link& link = pair_.link(from_);
    for (auto burst = random_() % (1 << random_() % 9); burst != 0 && sent_.size() < count_ && send_one(link);) --burst;
    if (link.issued() != link.settled()) link.flush();
    // A settled source is the caller's again, so a card that still read it would send this.
    for (; !unsettled_.empty() && unsettled_.front().first <= link.settled(); unsettled_.pop_front())
      std::ranges::fill(unsettled_.front().second, std::byte{0xee});
  }

  void receive_some() {
    Link& link = pair_.link(1 - from_);
    Arrival arrival{};
    for (auto burst = random_() % (1 << random_() % 9); burst != 0 && link.receive(arrival); --burst) take(arrival);
    // Holding on is allowed until the link says otherwise.
    const bool all = link.congested() || received_ == count_;
    while (!held_.empty() && (all || (random_() % 4 != 0 && held_.size() > 1))) {
      std::swap(held_[all ? 0 : 1 + random_() % (held_.size() - 1)], held_.back());
      verify(held_.back().message, held_.back().payload);
      link.release(held_.back().token);
      held_.pop_back();
    }
  }

 private:
  static constexpr uint32_t kSlots = 24;
  struct Sent {
    uint32_t bytes;
    bool direct;
  };
  struct Held {
    uint32_t message, token;
    const std::byte* payload;
  };

  std::shared_ptr<Region> add(size_t bytes) {
    auto region = std::make_shared<Region>(std::span(memory_.emplace_back(bytes)));
    add_region(region);
    return region;
  }

  bool send_one(Link& link) {
    const auto message = static_cast<uint32_t>(sent_.size());
    const size_t limit = small_only_ ? 300 : random_() % 2 ? max_payload_ : size_t{1} << random_() % 13;
    const auto bytes = static_cast<uint32_t>(random_() % 8 == 0 ? limit : random_() % limit);
    const uint64_t way = small_only_ || unsettled_.size() == kSlots ? 0 : random_() % 4;
    const bool direct = way == 3 && exposed_ && written_ - put_ < kSlots &&
                        link.windows()->reserve_write(bytes, *source_) == PutWindows::Writable::now;
    std::byte* room = direct ? nullptr : link.reserve(bytes, nullptr);
    if (!room && !direct) return false;
    Header header{};
    header.sequence = message;
    header.bytes = bytes;

    const auto source =
        way == 0 ? std::span(room, bytes) : source_->memory().subspan(lent_++ % kSlots * max_payload_, bytes);
    for (size_t at = 0; at < bytes; ++at) source[at] = pattern(message, at);
    if (direct)
      link.windows()->write(window_, written_++ % kSlots * max_payload_, source, *source_, message % kWindowIds);
    if (way == 0) link.send(header);
    if (way != 0 && !direct) link.send_from(header, room, source.data(), way == 1 ? nullptr : source_.get());
    if (way == 1) std::ranges::fill(source, std::byte{0xee});
    if (way != 0) unsettled_.emplace_back(link.issued(), source);
    sent_.push_back({bytes, direct});
    return true;
  }

  void take(const Arrival& arrival) {
    const uint32_t message = received_++;
    ASSERT_LT(message, sent_.size());
    if (sent_[message].direct) {
      ASSERT_EQ(arrival.header->kind, MessageKind::put);
      ASSERT_EQ(arrival.header->transfer, message % kWindowIds);
      verify(message, &target_->memory()[put_++ % kSlots * max_payload_]);
      pair_.link(1 - from_).release(arrival.token);
    } else {
      ASSERT_EQ(arrival.header->sequence, message);
      ASSERT_EQ(arrival.header->bytes, sent_[message].bytes);
      held_.push_back({message, arrival.token, arrival.payload});
    }
  }

  void verify(uint32_t message, const std::byte* payload) const {
    bool same = true;
    for (size_t at = 0; at < sent_[message].bytes; ++at) same &= payload[at] == pattern(message, at);
    ASSERT_TRUE(same) << "message " << message;
  }

  LinkPair& pair_;
  int from_;
  size_t max_payload_;
  uint32_t count_, received_ = 0, lent_ = 0, written_ = 0, put_ = 0;
  std::mt19937_64 random_;
  bool small_only_, exposed_;
  std::deque<std::vector<std::byte>> memory_;
  std::shared_ptr<Region> source_, target_;
  Window window_{};
  std::vector<Sent> sent_;
  std::vector<Held> held_;
  std::deque<std::pair<uint64_t, std::span<std::byte>>> unsettled_;
};

// Returns when both streams are done, or a link has failed.
void run_traffic(LinkPair& pair, size_t max_payload, uint32_t count, uint64_t seed) {
  // With traffic one way only, credit has nothing to ride on.
  Stream forth(pair, 0, max_payload, count, seed), back(pair, 1, max_payload, seed % 4 == 0 ? 0 : count, seed / 2);
  std::mt19937_64 random(seed);
  for (int turn = 0; !(forth.done() && back.done()) && !testing::Test::HasFailure(); ++turn) {
    ASSERT_LT(turn, 200000) << "deadlock";
    if (!pair.link(0).fault().empty() || !pair.link(1).fault().empty()) break;
    Stream& stream = random() % 2 ? forth : back;
    const bool sending = random() % 2;
    // Now and then one end runs alone, until its credit is spent.
    for (int run = random() % 16 == 0 ? 50 : 1; run != 0; --run) sending ? stream.send_some() : stream.receive_some();
  }
  // Before the streams' memory goes.
  for (LinkPair::End& end : pair.ends) {
    end.error = end.link->fault();
    end.link.reset();
  }
}

bool readable(const Transport& transport) {
  pollfd entry{transport.descriptor(), POLLIN, 0};
  return poll(&entry, 1, 0) == 1;
}

class OnEachProfile : public testing::TestWithParam<strict::Profile> {};
INSTANTIATE_TEST_SUITE_P(Link, OnEachProfile, testing::ValuesIn(strict::kProfiles),
                         [](const auto& info) { return info.param.name; });

TEST_P(OnEachProfile, DeliversRandomTrafficInOrder) {
  for (uint64_t seed = 0; seed < seed_count(60) && !HasFailure(); ++seed) {
    SCOPED_TRACE(text("seed ", seed));
    const size_t max_payload = 4096 << seed / 2 % 2;
    // From the least ring, with nothing pinned beside it, to the largest.
    const std::array<std::optional<uint64_t>, 5> limits{100 << 10, 400 << 10, 2 << 20, std::nullopt, std::nullopt};
    LinkPair pair(two_hosts(1 + seed % 7 / 4, limits[seed % 5]), GetParam(), seed);
    if (!limits[seed % 5] && seed % 2) pair.ranks = 200;  // whose send queues are shorter
    ASSERT_TRUE(pair.connect({.queue_pairs = 1 + static_cast<int>(seed % 11 / 4)}, {}, max_payload))
        << pair.ends[0].error;
    run_traffic(pair, max_payload, 400, seed);
    EXPECT_EQ(pair.ends[0].error + pair.ends[1].error, "");
  }
}

TEST_P(OnEachProfile, ReportsAFaultAtAnyRequest) {
  using enum strict::Fault;
  for (const auto fault : {refused_post, failed_request, responder_fatal, broken_queue}) {
    for (uint64_t skipped = 0; skipped < 40 && !HasFailure(); ++skipped) {
      SCOPED_TRACE(text("fault ", static_cast<int>(fault), " after ", skipped));
      LinkPair pair(two_hosts(1 + skipped % 2), GetParam(), skipped);
      ASSERT_TRUE(pair.connect({}, {}, 4096));
      pair.fabric.inject(fault, skipped);
      run_traffic(pair, 4096, 300, skipped);
      EXPECT_THAT(pair.ends[0].error + pair.ends[1].error, HasSubstr("here and card"));
    }
  }
}

TEST_P(OnEachProfile, PostsASmallMessageAtOnceAloneAndInline) {
  LinkPair pair(two_hosts(), GetParam());
  ASSERT_TRUE(pair.connect());
  const Counters before = pair.ends[0].counters;
  send_small(pair.link(0), 0);
  EXPECT_EQ(pair.ends[0].counters.verbs_requests - before.verbs_requests, 1U);
  EXPECT_EQ(pair.ends[0].counters.verbs_doorbells - before.verbs_doorbells, 1U);
  EXPECT_EQ(pair.fabric.traffic(0, 0).inline_requests, 1U);
  EXPECT_EQ(pair.link(0).issued(), 0U);
}

TEST_P(OnEachProfile, DeliversWhatAPeerSentBeforeItLeft) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    LinkPair pair(two_hosts(1 + seed % 2), GetParam(), seed);
    ASSERT_TRUE(pair.connect());
    for (uint32_t message = 0; message < 50; ++message) send_small(pair.link(0), message);
    for (const Time end = Clock::now() + 10s; !pair.link(0).finish();) ASSERT_LT(Clock::now(), end);
    pair.ends[0].link.reset();

    Arrival arrival{};
    for (uint32_t message = 0; message < 50; ++message) {
      ASSERT_TRUE(pair.link(1).receive(arrival));
      EXPECT_EQ(arrival.header->sequence, message);
      pair.link(1).release(arrival.token);
    }
    EXPECT_EQ(pair.link(1).fault(), "");
  }
}

TEST(Link, StripesBulkEvenlyOverTwoCards) {
  LinkPair pair(two_hosts(2));
  ASSERT_TRUE(pair.connect());
  run_traffic(pair, 64 << 10, 2000, 4);
  const auto first = static_cast<double>(pair.fabric.traffic(0, 0).bytes);
  EXPECT_NEAR(static_cast<double>(pair.fabric.traffic(0, 1).bytes) / first, 1, 0.3);
}

TEST(Link, SpreadsBulkOverFlowsAcrossARouter) {
  const auto flows = [](const std::vector<strict::HostSpec>& hosts, int queue_pairs) {
    LinkPair pair(hosts);
    EXPECT_TRUE(pair.connect({.queue_pairs = queue_pairs}));
    run_traffic(pair, 16 << 10, 2000, 4);
    const strict::Traffic traffic = pair.fabric.traffic(0, 0);
    for (const auto& [label, bytes] : traffic.bytes_by_flow) {
      EXPECT_TRUE(label > 0 && label < 1 << 14) << "it would share its UDP port with another label";
      EXPECT_GT(bytes, traffic.bytes / traffic.bytes_by_flow.size() / 2);
    }
    return traffic.bytes_by_flow.size();
  };
  EXPECT_EQ(flows(two_hosts(), 0), 1U);
  EXPECT_EQ(flows(routed_hosts(), 0), 2U);
  EXPECT_EQ(flows(routed_hosts(), 1), 1U);
  EXPECT_EQ(flows(two_hosts(), 4), 4U);
}

TEST(Link, FailsWithTheLimitIfItCannotGrow) {
  LinkPair pair(two_hosts(1, 200 << 10));
  ASSERT_TRUE(pair.connect());
  EXPECT_EQ(pair.link(0).reserve(64 << 10, nullptr), nullptr);
  EXPECT_THAT(pair.link(0).fault(), HasSubstr("cannot pin its rings: the locked-memory limit is 200 KiB"));
}

TEST(Link, WakesASleeperOnceForEachArming) {
  LinkPair pair(two_hosts());
  ASSERT_TRUE(pair.connect());
  Transport& transport = *pair.ends[1].transport;
  for (uint32_t message = 0; message < 3; ++message) {
    transport.arm();
    EXPECT_FALSE(readable(transport));
    send_small(pair.link(0), message);
    EXPECT_TRUE(readable(transport));
    transport.disarm();
    EXPECT_FALSE(readable(transport));
  }
}

TEST(Link, FailsWhenItsCardDiesAndNotForOtherEvents) {
  LinkPair pair(two_hosts());
  ASSERT_TRUE(pair.connect());
  Transport& transport = *pair.ends[0].transport;
  pair.fabric.raise(0, 0, IBV_EVENT_GID_CHANGE);
  EXPECT_TRUE(readable(transport));
  transport.disarm();
  EXPECT_FALSE(readable(transport));
  EXPECT_EQ(pair.link(0).fault(), "");

  pair.fabric.raise(0, 0, IBV_EVENT_DEVICE_FATAL);
  for (int spin = 0; spin < 2000; ++spin) transport.poll();
  EXPECT_EQ(transport.next_news(), 1);
  pair.link(0).flush();
  EXPECT_THAT(pair.link(0).fault(), HasSubstr("device fatal"));
  EXPECT_EQ(pair.link(0).reserve(0, nullptr), nullptr);
}

}  // namespace
}  // namespace tutti::core
