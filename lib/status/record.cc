#include "lib/status/record.h"

#include <array>

#include "lib/base/error.h"
#include "lib/base/escape.h"
#include "lib/base/fields.h"
#include "lib/base/names.h"

namespace tutti::core {

const char* name_of(RankState state) {
  static constexpr std::array kNames{"running",      "computing",   "polling", "waiting", "waiting_for_gpu", "busy",
                                     "unresponsive", "unreachable", "stopped", "removed", "exited"};
  return kNames.at(static_cast<size_t>(state));
}

bool RankRecord::valid(int size) const {
  const auto exists = [&](int other) { return other >= 0 && other < size; };
  const auto is_time = [](int64_t count, Duration unit) { return count >= 0 && count <= kForever / unit; };
  return exists(rank) && state <= RankState::exited && is_time(milliseconds, 1ms) && is_time(age_milliseconds, 1ms) &&
         is_time(waited_microseconds, 1us) && std::ranges::all_of(awaited, exists, &Awaited::peer) &&
         std::ranges::all_of(
             waited_for, [&](const WaitTime& wait) { return exists(wait.peer) && is_time(wait.microseconds, 1us); }) &&
         std::ranges::all_of(absent,
                             [&](const Absence& one) { return exists(one.rank) && one.state <= RankState::exited; });
}

std::string JobStatus::describe(int rank) const {
  return text("rank ", rank, " (", printable(processes[rank].host), ", pid ", processes[rank].pid, ")");
}

std::string encode_status(JobStatus status) {
  std::string bytes, release = version();
  put_field(bytes, release);
  put_field(bytes, status);
  return bytes;
}

JobStatus decode_status(std::string_view bytes) {
  JobStatus status;
  std::string release;
  if (take_field(bytes, release) && release != version())
    fail(TUTTI_ERR_SETTING, "the job runs Tutti ", printable(release), ", and needs the tutti-status of that release");
  bool whole = take_field(bytes, status) && bytes.empty() && !status.ranks.empty() &&
               status.processes.size() == status.ranks.size();
  for (int rank = 0; whole && rank < status.size(); ++rank)
    whole = status.ranks[rank].rank == rank && status.ranks[rank].valid(status.size());
  if (!whole) fail(TUTTI_ERR_PEER, "the job's answer is cut short or damaged");
  return status;
}

}  // namespace tutti::core
