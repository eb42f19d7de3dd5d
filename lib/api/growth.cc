#include "lib/api/growth.h"

#include "lib/api/guard.h"
#include "lib/bootstrap/join_listener.h"
#include "lib/engine/runtime/join.h"

namespace tutti::core {
namespace {

tutti_comm* handle_of(Communicator& communicator) { return reinterpret_cast<tutti_comm*>(&communicator); }

void succeed(tutti_status status) {
  if (status != TUTTI_OK) throw Error(status, last_error());
}

class Relay final : public Bootstrap {
 public:
  // Only rank 0 has the door, and only if there are newcomers.
  Relay(Communicator& members, int newcomers, JoinListener* door)
      : Bootstrap(members.rank(), members.size() + newcomers), members_(members), door_(door) {}

  std::string allgather(std::string_view mine) override {
    std::string all(mine.size() * size(), 0);
    const size_t own = mine.size() * members_.size();
    succeed(tutti_allgather(handle_of(members_), mine.data(), all.data(), mine.size(), TUTTI_UINT8));
    if (door_) all.replace(own, all.size() - own, door_->collect(mine.size()));
    succeed(tutti_broadcast(handle_of(members_), &all[own], all.size() - own, TUTTI_UINT8, 0));
    if (door_) door_->distribute(all);
    return all;
  }

  IpAddress own_address() const override { return address_of(rank()); }
  IpAddress root_address() const override { return address_of(0); }

 private:
  // Loopback will not do for a newcomer from another machine.
  IpAddress address_of(int rank) const {
    const IpAddress address = members_.context().job.roster.members[members_.members[rank]].address;
    return address.loopback() ? IpAddress{} : address;
  }

  Communicator& members_;
  JoinListener* door_;
};

class Growth {
 public:
  explicit Growth(Communicator& members)
      : members_(members),
        context_(members.context()),
        relay_(members.derive("grow", ++members.splits, members.members)),
        ballot_(members.derive("ballot", members.splits, members.members)) {
    const std::lock_guard lock(context_.lock);
    relay_->whole_job = ballot_->whole_job = members.whole_job;
  }

  Communicator::Handle run(const GrowRequest& request) {
    Communicator::Handle grown;
    try {
      const std::optional<int> newcomers = count_newcomers(request);
      if (newcomers == 0 && news_.wanted) return nullptr;
      if (newcomers) grown = start(*newcomers);
    } catch (const std::exception&) {
      const Error error = current_error();
      veto(error);
      give_up(error);
    }
    if (!grown) fail(news_.status, "rank 0 cannot admit newcomers: ", news_.trouble.data());
    if (const std::optional<Error> error = vote()) give_up(*error);
    if (door_) door_->admit();
    return grown;
  }

 private:
  // From rank 0, often enough that a long wait does not miss a deadline.
  struct News {
    tutti_status status = TUTTI_OK;
    int newcomers = 0;
    bool wanted = false, final = false;
    std::array<char, 256> trouble{};
  };

  // Nothing if rank 0 cannot take any, which all the members then know.
  std::optional<int> count_newcomers(const GrowRequest& request) {
    succeed(tutti_barrier(handle_of(members_)));
    for (const Time since = Clock::now(); !news_.final;) {
      if (members_.rank() == 0) attend_door(request, since);
      succeed(tutti_broadcast(handle_of(members_), &news_, sizeof news_, TUTTI_UINT8, 0));
    }
    return news_.status == TUTTI_OK ? std::optional(news_.newcomers) : std::nullopt;
  }

  void attend_door(const GrowRequest& request, Time since) try {
    news_.wanted = request.most > 0;
    if (news_.wanted) {
      if (!door_) door_.emplace(request.place, context_.settings, [this] { check(); });
      const Duration left = request.wait - (Clock::now() - since);
      const Duration turn = std::min<Duration>({left, members_.timeout / 4, 100ms});
      news_.newcomers = door_->take_callers(request.most, Clock::now() + turn);
    }
    news_.final = news_.newcomers == request.most || Clock::now() - since >= request.wait;
  } catch (const Error& error) {
    check();
    news_ = {.status = error.status(), .final = true};
    std::string_view(error.what()).copy(news_.trouble.data(), news_.trouble.size() - 1);
  }

  void check() {
    const char* interruption = context_.hooks.interruption();
    const std::lock_guard lock(context_.lock);
    if (interruption) context_.abort(members_, interruption);
    for (const Communicator* group : {&members_, relay_.get()})
      if (group->failed()) throw Error(group->failure().status, group->failure().cause);
  }

  Communicator::Handle start(int newcomers) {
    if (door_) door_->seat(members_.size());
    const Settings& settings = context_.settings;
    auto bootstrap = std::make_unique<Relay>(*relay_, newcomers, door_ ? &*door_ : nullptr);
    Communicator::Handle grown = start_job(std::move(bootstrap), settings, context_.hooks, settings.keepalive);
    const std::lock_guard lock(grown->context().lock);
    grown->timeout = members_.timeout;
    grown->context().flags = context_.flags;
    return grown;
  }

  void veto(const Error& why) {
    const std::lock_guard lock(context_.lock);
    if (!relay_->failed()) relay_->fail({why.status(), why.what()});
    context_.handle_events();
    context_.shrink.veto(*ballot_);
  }

  // Why the members will not take the new job, if they will not.
  std::optional<Error> vote() {
    const std::lock_guard lock(context_.lock);
    try {
      context_.shrink.agree(*ballot_, context_.driver);
      return {};
    } catch (const Error& error) {
      if (ballot_->aborted) return error;
      // The veto may have come by a shorter way than its cause.
      const Time end = Clock::now() + Failures::kGrace;
      context_.driver.until([&] { return relay_->failed() || Clock::now() > end; }, nullptr);
      return relay_->failed() ? Error(relay_->failure().status, relay_->failure().cause) : error;
    }
  }

  [[noreturn]] void give_up(const Error& why) {
    if (door_) door_->turn_away(why);
    fail(why.status(), "cannot grow: ", why.what());
  }

  Communicator& members_;
  Context& context_;
  const Communicator::Handle relay_, ballot_;
  std::optional<JoinListener> door_;
  News news_;
};

}  // namespace

Communicator::Handle grow(Communicator& members, const GrowRequest& request) { return Growth(members).run(request); }

}  // namespace tutti::core
