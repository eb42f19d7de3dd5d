// Each allocation of a job fails in turn, and each descriptor. Every call must give the right result or a clean error.
#include <gmock/gmock.h>

#include <filesystem>

#include "tests/engine/allocations.h"
#include "tests/support/world.h"
#include "tests/verbs/strict/fabric.h"

namespace {

using namespace support;

// One rank's way through a scenario, which it leaves at the first error.
class Program {
 public:
  Program(tutti_comm* comm, size_t large)
      : comm_(comm), rank_(tutti_rank(comm)), size_(tutti_size(comm)), large_(large) {}

  // Nothing may write to a buffer once its call has returned.
  void check_after_the_end() const { EXPECT_TRUE(!failed_ || std::ranges::count(out_, -1) == std::ssize(out_)); }

  bool collectives() { return sum(comm_, 3) && sum(comm_, large_); }

  bool messages() {
    const int next = (rank_ + 1) % size_, previous = (rank_ + size_ - 1) % size_;
    std::array<tutti_request*, 2> sends{};
    tutti_envelope envelope{};
    const bool ok =
        calls(tutti_isend, comm_, in_.data(), large_, TUTTI_INT32, next, 1, &sends[0]) &&
        calls(tutti_isend, comm_, in_.data(), 1, TUTTI_INT32, next, 2, &sends[1]) &&
        calls(tutti_recv, comm_, out_.data(), 1, TUTTI_INT32, previous, 2) && holds(1, previous + 1) &&
        calls(tutti_recv_bytes, comm_, out_.data(), 4 * large_, TUTTI_ANY_SOURCE, TUTTI_ANY_TAG, &envelope) &&
        holds(large_, previous + 1) && calls(tutti_wait, sends[0]) && calls(tutti_wait, sends[1]);
    for (tutti_request* send : sends) calls(tutti_request_free, send);
    return ok;
  }

  bool communicators() {
    tutti_comm* copy = nullptr;
    tutti_request* request = nullptr;
    const bool ok = calls(tutti_split, comm_, 0, -rank_, &copy) && calls(tutti_barrier_init, copy, &request) &&
                    calls(tutti_start, request) && sum(copy, 2) && calls(tutti_wait, request);
    if (!ok && copy) tutti_abort(copy);
    calls(tutti_request_free, request);
    calls(tutti_destroy, copy);
    return ok;
  }

 private:
  template <class Function, class... Arguments>
  bool calls(Function function, Arguments... arguments) {
    tutti_status status = TUTTI_OK;
    {
      const Exposed exposed;
      status = function(arguments...);
    }
    if (status == TUTTI_OK) return true;
    EXPECT_THAT(status, testing::AnyOf(TUTTI_ERR_RESOURCE, TUTTI_ERR_PEER, TUTTI_ERR_ABORTED, TUTTI_ERR_TRANSPORT))
        << tutti_last_error();
    EXPECT_STRNE(tutti_last_error(), "");
    std::ranges::fill(out_, -1);
    // A call that was refused a request has not begun, so the others must be told.
    if (!std::exchange(failed_, true)) tutti_abort(comm_);
    return false;
  }
  bool holds(size_t count, int value) const {
    EXPECT_EQ(std::count(out_.data(), out_.data() + count, value), count);
    return true;
  }
  bool sum(tutti_comm* comm, size_t count) {
    return calls(tutti_allreduce, comm, in_.data(), out_.data(), count, TUTTI_INT32, TUTTI_SUM) &&
           holds(count, size_ * (size_ + 1) / 2);
  }

