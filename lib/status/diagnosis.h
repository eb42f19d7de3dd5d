// Follows the waits of a job's ranks to whoever holds it up. A rank is blamed only if the records leave no doubt.
#pragma once

#include "lib/status/record.h"

namespace tutti::core {

struct Diagnosis {
  enum class Kind { healthy, held_up, deadlock, unknown };

  Kind kind = Kind::healthy;
  std::vector<int> culprits;
  std::vector<int> waiting;  // that are held up
  std::string call;          // the one of theirs that is nearest to the cause, or ""
  Duration time{};           // for which that has made no progress
  std::string cause;         // like `call`, fit for a terminal

  std::string sentence() const;
};
const char* name_of(Diagnosis::Kind kind);

inline constexpr Duration kShortestStall = 1s;

// Waits of less than `shortest` are no stall.
Diagnosis diagnose(const JobStatus& job, Duration shortest = kShortestStall);

// "rank 3" or "ranks 0-2, 5", of ranks in order. Beyond a few runs, the rest are counted.
std::string ranks_text(const std::vector<int>& ranks);
std::string call_text(const RankRecord& rank);  // "allreduce #57 on NAME"
std::vector<int> awaited_ranks(const RankRecord& rank);

}  // namespace tutti::core
