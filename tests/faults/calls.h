// The checked calls of one rank. Each gives the library's status, and throws if a buffer is not as it should be.
#pragma once

#include <sstream>

#include "tests/support/trial.h"

namespace faults {

class Calls {
 public:
  // From words such as "allreduce count=1000 type=float32 op=sum root=0 memory=allocated form=polled times=3".
  tutti_status make(tutti_comm* comm, std::istream& words);
  // Random calls, the same on every rank with this seed, except that call number `misled` differs on `culprit`.
  tutti_status make_random(tutti_comm* comm, uint64_t seed, int cases, size_t most_bytes, int misled, int culprit);

  // The buffers of the first call that failed are overwritten at once, and kept. Nothing may have changed them since.
  void check_untouched();

 private:
  tutti_status run(tutti_comm* comm, const support::Case& what, const std::string& form, long times);

  std::unique_ptr<support::Trial> failed_;
  std::vector<std::byte> left_as_;
};

}  // namespace faults