  tutti_comm* comm_;
  int rank_, size_;
  size_t large_;
  std::vector<int> in_ = std::vector<int>(large_, rank_ + 1), out_ = in_;
  bool failed_ = false;
};

struct Scenario {
  const char *name, *settings;
  Resource resource;
  bool from_init;
  int64_t failures;      // in a row
  size_t large = 20000;  // elements in the longest call
};
void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

ptrdiff_t open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

tutti_status init_exposed(const tutti_options* given, tutti_comm** comm) {
  tutti_options options = *given;
  options.allgather_context = &given;
  options.allgather = [](const void* mine, void* all, size_t bytes, void* context) {
    const Exposed spared(false);
    const tutti_options& inner = **static_cast<const tutti_options**>(context);
    return inner.allgather(mine, all, bytes, inner.allgather_context);
  };
  const Exposed exposed;
  return tutti_init(&options, comm);
}

// True if the shortage struck.
bool run_job(const Scenario& scenario, int64_t first) {
  std::optional<Shortage> shortage;
  if (scenario.from_init) shortage.emplace(scenario.resource, first, scenario.failures);
  const auto on_its_host = [](int rank, auto&, auto&) { strict::Fabric::enter(rank); };
  World world(2, std::string("TUTTI_LOG=error;TUTTI_TIMEOUT=10s;") + scenario.settings, on_its_host, init_exposed);
  if (!scenario.from_init) shortage.emplace(scenario.resource, first, scenario.failures);
  std::atomic<int> finished{0};
  in_threads(world.size(), [&](int rank) {
    EXPECT_THAT(world.init_error(rank), testing::Not(testing::HasSubstr("10 s")));
    if (!world.comm(rank)) return;
    strict::Fabric::enter(rank);
    Program program(world.comm(rank), scenario.large);
    finished += program.collectives() && program.messages() && program.communicators();
    {
      const Exposed exposed;
      tutti_destroy(std::exchange(world.comm(rank), nullptr));
    }
    program.check_after_the_end();
  });
  const bool struck = shortage && shortage->end();
  EXPECT_TRUE(struck || finished == world.size());
  return struck;
}

bool run(const Scenario& scenario, int64_t first) {
  const strict::Fabric fabric(strict::kProfiles[0], first, {strict::roce_host(0), strict::roce_host(1)});
  const bool struck = run_job(scenario, first);
  EXPECT_THAT(fabric.violations(), testing::IsEmpty());
  EXPECT_EQ(fabric.open_objects(), 0U);
  return struck;
}

class Shortages : public testing::TestWithParam<Scenario> {};

TEST_P(Shortages, EndInARightResultOrACleanError) {
  run(GetParam(), INT64_MAX);  // for what the process keeps
  const ptrdiff_t descriptors = open_descriptors();
  int64_t first = 0;
  for (; run(GetParam(), first); ++first) {
    EXPECT_EQ(open_descriptors(), descriptors);
    ASSERT_FALSE(HasFailure()) << "from attempt " << first;
  }
  EXPECT_GT(first, 5);
}

std::string name_of(const testing::TestParamInfo<Scenario>& info) { return info.param.name; }

INSTANTIATE_TEST_SUITE_P(
    , Shortages,
    testing::Values(Scenario{"memory_on_shm", "TUTTI_TRANSPORT=shm", Resource::memory, false, 1},
                    Scenario{"descriptors_on_shm", "TUTTI_TRANSPORT=shm", Resource::descriptors, true, 1},
                    Scenario{"descriptors_on_tcp", "TUTTI_TRANSPORT=tcp", Resource::descriptors, true, 1},
                    Scenario{"descriptors_on_verbs", "TUTTI_TRANSPORT=verbs", Resource::descriptors, true, 1}),
    name_of);

// These take a minute, mostly asleep. scripts/test runs them.
INSTANTIATE_TEST_SUITE_P(
    DISABLED_Slow, Shortages,
    testing::Values(Scenario{"memory_from_init", "TUTTI_TRANSPORT=shm", Resource::memory, true, 1},
                    Scenario{"memory_on_tcp", "TUTTI_TRANSPORT=tcp;TUTTI_PROGRESS_THREAD=1", Resource::memory, false,
                             1},
                    Scenario{"memory_on_verbs", "TUTTI_TRANSPORT=verbs", Resource::memory, false, 1},
                    Scenario{"memory_for_a_while", "TUTTI_TRANSPORT=shm", Resource::memory, false, 20}),
    name_of);

// Calls of many chunks, for which links and scratch memory grow. These take two minutes.
INSTANTIATE_TEST_SUITE_P(
    DISABLED_Large, Shortages,
    testing::Values(Scenario{"memory_on_shm", "TUTTI_TRANSPORT=shm", Resource::memory, false, 1, 1 << 20},
                    Scenario{"memory_on_tcp", "TUTTI_TRANSPORT=tcp", Resource::memory, false, 1, 1 << 20},
                    Scenario{"memory_on_verbs", "TUTTI_TRANSPORT=verbs", Resource::memory, false, 1, 1 << 18}),
    name_of);

}  // namespace
