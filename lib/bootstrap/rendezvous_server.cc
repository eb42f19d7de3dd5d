#include "lib/bootstrap/rendezvous_server.h"

#include "lib/bootstrap/key_file.h"
#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

// "rank 1, rank 4 and 12 more"
std::string rank_list(const std::vector<int>& ranks) {
  constexpr size_t kMostNamed = 16;
  std::string list;
  for (size_t i = 0; i < std::min(ranks.size(), kMostNamed); ++i) list += text(i ? ", rank " : "rank ", ranks[i]);
  return ranks.size() > kMostNamed ? text(list, " and ", ranks.size() - kMostNamed, " more") : list;
}

// Its callers say which ranks they are.
class RendezvousRoot final : public Bootstrap, RendezvousServer {
 public:
  explicit RendezvousRoot(RendezvousConfig config)
      : Bootstrap(0, config.size), RendezvousServer(std::move(config), {}) {}

  std::string allgather(std::string_view mine) override {
    try {
      std::string all = std::string(mine) + collect(mine.size());
      distribute(all);
      return all;
    } catch (const Error& error) {
      give_up(error);
      throw;
    }
  }

 private:
  void admit_callers() override {
    if (!acceptor_) return;
    std::string clash;
    for (Channel& caller : admit()) {
      const Identity who = caller.peer();
      if (who.size != size())
        clash = text("rank ", who.rank, " has a job size of ", who.size, " and rank 0 has ", size(),
                     "; check TUTTI_SIZE, and that two jobs do not share a port");
      else if (who.rank <= 0 || who.rank >= size() || clients_.contains(who.rank))
        clash = text("rank ", who.rank, " came twice; check TUTTI_RANK, and that two jobs do not share a port");
      const int place = clash.empty() ? who.rank : -1 - static_cast<int>(clients_.size());
      clients_.emplace(place, std::move(caller));
    }
    if (!clash.empty()) fail(TUTTI_ERR_SETTING, clash);
    if (const auto& lookalike = acceptor_->lookalike()) check_key_files(lookalike->rank);
  }

  // A rank that has another key file will never get in. The wait is for its own next try, after a damaged handshake,
  // and for the true rank, if that was an impostor.
  void check_key_files(int rank) {
    if (rank <= 0 || rank >= size() || clients_.contains(rank)) return refused_at_.reset();
    if (!refused_at_) refused_at_ = awake_time();
    if (awake_time() - *refused_at_ > rendezvous::kLinger)
      fail(TUTTI_ERR_SETTING, "rank ", rank, " does not have the key in rank 0's ", config_.key_file, "; ",
           kKeyFileRemedy);
  }

  void give_up(const Error& error) {
    const std::string whose = error.status() == TUTTI_ERR_RESOURCE ? "rank 0 cannot start: " : "";
    const std::string why = interrupted_ ? "rank 0 gave up during init" : whose + error.what();
    announce(error.status(), why);
    if (interrupted_ || error.status() == TUTTI_ERR_TIMEOUT) return;
    int told = static_cast<int>(std::exchange(clients_, {}).size()) + 1;
    for (const Time end = Clock::now() + rendezvous::kLinger; acceptor_ && told < size() && Clock::now() < end; rest())
      for (Channel& caller : admit()) caller.send(rendezvous::frame(error.status(), why)), ++told;
  }

  std::optional<Time> refused_at_;
};

}  // namespace

RendezvousServer::RendezvousServer(RendezvousConfig config, std::function<void()> check)
    : config_(std::move(config)), end_(config_.size), check_(std::move(check)) {
  Descriptor listener = config_.listener ? std::move(config_.listener) : listen();
  if (const int code = errno; !listener)
    fail(TUTTI_ERR_RESOURCE, "rank 0 cannot listen ", config_.size ? "at " : "for newcomers at ", config_.place(), ": ",
         code == EADDRINUSE
             ? "the port is taken, by another job or a second rank 0; choose another with TUTTI_RENDEZVOUS"
         : code == EADDRNOTAVAIL ? "that is not an address of its host"
                                 : system_text(code));
  acceptor_.emplace(std::move(listener), config_.key, config_.identity(), rendezvous::kLongestShare);
}

