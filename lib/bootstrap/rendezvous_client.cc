#include "lib/bootstrap/rendezvous_client.h"

#include "lib/bootstrap/key_file.h"
#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

void await_input(const Channel& channel, const InitDeadline& deadline) {
  pollfd interest = channel.interest();
  wait_for({&interest, 1}, deadline.hooks.nap());
}

}  // namespace

// A running job listens for only a moment at a time, so a newcomer's pauses stay short.
Channel RendezvousDialler::connect() {
  const Duration longest_pause = std::min<Duration>(config_.deadline.hooks.nap(), config_.size ? kForever : 5ms);
  for (int round = 1;; ++round) {
    if (!config_.hosts.empty() && Clock::now() >= next_look_) find_hosts();
    for (const Address& address : addresses_) {
      Target& target = targets_[address.text()];
      if (auto channel = reach(address, target) ? shake_hands(address, target) : std::nullopt) {
        for (auto& other : targets_) other.second.socket = {};
        return std::move(*channel);
      }
    }
    if (config_.deadline.warning_due())
      config_.deadline.warn(text(centre(), " at ", config_.place(), " (", obstacle_, ")"));
    require_time_left();
    wait_for({}, std::min<Duration>(longest_pause, 1ms * round));
  }
}

void RendezvousDialler::require_time_left(const std::string& obstacle) {
  if (!config_.deadline.spent()) return;
  fail(TUTTI_ERR_TIMEOUT, config_.size ? "rank 0 did not answer at " : "no job at ", config_.place(),
       config_.size ? "" : " admitted this process", " within ", duration_text(config_.deadline.timeout), " (",
       obstacle.empty() ? obstacle_ : obstacle, "); ", config_.advice);
}

// Kubernetes creates a pod's name some time after the pod. A misspelt one looks the same, so that gets a warning.
void RendezvousDialler::find_hosts() {
  constexpr Duration kBetweenLooks = 1s, kQuietFor = 5s;
  std::vector<Address> found;
  std::string why;
  for (const std::string& host : config_.hosts) {
    const std::vector<IpAddress> addresses = look_up(host, why);
    for (const uint16_t port : config_.ports)
      for (const IpAddress& address : addresses) found.emplace_back(address.with_port(port));
  }
  next_look_ = Clock::now() + kBetweenLooks;
  if (!found.empty()) addresses_ = std::move(found);
  if (!addresses_.empty()) return;
  obstacle_ = text("cannot find the rendezvous host \"", config_.hosts.back(), "\": ", why);
  if (config_.deadline.waited() > kQuietFor) warn_once();
}

void RendezvousDialler::warn_once() {
  if (!std::exchange(warned_, true)) config_.deadline.log.warn(obstacle_, "; still trying");
}

// True once its socket has connected or failed. The better addresses come first, and get a head start. After that, one
// that swallows packets keeps this rank from no other.
bool RendezvousDialler::reach(const Address& address, Target& target) {
  constexpr Duration kHeadStart = 250ms, kRedial = 3500ms;
  if (!target.socket || Clock::now() - target.dialled_at > kRedial) {
    Descriptor socket = dial(address);
    if (!socket && (errno == EMFILE || errno == ENFILE)) fail_system("open a socket");
    if (!socket) return obstacle_ = system_text(errno), false;
    target.socket = std::move(socket);
    target.dialled_at = Clock::now();
  }
  for (pollfd state{target.socket.get(), POLLOUT};;) {
    wait_for({&state, 1}, target.silent ? 0ms : config_.deadline.hooks.nap());
    if (state.revents) return true;
    if (target.silent || config_.deadline.spent()) break;
    target.silent = Clock::now() - target.dialled_at > kHeadStart;
  }
  if (obstacle_.empty()) obstacle_ = "nothing came back";
  return false;
}

// A stranger that says nothing must not keep this rank from the next address either. The centre may only be slow, so
// each such try is longer than the last.
std::optional<Channel> RendezvousDialler::shake_hands(const Address& address, Target& target) {
  constexpr int kMostRefusals = 3;  // one may be a damaged handshake
  constexpr size_t kLongestRound = size_t{1} << 30;
  InitDeadline& deadline = config_.deadline;
  Descriptor socket = std::exchange(target.socket, {});
  if (const int code = pending_error(socket)) return obstacle_ = system_text(code), std::nullopt;
  keep_alive(socket, config_.settings.keepalive);
  Channel channel(std::move(socket), config_.key, config_.identity(), true, kLongestRound);
  const bool only_one = addresses_.size() == 1 && std::ranges::all_of(config_.hosts, is_literal);
  const Time end = awake_time() + (only_one ? kForever : try_for_);
  for (channel.pump(); !channel.open() && !channel.closed() && !deadline.spent(); channel.pump()) {
    if (!channel.proved() && awake_time() > end) {
      try_for_ = std::min<Duration>(try_for_ * 3 / 2, 8s);
      break;
    }
    if (deadline.warning_due()) deadline.warn(text(centre(), " at ", address.text()));
    await_input(channel, deadline);
  }
  if (channel.open()) return channel;
  // A job that is still starting refuses newcomers, and may yet admit them.
  const bool refusal = channel.error() == EKEYREJECTED && (config_.size > 0 || channel.peer().size == 0);
  obstacle_ =
      channel.error() && channel.error() != EKEYREJECTED ? system_text(channel.error()) : "something listens there";
  target.refusals = refusal ? target.refusals + 1 : 0;
  if (target.refusals >= kMostRefusals) refused(address, channel.peer());
  return {};
}

void RendezvousDialler::refused(const Address& address, const Identity& by) {
  const std::string who = text(config_.size ? "the rank 0" : "the job", " at ", address.text());
  if (config_.mark && by.job == config_.mark)
    fail(TUTTI_ERR_SETTING, who, " does not have the key in this host's ", config_.key_file, "; ", kKeyFileRemedy);
  obstacle_ = text(who, config_.size ? " belongs to another job, or" : "", " has another TUTTI_SECRET");
  if (!config_.key_file.empty()) obstacle_ += text(" or key file; ", kKeyFileRemedy);
  if (config_.ports.size() <= 1) fail(TUTTI_ERR_SETTING, obstacle_);
  warn_once();  // this job's may yet come, at the next port
}

std::string RendezvousClient::hear(Channel& channel, size_t bytes, InitDeadline& deadline) {
  for (std::optional<Time> asked;; await_input(channel, deadline)) {
    channel.pump();
    if (const auto heard = channel.receive(); heard && !heard->empty()) {
      if ((*heard)[0] != TUTTI_OK) fail((*heard)[0], heard->substr(1));
      if (heard->size() != 1 + bytes) fail(TUTTI_ERR_SETTING, "rank 0 runs another version of Tutti");
      return heard->substr(1);
    }
    rendezvous::require_open(channel, 0);
    if (deadline.warning_due()) deadline.warn("the other ranks; rank 0, if it is running, says which are absent");
    try {
      if (deadline.spent() && !asked) {
        channel.send(rendezvous::frame(TUTTI_ERR_TIMEOUT, ""));
        asked = awake_time();
      }
    } catch (const Error& error) {
      channel.send(rendezvous::frame(error.status(), ""));
      throw;
    }
    if (asked && awake_time() - *asked > rendezvous::kLinger)
      fail(TUTTI_ERR_TIMEOUT, "rank 0 has stopped responding during init");
  }
}

std::string RendezvousClient::allgather(std::string_view mine) {
  channel_.send(rendezvous::frame(TUTTI_OK, mine));
  return hear(channel_, mine.size() * size(), deadline_);
}

}  // namespace tutti::core
