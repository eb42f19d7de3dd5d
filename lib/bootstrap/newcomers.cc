#include "lib/bootstrap/newcomers.h"

namespace tutti::core {
namespace {

RendezvousConfig config_for(const JoinPlace& place, const Settings& settings, InitDeadline deadline) {
  RendezvousConfig config{0, 0, std::move(deadline), settings};
  choose_place(config, place);
  return config;
}

}  // namespace

JoinListener::JoinListener(const JoinPlace& place, const Settings& settings, std::function<void()> check)
    : RendezvousServer(config_for(place, settings, {{}, time_to_join(settings), kForever}), std::move(check)) {}

// One that speaks before it has a rank is giving up.
int JoinListener::take_callers(int most, Time end) {
  while (true) {
    callers_.splice(callers_.end(), admit());
    callers_.remove_if([](Channel& caller) { return caller.pump(), caller.receive() || caller.closed(); });
    while (std::ssize(callers_) > most) callers_.pop_back();
    if (std::ssize(callers_) == most || awake_time() >= end) return static_cast<int>(callers_.size());
    rest();
  }
}

void JoinListener::assign(Assignment first, int count) {
  acceptor_.reset();
  first_ = first.rank;
  end_ = first.rank + count;
  for (Assignment next = first; next.rank < end_; ++next.rank, callers_.pop_front()) {
    callers_.front().send(rendezvous::frame(TUTTI_OK, bytes_of(next)));
    clients_.emplace(next.rank, std::move(callers_.front()));
  }
  callers_.clear();
}

void JoinListener::collect_into(std::string& all, size_t share_bytes) {
  config_.deadline.start = awake_time();
  const std::string shares = collect(share_bytes);
  all.replace(first_ * share_bytes, shares.size(), shares);
}

// A newcomer takes TUTTI_ERR_ABORTED for its own doing.
void JoinListener::turn_away(const Error& why) {
  announce(why.status() == TUTTI_ERR_ABORTED ? TUTTI_ERR_PEER : why.status(), why.what());
}

JoinClient::JoinClient(const Settings& settings, const Hooks& hooks)
    : dialler_(config_for(JoinPlace::parse(settings.rendezvous), settings,
                          {hooks, settings.timeout, settings.stall_warning, {settings.log, -1}})) {}

std::unique_ptr<Bootstrap> JoinClient::await_rank() {
  assigned_ = false;
  Channel channel = dialler_.connect();
  InitDeadline deadline = dialler_.config().deadline;
  deadline.warn_after = kForever;
  Assignment assignment{};
  RendezvousClient::hear(channel, sizeof assignment, deadline)
      .copy(reinterpret_cast<char*>(&assignment), sizeof assignment);
  assigned_ = true;
  return std::make_unique<RendezvousClient>(std::move(channel), assignment, deadline);
}

// Each failure after it had a rank has cost the job time, so the pauses between those grow.
void JoinClient::prepare_to_try_again(const Error& error) {
  const tutti_status status = error.status();
  if (status == TUTTI_ERR_SETTING || status == TUTTI_ERR_RESOURCE || status == TUTTI_ERR_ABORTED) throw Error(error);
  const InitDeadline& deadline = dialler_.config().deadline;
  const Time end = awake_time() + (assigned_ ? pause_ = std::min<Duration>(2 * pause_, 10s) : 0s);
  for (; dialler_.require_time_left(assigned_ ? error.what() : ""), awake_time() < end;)
    wait_for({}, std::min(end - awake_time(), deadline.hooks.nap()));
  deadline.log.info("trying again to join: ", error.what());
}

}  // namespace tutti::core
