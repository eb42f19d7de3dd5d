#include "lib/bootstrap/rendezvous.h"

#include <map>

#include "lib/net/channel.h"
#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

// A frame starts with a status. After TUTTI_OK comes data. Otherwise, from rank 0 comes the verdict; another rank sends
// TUTTI_ERR_TIMEOUT to ask for one, or the reason why it is giving up.
constexpr size_t kLongestShare = 8192;
constexpr Duration kLinger = 1s;  // for ranks that are still starting to hear a verdict

std::string frame(tutti_status status, std::string_view body) { return text(static_cast<char>(status), body); }

// "rank 1, rank 4 and 12 more"
std::string rank_list(const std::vector<int>& ranks) {
  constexpr size_t kMostNamed = 16;
  std::string list;
  for (size_t i = 0; i < std::min(ranks.size(), kMostNamed); ++i) list += text(i ? ", rank " : "rank ", ranks[i]);
  return ranks.size() > kMostNamed ? text(list, " and ", ranks.size() - kMostNamed, " more") : list;
}

class RendezvousEnd : public Bootstrap {
 protected:
  explicit RendezvousEnd(RendezvousConfig config)
      : Bootstrap(config.rank, config.size), config_(std::move(config)), deadline_(config_.deadline) {}

  Identity identity() const { return {Purpose::rendezvous, rank(), size()}; }
  // Of a meeting at a host.
  std::string place() const {
    const std::string& host = config_.host;
    return text(host.find(':') == std::string::npos ? host : "[" + host + "]", ":", config_.ports.front(),
                config_.ports.size() > 1 ? text(" to ", config_.ports.back()) : "");
  }

  RendezvousConfig config_;
  InitDeadline& deadline_;
};

class RendezvousServer : public RendezvousEnd {
 public:
  explicit RendezvousServer(RendezvousConfig config) : RendezvousEnd(std::move(config)) {
    Descriptor listener = config_.listener ? std::move(config_.listener) : listen();
    if (const int code = errno; !listener)
      fail(TUTTI_ERR_RESOURCE, "rank 0 cannot listen at ", config_.host.empty() ? config_.addresses[0].text() : place(),
           ": ",
           code == EADDRINUSE
               ? "the port is taken, by another job or a second rank 0; choose another with TUTTI_RENDEZVOUS"
           : code == EADDRNOTAVAIL ? "that is not an address of its host"
                                   : system_text(code));
    acceptor_.emplace(std::move(listener), config_.key, identity(), kLongestShare);
  }

  std::string allgather(std::string_view mine) override {
    try {
      std::map<int, std::string> shares{{0, std::string(mine)}};
      while (!collect(shares)) rest();
      acceptor_.reset();
      claim_ = {};
      std::string all;
      for (const auto& [rank, share] : shares) {
        if (share.size() != mine.size()) fail(TUTTI_ERR_SETTING, "rank ", rank, " runs another version of Tutti");
        all += share;
      }
      hand_out(frame(TUTTI_OK, all));
      return all;
    } catch (const Error& error) {
      announce(error);
      throw;
    }
  }

 private:
  Descriptor listen() {
    if (config_.host.empty()) return listen_at(config_.addresses[0]);
    // A second rank 0 with the same key must not just take the next port, where it would share the ranks with this one.
    if (config_.ports.size() > 1) {
      claim_ = listen_at(Address(text("tutti-root-", short_digest(text(place(), bytes_of(config_.key))))));
      if (!claim_ && errno == EADDRINUSE) return {};
    }
    for (const uint16_t port : config_.ports)
      if (Descriptor listener = listen_as(config_.host, port); listener || errno != EADDRINUSE) return listener;
    return {};
  }

  // To a few ranks at a time: a copy for each at once would be memory in the square of their number.
  void hand_out(const std::string& frame) {
    constexpr size_t kAtOnce = 8;
    std::vector<decltype(clients_)::iterator> reading;
    for (auto next = clients_.begin();;) {
      std::erase_if(reading, [](auto client) { return client->second.pump(), client->second.flushed(); });
      for (; next != clients_.end() && reading.size() < kAtOnce; ++next)
        if (next->second.send(frame); !next->second.flushed()) reading.push_back(next);
      if (reading.empty()) return;
      if (deadline_.spent()) fail(TUTTI_ERR_TIMEOUT, "rank ", reading[0]->first, " has stopped reading");
      std::vector<pollfd> writable;
      writable.reserve(reading.size());
      for (const auto client : reading) writable.push_back({client->second.socket().get(), POLLOUT});
      wait_for(writable, deadline_.hooks.nap());
    }
  }

