#include "lib/engine/peers/group.h"

#include <algorithm>
#include <numeric>

namespace tutti::core {

MemberGroup::MemberGroup(Groups& all, uint64_t id, std::vector<int> members, Duration timeout)
    : id(id),
      members(std::move(members)),
      timeout(timeout),
      all_(all),
      size_(static_cast<int>(this->members.size())),
      by_member_(size_) {
  std::iota(by_member_.begin(), by_member_.end(), 0);
  std::ranges::sort(by_member_, {}, [this](int rank) { return this->members[rank]; });
  rank_ = rank_of(all.roster_.rank);
}

int MemberGroup::rank_of(int member) const {
  const auto found = std::ranges::lower_bound(by_member_, member, {}, [this](int rank) { return members[rank]; });
  return found != by_member_.end() && members[*found] == member ? *found : -1;
}

std::string MemberGroup::describe(int member) const {
  const int rank = rank_of(member);
  const Roster& roster = all_.roster_;
  if (rank < 0 || rank == member) return roster.describe(member);
  if (whole_job) return text("rank ", rank, " (", roster.whereabouts(member), ", number ", member, " in the job)");
  return text("rank ", member, " (", roster.whereabouts(member), ", number ", rank, " in this communicator)");
}

void MemberGroup::mark_failed(Failure failure) noexcept {
  if (failed()) return;
  failure_ = std::move(failure);
  all_.failing_.add(among_failing_, *this);
}

void MemberGroup::fail(Failure failure) noexcept {
  if (failed()) return;
  mark_failed(std::move(failure));
  try {
    all_.announce_(*this);
  } catch (const std::exception&) {
    announced_ = false;
  }
}

void MemberGroup::fail_on_exception() noexcept try {
  if (failed()) return;
  const Error error = current_error();
  fail({error.status(), error.status() == TUTTI_ERR_PEER ? error.what() : describe_self() + ": " + error.what()});
} catch (const std::exception&) {
  fail({TUTTI_ERR_RESOURCE, "out of memory"});  // short enough to need no memory
}

bool Groups::add(MemberGroup& group) {
  if (!by_id_.emplace(group.id, &group).second) return false;
  try {
    if (breakdown_) std::rethrow_exception(breakdown_);
  } catch (...) {
    group.fail_on_exception();
  }
  return true;
}

void Groups::remove(MemberGroup& group) noexcept {
  group.mark_failed({TUTTI_ERR_ABORTED});
  group.among_failing_.unlink();
  by_id_.erase(group.id);
}

MemberGroup* Groups::find(uint64_t id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

void Groups::break_down() noexcept {
  if (!breakdown_) breakdown_ = std::current_exception();
  for (const auto& entry : by_id_) entry.second->fail_on_exception();
}

void Groups::take_failing(const std::function<void(MemberGroup&)>& stop) {
  while (MemberGroup* group = failing_.first()) {
    stop(*group);
    if (!group->announced_) announce_(*group);
    group->announced_ = true;
    group->among_failing_.unlink();
  }
}

}  // namespace tutti::core
