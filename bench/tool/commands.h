// tutti-bench's commands. Each runs on every rank, prints on rank 0, and throws if it fails.
#pragma once

#include <cstdio>

#include "bench/tool/timing.h"

namespace tutti::bench {

void sweep(Communicator& comm, const Options& options);
void check(Communicator& comm, const Options& options);
void tune(Communicator& comm, const Options& options);

// A file that rank 0 makes before any work is done, and removes unless it is finished. Collective.
class NewFile {
 public:
  NewFile(Communicator& comm, std::string path);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();
  void finish(const std::string& contents);

 private:
  std::string path_;
  std::FILE* file_ = nullptr;
};

}  // namespace tutti::bench