  void rest() {
    std::vector<pollfd> interests;
    if (acceptor_) acceptor_->add_interests(interests);
    for (const auto& client : clients_) interests.push_back(client.second.interest());
    wait_for(interests, deadline_.hooks.nap());
  }

  void seat(std::list<Channel> callers) {
    std::string clash;
    for (Channel& caller : callers) {
      const Identity who = caller.peer();
      keep_alive(caller.socket(), config_.settings.keepalive);
      if (who.size != size())
        clash = text("rank ", who.rank, " has a job size of ", who.size, " and rank 0 has ", size(),
                     "; check TUTTI_SIZE, and that two jobs do not share a port");
      else if (who.rank <= 0 || who.rank >= size() || clients_.contains(who.rank))
        clash = text("rank ", who.rank, " came twice; check TUTTI_RANK, and that two jobs do not share a port");
      const int place = clash.empty() ? who.rank : -1 - static_cast<int>(clients_.size());
      clients_.emplace(place, std::move(caller));
    }
    if (!clash.empty()) fail(TUTTI_ERR_SETTING, clash);
  }

  bool collect(std::map<int, std::string>& shares) {
    if (acceptor_) seat(acceptor_->admit());
    bool over = deadline_.spent();
    for (auto& [rank, client] : clients_) {
      client.pump();
      while (const auto heard = client.receive()) {
        if (heard->empty() || (*heard)[0] == TUTTI_ERR_TIMEOUT)
          over = true;
        else if ((*heard)[0] != TUTTI_OK)
          fail(TUTTI_ERR_ABORTED, "rank ", rank, " gave up during init");
        else
          shares[rank] = heard->substr(1);
      }
      if (client.closed())
        fail(TUTTI_ERR_PEER, "rank ", rank, client.error() == ETIMEDOUT ? " fell silent" : " exited", " during init");
    }
    if (std::ssize(shares) == size() && !over) return true;
    std::vector<int> absent;
    const bool warns = deadline_.warning_due();
    for (int rank = 1; (over || warns) && rank < size(); ++rank)
      if (!shares.contains(rank)) absent.push_back(rank);
    if (warns) deadline_.warn(rank_list(absent));
    if (!over || absent.empty()) return over;
    const int strangers = acceptor_ ? acceptor_->turned_away() : 0;
    fail(TUTTI_ERR_TIMEOUT, rank_list(absent), " did not join within ", duration_text(Clock::now() - deadline_.start),
         strangers ? "; callers with another TUTTI_SECRET or of another job were turned away" : "");
  }

  void announce(const Error& error) {
    const bool own_doing = error.status() == TUTTI_ERR_ABORTED && std::string_view(error.what()).starts_with("this");
    const std::string whose = error.status() == TUTTI_ERR_RESOURCE ? "rank 0 cannot start: " : "";
    const std::string verdict = frame(error.status(), own_doing ? "rank 0 gave up during init" : whose + error.what());
    for (auto& client : clients_) client.second.send(verdict);
    if (own_doing || error.status() == TUTTI_ERR_TIMEOUT) return;
    size_t told = std::exchange(clients_, {}).size() + 1;
    for (const Time end = Clock::now() + kLinger; acceptor_ && told < static_cast<size_t>(size()) && Clock::now() < end;
         rest())
      for (Channel& caller : acceptor_->admit()) caller.send(verdict), ++told;
  }

  Descriptor claim_;
  std::optional<Acceptor> acceptor_;
  std::map<int, Channel> clients_;
};

class RendezvousClient : public RendezvousEnd {
 public:
  explicit RendezvousClient(RendezvousConfig config) : RendezvousEnd(std::move(config)) {
    for (int round = 1;; ++round) {
      if (!config_.host.empty() && Clock::now() >= next_look_) find_host();
      for (const Address& address : config_.addresses)
        if (call(address)) return;
      if (deadline_.warning_due()) deadline_.warn(text("rank 0 at ", whereabouts(), " (", obstacle_, ")"));
      if (deadline_.spent())
        fail(TUTTI_ERR_TIMEOUT, "rank 0 did not answer at ", whereabouts(), " within ",
             duration_text(deadline_.timeout), " (", obstacle_, "); ", config_.advice);
      wait_for({}, std::min<Duration>(deadline_.hooks.nap(), 1ms * round));
    }
  }

