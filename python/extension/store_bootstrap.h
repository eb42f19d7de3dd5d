// The allgather that starts a job, over PyTorch's store. It asks no more of a store than Gloo does: set, get and wait.
//
// torchrun keeps its store across restarts, so any key may be left over from an attempt that was cut short. Every rank
// therefore draws a nonce, and believes only a value that quotes it:
//
//   "host"   rank 0's nonce, and the number of rounds that are over
//   "<r>"    rank r's share: rank 0's nonce as it last saw it, the round, its own nonce, and its data
//   "all"    every share of the latest round, which rank 0 has gathered
//
// Each round overwrites the last. None carries a secret: the ranks agree on the job's key in the open.
#pragma once

#include "python/extension/comm.h"

namespace tutti::pytorch {

uint64_t draw_nonce();

class StoreBootstrap {
 public:
  StoreBootstrap(c10d::Store& store, int rank, int size, Timeout timeout);

  // For tutti_options, with the meeting as its context.
  static int allgather(const void* mine, void* all, size_t bytes, void* bootstrap);
  void throw_if_failed() const;

 private:
  struct Stamp {
    uint64_t host, round;
  };

  std::string gather(const std::string& mine);
  std::string contribute(const std::string& mine);
  int absent_rank();
  void pause(int absent = -1);

  std::string read(const std::string& key);  // empty if there is none
  void write(const std::string& key, const std::string& value);

  c10d::Store& store_;
  const int rank_, size_;
  const Timeout timeout_;
  const uint64_t nonce_;
  std::chrono::steady_clock::time_point looked_ = std::chrono::steady_clock::now(), last_news_ = looked_;
  std::chrono::nanoseconds waited_{};
  Stamp stamp_{};
  bool can_check_ = true;
  std::exception_ptr error_;
};

}  // namespace tutti::pytorch
