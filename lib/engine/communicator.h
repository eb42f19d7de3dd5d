// A group of a job's ranks, with its own numbering of calls and its cache of runs. It shares its job's engine.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "lib/engine/run.h"

namespace tutti::core {

class Communicator {
 public:
  // These two take the engine's token. `members` are ranks of the job.
  Communicator(std::shared_ptr<Engine> engine, uint64_t id, std::vector<int> members, Duration timeout);
  // Once any call has been started, end_calls() must come first.
  ~Communicator();
  // Fails the calls that are still running, and waits until they and their callbacks have ended.
  void end_calls();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  Engine& engine() const { return *engine_; }
  bool inherited() const { return born_ != fork_depth.load(std::memory_order_relaxed); }  // by a forked child
  int rank() const { return rank_; }
  int size() const { return size_; }
  int rank_of(int member) const;           // -1 for a stranger
  std::string describe(int member) const;  // "rank 3 (node7, pid 4121)"
  std::string describe_self() const { return describe(members[rank_]); }
  std::unique_ptr<Communicator> derive(const std::string& label, std::vector<int> ranks) const;

  // The rest needs the token.
  bool failed() const { return failure.status != TUTTI_OK; }
  Stream& collectives() const { return *streams_[0]; }
  uint64_t message_stream_id(int sender, int receiver, int tag) const;
  Stream& messages(int sender, int receiver, int tag);
  const std::vector<Stream*>& streams() const { return streams_; }

  // A run for the call, which is the caller's until it clears `taken`. A v form also has `in` and `out`.
  Run& take_run(Stream& stream, const plan::Call& call, const plan::Segments& in = {}, const plan::Segments& out = {});
  // The run that the last call of this kind took, if it is free again and is no v form and of no opaque type.
  Run* recent(plan::Collective kind) const {
    Run* run = recent_[static_cast<size_t>(kind)];
    return run && !run->taken ? run : nullptr;
  }

  const uint64_t id;
  const std::vector<int> members;
  const plan::Cluster cluster;
  Duration timeout;

  struct Failure {
    tutti_status status = TUTTI_OK;
    std::string cause;
    int culprit = -1;
  } failure;
  bool aborted = false;  // by this rank

  struct Latest {
    const Stream* stream = nullptr;
    const char* algorithm = "";
  } latest;
  uint64_t calls = 0, splits = 0;
  std::map<std::vector<int>, uint64_t> subsets;  // made with label 0, by their members
  std::unordered_map<int, Duration> waited;      // by member
  std::array<plan::Segments, 2> spare_segments;  // for reading the counts of a v form without allocating

 private:
  std::shared_ptr<Engine> engine_;
  unsigned born_ = fork_depth;
  int size_, rank_;
  std::vector<Stream*> streams_;
  std::array<Run*, plan::kCollectiveNames.size()> recent_{};
  std::vector<std::unique_ptr<Run>> runs_;
  uint64_t lookups_ = 0;
};

}  // namespace tutti::core
