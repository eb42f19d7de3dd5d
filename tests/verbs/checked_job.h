// What tests of whole jobs on the strict device share.
#pragma once

#include <gmock/gmock.h>

#include "tests/verbs/strict_job.h"

namespace support {

// Ends the job, which must have broken no rule and must leave nothing behind.
struct CheckedJob : StrictJob {
  using StrictJob::StrictJob;
  ~CheckedJob() {
    world.reset();
    EXPECT_THAT(fabric.violations(), testing::IsEmpty());
    EXPECT_EQ(fabric.open_objects(), 0U);
  }
};

inline std::vector<Case> random_calls(uint64_t seed, int ranks) {
  std::mt19937_64 random(seed);
  std::vector<Case> calls(1 + random() % 3);
  for (Case& call : calls) {
    call = random_case(random, ranks, (1 << 20) / ranks);
    if (has_parts(call.call)) call.count = (call.count * 2 + ranks - 1) / ranks;  // of each part
  }
  return calls;
}

// What the counters of all ranks gain.
class Tally {
 public:
  explicit Tally(const StrictJob& job) : job_(job) {
    for (int index = 0; const char* name = tutti_counter_name(index); ++index) before_[name] = total(name);
  }
  double operator[](const char* name) const { return static_cast<double>(total(name) - before_.at(name)); }

 private:
  uint64_t total(const char* name) const {
    uint64_t sum = 0;
    for (int rank = 0; rank < job_.world->size(); ++rank) sum += counter(job_.comm(rank), name);
    return sum;
  }

  const StrictJob& job_;
  std::map<std::string, uint64_t> before_;
};

}  // namespace support
