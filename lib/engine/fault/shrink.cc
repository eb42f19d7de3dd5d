#include "lib/engine/fault/shrink.h"

namespace tutti::core {

std::vector<int> Shrink::agree(MemberGroup& group, Driver& driver) {
  if (group.shrunk) fail(TUTTI_ERR_ARGUMENT, "this communicator has already been shrunk");
  group.fail({TUTTI_ERR_ABORTED, group.describe_self() + " has begun to shrink the communicator"});
  group.aborted = false;
  decisions_.erase(group.id);
  mesh_.agreement()->begin({group.id, group.members, group.timeout, group.failure().late()});

  const Time since = awake_time();
  wait_ = Wait{group.id, since};
  const std::unique_ptr<Shrink, void (*)(Shrink*)> waiting(this, [](Shrink* self) { self->wait_.reset(); });
  bool warned = false;
  driver.until(
      [&] {
        if (const Duration waited = awake_time() - since; waited > stall_warning_ && !std::exchange(warned, true))
          warn(group, waited);
        return group.aborted || decisions_.contains(group.id);
      },
      &group);

  const auto decision = decisions_.extract(group.id);
  if (!decision) {
    mesh_.agreement()->withdraw(group.id);
    fail(TUTTI_ERR_ABORTED, "shrink was aborted");
  }
  if (const Peer& self = peers_[group.self()]; self.state != Peer::State::present)
    fail(TUTTI_ERR_PEER, "cannot shrink: this is ", group.describe_self(), ", which ", self.fate);
  const auto& [communicator, survivors, trouble] = decision.mapped();
  if (!trouble.empty()) fail(TUTTI_ERR_PEER, "cannot shrink: ", trouble);
  if (!std::ranges::count(survivors, group.self()))
    fail(TUTTI_ERR_PEER, "cannot shrink: the others have gone on without this rank");
  group.shrunk = true;
  return survivors;
}

// The coordinator speaks, and one other member, since that may be the one that is stopped.
void Shrink::warn(const MemberGroup& group, Duration waited) {
  const bool coordinates = mesh_.agreement()->coordinates(group.id);
  const int awaited = mesh_.agreement()->awaited(group.id);
  const auto follows = [&](int member) { return member != awaited && peers_[member].state == Peer::State::present; };
  const auto first = std::ranges::find_if(group.members, follows);
  if (awaited >= 0 && (coordinates || (first != group.members.end() && *first == group.self())))
    log_.warn("shrink has waited ", duration_text(waited), " for ", group.describe(awaited),
              coordinates ? "" : ", which gathers the others and names any that is absent");
}

}  // namespace tutti::core
