// A caller's wait for the control plane's Agreement on who goes on.
#pragma once

#include "lib/control/mesh.h"
#include "lib/engine/progress/driver.h"

namespace tutti::core {

class Shrink {
 public:
  Shrink(Mesh& mesh, Peers& peers, Duration stall_warning, Log log)
      : mesh_(mesh), peers_(peers), stall_warning_(stall_warning), log_(log) {}

  // Waits, and gives the survivors as ranks of the job.
  std::vector<int> agree(MemberGroup& group, Driver& driver);
  // In place of agree(), and without waiting: makes that fail on every other member, unless this rank is lost first.
  void veto(const MemberGroup& group) { mesh_.agreement()->veto(group.id, group.members); }

  void on(const message::Decision& decision) { decisions_.insert_or_assign(decision.communicator, decision); }

  struct Wait {
    uint64_t group;
    Time since;
  };
  const std::optional<Wait>& wait() const { return wait_; }
  int awaited() const { return wait_ ? mesh_.agreement()->awaited(wait_->group) : -1; }

 private:
  void warn(const MemberGroup& group, Duration waited);

  Mesh& mesh_;
  Peers& peers_;
  const Duration stall_warning_;
  const Log log_;
  std::optional<Wait> wait_;
  std::map<uint64_t, message::Decision> decisions_;  // that no caller has taken yet
};

}  // namespace tutti::core
