#include "lib/api/growth.h"

#include "lib/api/guard.h"
#include "lib/bootstrap/newcomers.h"
#include "lib/engine/runtime/join.h"

namespace tutti::core {
namespace {

tutti_comm* handle_of(Communicator& communicator) { return reinterpret_cast<tutti_comm*>(&communicator); }

void succeed(tutti_status status) {
  if (status != TUTTI_OK) throw Error(status, last_error());
}

class Relay final : public Bootstrap {
 public:
  // `listener` is null unless this rank has one.
  Relay(Communicator& members, int newcomers, JoinListener* listener)
      : Bootstrap(members.rank(), members.size() + newcomers), members_(members), listener_(listener) {}

  // Each share is zeros on every member but one.
  std::string allgather(std::string_view mine) override {
    std::string all(mine.size() * size(), 0);
    all.replace(mine.size() * rank(), mine.size(), mine);
    if (listener_) listener_->collect_into(all, mine.size());
    succeed(tutti_allreduce(handle_of(members_), all.data(), all.data(), all.size(), TUTTI_UINT8, TUTTI_BOR));
    if (listener_) listener_->distribute(all);
    return all;
  }

  int newcomers() const override { return size() - members_.size(); }
  IpAddress own_address() const override { return address_of(rank()); }
  IpAddress root_address() const override { return address_of(0); }

 private:
  // Loopback will not do for a newcomer from another machine.
  IpAddress address_of(int rank) const {
    const IpAddress address = members_.context().job.roster.members[members_.members[rank]].address;
    return address.loopback() ? IpAddress{} : address;
  }

  Communicator& members_;
  JoinListener* listener_;
};

// The new job, until it is taken. Its barriers run on a communicator of their own, which may fail alone.
class Candidate {
 public:
  Candidate(std::unique_ptr<Bootstrap> bootstrap, const Settings& settings, const Hooks& hooks)
      : world_(start_job(std::move(bootstrap), settings, hooks, time_to_join(settings))),
        trial_(world_->derive("trial", 0, world_->members)) {
    const std::lock_guard lock(world_->context().lock);
    trial_->whole_job = true;
  }

  // Throws TUTTI_ERR_ABORTED only for this rank's own hooks.
  void barrier(Duration timeout) {
    std::unique_lock lock(world_->context().lock);
    trial_->timeout = timeout;
    lock.unlock();
    const tutti_status status = tutti_barrier(handle_of(*trial_));
    lock.lock();
    succeed(status == TUTTI_ERR_ABORTED && !trial_->aborted ? TUTTI_ERR_PEER : status);
  }

  Communicator::Handle take() && { return std::move(world_); }

 private:
  Communicator::Handle world_, trial_;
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
    const Settings& settings = context_.settings;
    std::optional<Candidate> candidate;
    try {
      succeed(tutti_barrier(handle_of(members_)));
      const Terms terms = open_listeners(request);
      const int newcomers = terms.most > 0 ? assign_ranks(terms) : 0;
      if (terms.most > 0 && newcomers == 0) return nullptr;
      candidate.emplace(std::make_unique<Relay>(*relay_, newcomers, listener_ ? &*listener_ : nullptr), settings,
                        context_.hooks);
      candidate->barrier(time_to_join(settings));
    } catch (const std::exception&) {
      const Error error = current_error();
      veto(error);
      give_up(error);
    }
    if (const std::optional<Error> error = vote()) give_up(*error);
    try {
      candidate->barrier(time_to_join(settings));
    } catch (const Error&) {  // a rank has been lost since the vote, which the first call will report
    }
    Communicator::Handle grown = std::move(*candidate).take();
    const std::lock_guard lock(grown->context().lock);
    grown->timeout = members_.timeout;
    grown->context().flags = context_.flags;
    return grown;
  }

 private:
  // Rank 0's.
  struct Terms {
    Duration wait;
    int32_t most;
    uint32_t port;  // at which the other machines listen, or 0
  };

  // Newcomers may know any host of the job. Only rank 0 must be able to listen, and so it goes first.
  Terms open_listeners(const GrowRequest& request) {
    const auto listen = [&](const JoinPlace& place) {
      listener_.emplace(place, context_.settings, [this] { check(); });
    };
    Terms terms{request.wait, request.most, 0};
    if (members_.rank() == 0 && request.most > 0) {
      const JoinPlace place = JoinPlace::parse(request.place);
      listen(place);
      terms.port = place.on_loopback() ? 0 : place.port;
    }
    succeed(tutti_broadcast(handle_of(*relay_), &terms, sizeof terms, TUTTI_UINT8, 0));
    try {
      if (terms.port && !listener_ && first_on_machine()) listen({{}, static_cast<uint16_t>(terms.port)});
    } catch (const Error& error) {
      context_.log.info("newcomers cannot come by this host: ", error.what());
    }
    return terms;
  }

  bool first_on_machine() const {
    const auto address = [&](int member) { return context_.job.roster.members[member].address.bytes; };
    return *std::ranges::find(members_.members, address(members_.self()), address) == members_.self();
  }

  // Gives how many there are. The members compare their counts often enough that a long wait misses no deadline.
  int assign_ranks(const Terms& terms) {
    struct Count {
      int32_t callers, overdue;
    };
    std::vector<Count> counts(members_.size());
    int total = 0;
    for (const Time end = awake_time() + terms.wait; total < terms.most && !counts[0].overdue;) {
      const Time turn = std::min(end, awake_time() + std::min<Duration>(members_.timeout / 4, 50ms));
      const Count mine{listener_ ? listener_->take_callers(terms.most, turn) : 0, awake_time() >= end};
      succeed(tutti_allgather(handle_of(*relay_), &mine, counts.data(), 2, TUTTI_INT32));
      total = 0;
      for (Count& count : counts) total += count.callers = std::min(count.callers, terms.most - total);
    }
    Assignment first{members_.size(), members_.size() + total, total};
    for (int rank = 0; rank < members_.rank(); ++rank) first.rank += counts[rank].callers;
    if (listener_) listener_->assign(first, counts[members_.rank()].callers);
    return total;
  }

  void check() {
    const char* interruption = context_.hooks.interruption();
    const std::lock_guard lock(context_.lock);
    if (interruption) context_.abort(members_, interruption);
    for (const Communicator* group : {&members_, relay_.get()})
      if (group->failed()) throw Error(group->failure().status, group->failure().cause);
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
    if (listener_) listener_->turn_away(why);
    fail(why.status(), "cannot grow: ", why.what());
  }

  Communicator& members_;
  Context& context_;
  const Communicator::Handle relay_, ballot_;
  std::optional<JoinListener> listener_;
};

}  // namespace

Communicator::Handle grow(Communicator& members, const GrowRequest& request) { return Growth(members).run(request); }

Communicator::Handle join_running_job(const tutti_options& options, const Hooks& hooks) {
  const Settings settings = settings_for(options);
  for (JoinClient newcomer(settings, hooks);;) {
    try {
      Candidate candidate(newcomer.await_rank(), settings, hooks);
      candidate.barrier(time_to_join(settings));
      candidate.barrier(std::max(settings.timeout, time_to_join(settings)));
      return std::move(candidate).take();
    } catch (const Error& error) {
      newcomer.prepare_to_try_again(error);
    }
  }
}

}  // namespace tutti::core
