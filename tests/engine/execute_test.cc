// Schedules run to their ends, with no request, driver or context above them.
#include <gtest/gtest.h>

#include "lib/engine/execute/execution.h"
#include "tests/engine/fake_job.h"
#include "tests/support/trial.h"

namespace {

using namespace fake;
using enum tutti::plan::Collective;
namespace plan = tutti::plan;

// The same on every rank.
struct Case {
  plan::Call call;
  plan::Preferences preferences;
};

Case random_case(std::mt19937& random, int size) {
  constexpr std::array kKinds{broadcast, allreduce, reduce_scatter, allgather, alltoall, scan};
  Case made{{.count = random() % (size_t{2} << random() % 13), .kind = kKinds.at(random() % kKinds.size())}};
  made.call.dtype = TUTTI_UINT32;
  if (made.call.kind == broadcast) made.call.root = static_cast<int>(random() % size);
  for (unsigned seen = 0; const plan::Algorithm& algorithm : plan::all_algorithms())
    if (algorithm.kind == made.call.kind && random() % ++seen == 0)
      made.preferences.forced.at(static_cast<size_t>(algorithm.kind)) = &algorithm;
  return made;
}

uint32_t input(int rank, size_t index) { return static_cast<uint32_t>(index * 2654435761U + size_t{977} * rank); }

uint32_t output(const plan::Call& call, int rank, int size, size_t index) {
  const auto part = static_cast<int>(index / call.count);
  if (call.kind == broadcast) return input(call.root, index);
  if (call.kind == allgather) return input(part, index % call.count);
  if (call.kind == alltoall) return input(part, rank * call.count + index % call.count);
  uint32_t sum = 0;
  for (int from = 0; from < (call.kind == scan ? rank + 1 : size); ++from)
    sum += input(from, call.kind == reduce_scatter ? rank * call.count + index : index);
  return sum;
}

class Running final : public Task {
 public:
  Running(Rank& rank, const Schedule& schedule, ScratchPool& scratch, std::mt19937& random)
      : Task(rank.ready),
        rank_(rank),
        in_(schedule.all_bytes[0], static_cast<support::Memory>(random() % 3), 0),
        out_(schedule.all_bytes[1], static_cast<support::Memory>(random() % 3), 0),
        execution_(schedule, rank.network, scratch, nullptr) {
    auto* source = reinterpret_cast<uint32_t*>((schedule.call.kind == broadcast ? out_ : in_).data());
    for (size_t index = 0; index < schedule.all_bytes[0] / 4; ++index) source[index] = input(rank.roster.rank, index);
    execution_.aim(source, out_.data());
    execution_.start(rank.stream, rank.stream.number_collective(schedule.transfers.signature));
    advance();
  }

  // The buffers are checked and then spoilt at once, as a caller may do.
  bool advance() noexcept override {
    if (done) return false;
    const Execution::Outcome outcome = execution_.advance(*this);
    if (outcome == Execution::Outcome::moved) wake();
    if (outcome != Execution::Outcome::finished) return outcome == Execution::Outcome::moved;
    const Schedule& schedule = execution_.schedule();
    const auto* results = reinterpret_cast<const uint32_t*>(out_.data());
    size_t wrong = 0;
    for (size_t index = 0; index < schedule.all_bytes[1] / 4; ++index)
      wrong += results[index] != output(schedule.call, rank_.roster.rank, rank_.roster.size(), index);
    EXPECT_TRUE(wrong == 0 && out_.guards_intact())
        << schedule.transfers.signature.describe() << " by " << schedule.algorithm;
    in_.overwrite();
    out_.overwrite();
    return done = true;
  }

  bool done = false;

 private:
  Rank& rank_;
  support::Buffer in_, out_;
  Execution execution_;
};

// As thousands of calls in flight do. Every sender then has to ask.
void spend_eager_budgets(Job& job) {
  for (Rank& rank : job.ranks)
    for (const int peer : rank.group.members)
      for (EagerBudget& budget = rank.peers[peer].budget(Traffic::collectives); budget.affords(0);) budget.charge(0);
}

class OnFakeLinks : public testing::TestWithParam<const LinkTraits*> {};

TEST_P(OnFakeLinks, OverlappingCallsEndWithTheRightResults) {
  static constexpr size_t kCalls = 8;
  for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const int size = 2 + static_cast<int>(seed % 7);
    Job job(size, *GetParam(), seed);
    if (seed % 3 == 2) spend_eager_budgets(job);
    const plan::Costs costs;
    std::vector<plan::Locality> localities(size);
    for (plan::Locality& locality : localities)
      std::ranges::generate(locality, [&] { return static_cast<int32_t>(job.random() % 2); });
    const plan::Cluster cluster(std::vector<int>(size), costs.shm, costs.verbs, {kChunk}, localities);
    std::vector<Case> cases(kCalls);
    std::ranges::generate(cases, [&] { return random_case(job.random, size); });

    ScratchPool scratch;
    std::deque<Schedule> schedules;
    std::vector<std::deque<Running>> calls(size);
    const auto start_next = [&](int rank) {
      const Case& next = cases[calls[rank].size()];
      const Placement placement{cluster,
                                job.ranks[rank].group.members,
                                rank,
                                next.preferences,
                                [&](int /*member*/) -> const LinkTraits& { return *GetParam(); },
                                1 << 20,
                                EagerBudget::limit(size, Traffic::collectives),
                                false};
      schedules.emplace_back(next.call, plan::Segments{}, plan::Segments{}, placement);
      calls[rank].emplace_back(job.ranks[rank], schedules.back(), scratch, job.random);
    };
    ASSERT_TRUE(job.run([&] {
      if (const size_t rank = job.random() % (size_t{10} * size); rank < calls.size() && calls[rank].size() < kCalls)
        start_next(static_cast<int>(rank));
      return std::ranges::all_of(
          calls, [](const auto& mine) { return mine.size() == kCalls && std::ranges::all_of(mine, &Running::done); });
    }));
    ASSERT_TRUE(job.drains());
  }
}

INSTANTIATE_TEST_SUITE_P(, OnFakeLinks, testing::Values(&kMapping, &kWriting, &kGrowing),
                         [](const auto& info) { return info.param->name; });

}  // namespace
