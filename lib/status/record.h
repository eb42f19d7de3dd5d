// What each rank of a job is doing, as ranks tell each other and tutti-status. Ranks are numbered as in the whole job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "lib/base/clock.h"

namespace tutti::core {

enum class RankState : uint8_t {
  running,    // it keeps making calls
  computing,  // it has made none for a while
  polling,    // it only tests, in a host library
  waiting,
  waiting_for_gpu,
  busy,  // a thread holds the context's lock, and does not pass it on
  // The rest are what others know of a rank that does not answer.
  unresponsive,
  unreachable,
  stopped,
  removed,
  exited
};
const char* name_of(RankState state);

struct Awaited {
  enum Role : uint8_t { collective, send, receive };
  int32_t peer, tag;  // a negative tag is any
  Role role;
  auto fields() { return std::tie(peer, tag, role); }
};

struct Absence {
  int32_t rank;
  RankState state;
  auto fields() { return std::tie(rank, state); }
};

struct WaitTime {
  int32_t peer;
  int64_t microseconds;
  auto fields() { return std::tie(peer, microseconds); }
};

struct RankRecord {
  // So that a record fits a frame of the control plane.
  static constexpr size_t kLongestText = 256, kMostAwaited = 256, kMostWaitTimes = 16;

  int32_t rank = 0;
  RankState state = RankState::unresponsive;
  int64_t milliseconds = 0;  // in that state, with no progress

  std::string call, communicator;
  uint64_t collective = 0;       // equal on the ranks that are in the same one
  std::vector<Awaited> awaited;  // it lacks one or more of these; empty if that is not known
  uint8_t blocked = 0;           // or else it only tests the call, or leaves it to the progress thread
  uint8_t other_threads = 0;     // could still make calls
  int32_t blamed = -1;           // by its stall detector,
  std::string reason;            // which says this of that rank
  uint64_t warned = 0;           // the stall that it has printed a warning of, during this wait

  std::string network;  // to other hosts
  uint64_t network_bytes = 0, links_healed = 0;
  int64_t age_milliseconds = 0, waited_microseconds = 0;
  std::vector<WaitTime> waited_for;  // the longest
  std::vector<Absence> absent;       // among its neighbours

  Duration time() const { return milliseconds * 1ms; }
  auto fields() {
    return std::tie(rank, state, milliseconds, call, communicator, collective, awaited, blocked, other_threads, blamed,
                    reason, warned, network, network_bytes, links_healed, age_milliseconds, waited_microseconds,
                    waited_for, absent);
  }
  // Whether every state in it exists, every rank is below `size`, and every time can be added to.
  bool valid(int size) const;
};

struct RankProcess {
  std::string host;
  int32_t pid;
  auto fields() { return std::tie(host, pid); }
};

struct JobStatus {
  std::string program, batch_job;
  std::vector<RankProcess> processes;  // both by rank
  std::vector<RankRecord> ranks;

  int size() const { return static_cast<int>(ranks.size()); }
  std::string describe(int rank) const;  // "rank 3 (node7, pid 4121)", fit for a terminal
  auto fields() { return std::tie(program, batch_job, processes, ranks); }
};

// For tutti-status, which may be of another release. Decoding throws what is wrong.
std::string encode_status(JobStatus status);
JobStatus decode_status(std::string_view bytes);

}  // namespace tutti::core
