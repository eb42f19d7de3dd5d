// A launcher's key-value store, over PMIx or PMI. An MPI in the same process uses it too, before Tutti or after, so
// Tutti takes one value from it, once in the life of a process.
#pragma once

#include <string>

#include "lib/base/init_deadline.h"

namespace tutti::core {

class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Every rank of the launcher's job gets rank 0's value, which is letters and digits. After a wait that was cut short,
  // the next call takes it up again.
  virtual std::string broadcast(const std::string& value, InitDeadline& deadline) = 0;

 protected:
  static constexpr const char* kKey = "tutti-invitation";

  // Before each nap of the wait for the other ranks.
  static void keep_waiting(InitDeadline& deadline);

  int rank_ = 0, size_ = 0;
};

// Both connect on first use, and part from the launcher in order when the process exits.
Store& pmix_store(InitDeadline& deadline);
Store& pmi_store(InitDeadline& deadline);

bool mpi_is_loaded();
bool mpi_has_started();

}  // namespace tutti::core