Descriptor RendezvousServer::listen() {
  if (config_.ports.empty()) return listen_at(config_.addresses[0]);
  // A second rank 0 of the job must not just take the next port, where it would share the ranks with this one.
  if (config_.ports.size() > 1) {
    claim_ = listen_at(Address(text("tutti-root-", geteuid(), "-", short_digest(config_.place() + config_.job))));
    if (!claim_ && errno == EADDRINUSE) return {};
  }
  for (const uint16_t port : config_.ports) {
    Descriptor listener = config_.hosts.size() == 1 ? listen_as(config_.hosts[0], port) : listen_anywhere(port);
    // The host that a running job was given may have left it since.
    if (!listener && errno == EADDRNOTAVAIL && config_.size == 0) listener = listen_anywhere(port);
    if (listener || errno != EADDRINUSE) return listener;
  }
  return {};
}

std::list<Channel> RendezvousServer::admit() {
  std::list<Channel> callers = acceptor_ ? acceptor_->admit() : std::list<Channel>();
  for (const Channel& caller : callers) keep_alive(caller.socket(), config_.settings.keepalive);
  return callers;
}

bool RendezvousServer::spent() try { return config_.deadline.spent(); } catch (const Error&) {
  interrupted_ = true;
  throw;
}

void RendezvousServer::nap(std::span<pollfd> interests) {
  if (check_) check_();
  wait_for(interests, check_ ? 1ms : config_.deadline.hooks.nap());
}

void RendezvousServer::rest() {
  std::vector<pollfd> interests;
  if (acceptor_) acceptor_->add_interests(interests);
  for (const auto& client : clients_) interests.push_back(client.second.interest());
  nap(interests);
}

// True once it has them all.
bool RendezvousServer::take_shares(std::map<int, std::string>& shares) {
  InitDeadline& deadline = config_.deadline;
  admit_callers();
  bool over = spent();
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
    rendezvous::require_open(client, rank);
  }
  if (std::ssize(shares) == end_ - first_) return true;
  std::vector<int> absent;
  const bool warns = deadline.warning_due();
  for (int rank = first_; (over || warns) && rank < end_; ++rank)
    if (!shares.contains(rank)) absent.push_back(rank);
  if (warns) deadline.warn(rank_list(absent));
  if (!over) return false;
  const int strangers = acceptor_ ? acceptor_->turned_away() : 0;
  fail(TUTTI_ERR_TIMEOUT, rank_list(absent), " did not join within ", duration_text(deadline.waited()),
       strangers ? "; callers with another TUTTI_SECRET or key file, or of another job, were turned away" : "");
}

std::string RendezvousServer::collect(size_t share_bytes) {
  std::map<int, std::string> shares;
  while (!take_shares(shares)) rest();
  acceptor_.reset();
  claim_ = {};
  std::string all;
  for (const auto& [rank, share] : shares) {
    if (share.size() != share_bytes) fail(TUTTI_ERR_SETTING, "rank ", rank, " runs another version of Tutti");
    all += share;
  }
  return all;
}

// To a few ranks at a time: a copy for each at once would be memory in the square of their number.
void RendezvousServer::distribute(std::string_view all) {
  constexpr size_t kAtOnce = 8;
  const std::string frame = rendezvous::frame(TUTTI_OK, all);
  std::vector<decltype(clients_)::iterator> reading;
  for (auto next = clients_.begin();;) {
    std::erase_if(reading, [](auto client) { return client->second.pump(), client->second.flushed(); });
    for (; next != clients_.end() && reading.size() < kAtOnce; ++next)
      if (next->second.send(frame); !next->second.flushed()) reading.push_back(next);
    if (reading.empty()) return;
    if (spent()) fail(TUTTI_ERR_TIMEOUT, "rank ", reading[0]->first, " has stopped reading");
    std::vector<pollfd> writable;
    writable.reserve(reading.size());
    for (const auto client : reading) writable.push_back({client->second.socket().get(), POLLOUT});
    nap(writable);
  }
}

void RendezvousServer::announce(tutti_status status, std::string_view why) {
  for (auto& client : clients_) client.second.send(rendezvous::frame(status, why));
}

std::unique_ptr<Bootstrap> make_rendezvous_root(RendezvousConfig config) {
  return std::make_unique<RendezvousRoot>(std::move(config));
}

}  // namespace tutti::core
