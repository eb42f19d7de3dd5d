// One transfer in each way, with no schedule above it.
#include <gtest/gtest.h>

#include "tests/engine/fake_job.h"
#include "tests/support/trial.h"

namespace {

using namespace fake;
using support::Memory;

struct Route {
  const char* way;
  const LinkTraits& link;
  Memory from, to;
  bool offerable = false;
  size_t block = kChunk;
};
void PrintTo(const Route& route, std::ostream* out) { *out << route.way; }

// Rank 0 sends its input to rank 1's output.
Transfers one_transfer(const Route& route, int rank, uint32_t blocks) {
  const bool sends = rank == 0, whole = route.block <= kChunk;
  const Signature signature = Signature::of({.count = 1, .kind = tutti::plan::Collective::broadcast}, 1);
  Transfers plan{.signature = signature, .peer_calls = {{1 - rank}}, .max_payload = kChunk, .bulk = true};
  plan.must_settle = !route.link.shared_slots;
  plan.peer_calls[0].must_clear = !sends;
  (sends ? plan.peer_calls[0].sends : plan.peer_calls[0].receives) = {0};
  Transfer transfer{blocks, route.block, route.block - 24, route.block};
  transfer.shape = signature.shape;
  transfer.credits = 2 * route.link.depth;
  transfer.fragment = whole ? 0 : kChunk;
  transfer.buffer = rank;
  transfer.large = whole && transfer.total() >= route.link.direct_from;
  transfer.lendable = sends && transfer.large;
  transfer.offerable = transfer.lendable && route.offerable;
  transfer.attachable = transfer.offerable;
  transfer.awaits_grant = transfer.lendable && !route.link.shared_slots;
  transfer.placeable = !sends && transfer.large;
  (sends ? plan.sends : plan.receives) = {transfer};
  return plan;
}

// Follows the order of calls that session.h gives. Once it is done, a sender's buffer is its own again.
class End final : public Task {
 public:
  End(Rank& rank, const Transfers& plan, std::span<std::byte> data)
      : Task(rank.ready),
        transfer_(plan.sends.empty() ? plan.receives[0] : plan.sends[0]),
        session_(plan, rank.network),
        data_(data),
        sends_(!plan.sends.empty()) {
    session_.start(rank.stream, rank.stream.number_collective(plan.signature));
    session_.attach(*this);
    advance();
  }

  bool advance() noexcept override {  // NOLINT(bugprone-exception-escape): which ends the test
    if (done || (!session_.linked() && !session_.link_up())) return false;
    if (!std::exchange(opened_, true)) session_.open<true>(data_, data_);
    const bool moved = next_ < transfer_.blocks && (sends_ ? send(*session_.sends()) : receive(*session_.receives()));
    next_ += moved;
    session_.flush(moved);
    if ((done = next_ == transfer_.blocks && session_.settle())) {
      session_.close<true>();
      if (sends_) std::ranges::fill(data_, std::byte{0});
      return true;
    }
    session_.park(moved);
    if (moved) wake();
    return moved;
  }

  bool done = false;
  uint32_t staged = 0;  // blocks that were received in the link's memory

 private:
  std::byte* home() const { return &data_[next_ * transfer_.stride]; }
  bool send(Send& send) {
    const size_t bytes = transfer_.size(next_);
    if (!send.permitted<true>(next_, bytes) || !send.reserve<true>(next_, bytes, true)) return false;
    send.post<true>(next_, home(), bytes);
    return true;
  }
  bool receive(Receive& receive) {
    if (!receive.arrived<true>(next_, 1)) return false;
    staged += receive.in_link<true>(next_);
    std::memmove(home(), receive.data<true>(next_), transfer_.size(next_));
    receive.confirm();
    receive.release<true>(next_);
    return true;
  }

  const Transfer& transfer_;
  Session session_;
  const std::span<std::byte> data_;
  const bool sends_;
  bool opened_ = false;
  uint32_t next_ = 0;
};

class Ways : public testing::TestWithParam<Route> {};

TEST_P(Ways, MoveEveryByteWhicheverEndStartsFirst) {
  const Route& route = GetParam();
  size_t all = 0, staged = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Job job(2, route.link, seed);
    const uint32_t blocks = 3 + job.random() % 40;
    const std::array plans{one_transfer(route, 0, blocks), one_transfer(route, 1, blocks)};
    std::vector<std::byte> data(plans[0].sends[0].total());
    std::ranges::generate(data, [&] { return static_cast<std::byte>(job.random()); });
    const support::Buffer from(data.size(), route.from, 0), to(data.size(), route.to, 0);
    std::ranges::copy(data, from.data());

    std::array<std::optional<End>, 2> ends;
    ASSERT_TRUE(job.run([&] {
      for (const int rank : {0, 1})
        if (!ends.at(rank) && job.random() % 30 == 0)
          ends.at(rank).emplace(job.ranks[rank], plans.at(rank), std::span((rank ? to : from).data(), data.size()));
      return std::ranges::all_of(ends, [](const auto& end) { return end && end->done; });
    })) << "seed "
        << seed;
    ASSERT_TRUE(std::equal(data.begin(), data.end(), to.data()) && to.guards_intact()) << "seed " << seed;
    ASSERT_TRUE(job.drains()) << "seed " << seed;
    all += blocks;
    staged += ends[1]->staged;  // NOLINT(bugprone-unchecked-optional-access)
  }
  // A sender that maps may stage its first blocks, before the grant reaches it. An attachment may be refused.
  const std::string_view way = route.way;
  if (way == "mapped")
    EXPECT_LT(staged, all / 2);
  else if (way == "attached")
    EXPECT_TRUE(staged > 0 && staged < all / 2) << staged << " of " << all;
  else
    EXPECT_EQ(staged, way == "written" || way == "offered" ? 0 : all);
}

INSTANTIATE_TEST_SUITE_P(
    , Ways,
    testing::Values(Route{"staged", kMapping, Memory::plain, Memory::registered},
                    Route{"staged_in_a_link_that_grows", kGrowing, Memory::allocated, Memory::allocated},
                    Route{"staged_by_a_card_that_reads_late", kWriting, Memory::registered, Memory::plain},
                    Route{"staged_although_granted", kWriting, Memory::plain, Memory::registered},
                    Route{"mapped", kMapping, Memory::plain, Memory::allocated},
                    Route{"written", kWriting, Memory::registered, Memory::allocated},
                    Route{"offered", kMapping, Memory::allocated, Memory::plain, true},
                    Route{"attached", kMapping, Memory::plain, Memory::plain, true},
                    Route{"fragmented", kWriting, Memory::plain, Memory::plain, false, 5 * kChunk / 2}),
    [](const auto& info) { return info.param.way; });

// Of the calls, how many attach.
int cma(CmaTrials& trials, int calls, Duration staging, Duration attaching) {
  int count = 0;
  for (const Time start = Time{} + 1s; calls-- > 0;) {
    const bool attaches = trials.begin();
    if (trials.awaits_peers()) trials.hear_peers(start);
    if (trials.timing()) trials.end(start + (attaches ? attaching : staging));
    count += attaches;
  }
  return count;
}

TEST(CmaTrials, FollowTheClearlyFasterWayAsThatChanges) {
  CmaTrials trials;
  EXPECT_EQ(cma(trials, 16, 200us, 100us), 0);
  EXPECT_EQ(cma(trials, 256, 200us, 100us), 254);
  EXPECT_EQ(cma(trials, 256, 100us, 200us), 2);
  EXPECT_EQ(cma(trials, 256, 100us, 95us), 2);
}

}  // namespace
