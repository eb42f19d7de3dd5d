// Tutti has one deadline for a communicator, and PyTorch has timeouts for the group, for a call and for a wait. The
// deadline is the longest of those that apply at the moment, and a wait enforces any shorter one itself.
#pragma once

#include <mutex>
#include <set>

#include "python/extension/comm.h"

namespace tutti::pytorch {

class Deadline {
 public:
  Deadline(const Comm& comm, Timeout of_group);

  Timeout of_group() const { return of_group_; }
  void set_of_group(Timeout timeout);
  Timeout current() const;

  // For each call that is pending, with its own timeout or none.
  void add(Timeout own);
  void remove(Timeout own);

  // For a wait with a limit. Tutti counts from the call's last progress, so for a longer one it must not count at all.
  class Extension {
   public:
    Extension(Deadline& deadline, Timeout limit);
    Extension(const Extension&) = delete;
    Extension& operator=(const Extension&) = delete;
    ~Extension();

   private:
    Deadline* extended_;
  };

 private:
  void apply();

  const std::weak_ptr<tutti_comm> comm_;
  std::atomic<Timeout> of_group_;
  mutable std::mutex mutex_;
  Timeout current_;
  std::multiset<Timeout> own_;
  int ordinary_ = 0, extensions_ = 0;
};

}  // namespace tutti::pytorch