  std::string allgather(std::string_view mine) override {
    channel_->send(frame(TUTTI_OK, mine));
    for (std::optional<Time> asked;; rest()) {
      channel_->pump();
      if (const auto heard = channel_->receive(); heard && !heard->empty()) {
        if ((*heard)[0] != TUTTI_OK) fail((*heard)[0], heard->substr(1));
        if (heard->size() != 1 + mine.size() * size()) fail(TUTTI_ERR_SETTING, "rank 0 runs another version of Tutti");
        return heard->substr(1);
      }
      if (channel_->closed())
        fail(TUTTI_ERR_PEER, "rank 0", channel_->error() == ETIMEDOUT ? " fell silent" : " exited", " during init");
      if (deadline_.warning_due()) deadline_.warn("the other ranks; rank 0, if it is running, says which are absent");
      if (spent() && !asked) {
        channel_->send(frame(TUTTI_ERR_TIMEOUT, ""));
        asked = Clock::now();
      }
      if (asked && Clock::now() - *asked > kLinger)
        fail(TUTTI_ERR_TIMEOUT, "rank 0 has stopped responding during init");
    }
  }

  IpAddress own_address() const override { return local_address(channel_->socket()); }
  IpAddress root_address() const override { return remote_address(channel_->socket()); }

 private:
  bool spent() {
    try {
      return deadline_.spent();
    } catch (const Error& error) {
      channel_->send(frame(error.status(), ""));
      throw;
    }
  }

  void rest() {
    pollfd interest = channel_->interest();
    wait_for({&interest, 1}, deadline_.hooks.nap());
  }

  std::string whereabouts() const {
    if (!config_.host.empty()) return place();
    std::string list;
    for (const Address& address : config_.addresses) list += text(list.empty() ? "" : " or ", address.text());
    return list;
  }

  // Kubernetes creates a pod's name some time after the pod. A misspelt one looks the same, so that gets a warning.
  void find_host() {
    constexpr Duration kBetweenLooks = 1s, kQuietFor = 5s;
    std::string why;
    const auto found = look_up(config_.host, why);
    next_look_ = Clock::now() + kBetweenLooks;
    if (!found.empty()) config_.addresses.clear();
    for (const uint16_t port : config_.ports)
      for (const IpAddress& address : found) config_.addresses.emplace_back(address.with_port(port));
    if (!config_.addresses.empty()) return;
    obstacle_ = text("cannot find the rendezvous host \"", config_.host, "\": ", why);
    if (Clock::now() - deadline_.start > kQuietFor) warn_once(obstacle_);
  }

  void warn_once(const std::string& what) {
    if (!std::exchange(warned_, true)) deadline_.log.warn(what, "; still trying");
  }

  // An address that swallows packets, or a stranger that says nothing, must not keep this rank from the next. Rank 0
  // may only be slow, so each such try is longer than the last.
  void await_greeting(const Address& address) {
    const bool only_one = config_.addresses.size() == 1 && (config_.host.empty() || is_literal(config_.host));
    const Time end = Clock::now() + (only_one ? kForever : try_for_);
    for (channel_->pump(); !channel_->open() && !channel_->closed() && !deadline_.spent(); channel_->pump()) {
      if (!channel_->proved() && Clock::now() > end) return void(try_for_ = std::min<Duration>(try_for_ * 3 / 2, 8s));
      if (deadline_.warning_due()) deadline_.warn("rank 0 at " + address.text());
      rest();
    }
  }

  bool call(const Address& address) {
    channel_.reset();
    Descriptor socket = dial(address);
    if (!socket && (errno == EMFILE || errno == ENFILE)) fail_system("open a socket");
    if (!socket) return obstacle_ = system_text(errno), false;
    keep_alive(socket, config_.settings.keepalive);
    channel_.emplace(std::move(socket), config_.key, identity(), true, kLongestShare * size());
    await_greeting(address);
    if (channel_->open()) return true;
    if (channel_->error())
      obstacle_ = system_text(channel_->error());
    else if (channel_->closed() || remote_address(channel_->socket()) || address.local())
      obstacle_ = "something listens there";
    else if (obstacle_.empty())
      obstacle_ = "nothing came back";
    if (!channel_->proved() || !channel_->closed() || ++refusals_ < 3) return false;
    obstacle_ = text("the rank 0 at ", address.text(), " belongs to another job, or has another TUTTI_SECRET");
    if (config_.ports.size() <= 1) fail(TUTTI_ERR_SETTING, obstacle_);
    warn_once(obstacle_);  // this job's may yet come, at the next port
    return false;
  }

  std::optional<Channel> channel_;
  std::string obstacle_;
  Time next_look_{};
  Duration try_for_ = 500ms;
  int refusals_ = 0;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Bootstrap> meet(RendezvousConfig config) {
  if (config.rank == 0) return std::make_unique<RendezvousServer>(std::move(config));
  return std::make_unique<RendezvousClient>(std::move(config));
}

}  // namespace tutti::core
