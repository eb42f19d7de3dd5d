#include "lib/bootstrap/rendezvous.h"

#include <map>

#include "lib/net/channel.h"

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

class Party : public Bootstrap {
 protected:
  explicit Party(const Meeting& meeting)
      : Bootstrap(meeting.rank, meeting.size),
        meeting_(meeting),
        patience_{meeting.hooks,
                  meeting.settings.timeout,
                  meeting.settings.stall_warning,
                  {meeting.settings.log, meeting.rank}} {}

  Identity identity() const { return {Purpose::rendezvous, rank(), size()}; }

  Meeting meeting_;
  Patience patience_;
};

class Host : public Party {
 public:
  explicit Host(const Meeting& meeting) : Party(meeting) {
    for (const Address& address : meeting.listen_at) {
      if (Descriptor listener = listen_at(address)) {
        acceptor_.emplace(std::move(listener), meeting.key, identity(), kLongestShare);
        return;
      }
      if (errno == EADDRINUSE) break;
    }
    const int code = errno;
    fail(TUTTI_ERR_RESOURCE, "rank 0 cannot listen at ", meeting.addresses[0].text(), ": ",
         code == EADDRINUSE
             ? "the port is taken, by another job or a second rank 0; choose another with TUTTI_RENDEZVOUS"
         : code == EADDRNOTAVAIL ? "that is not an address of its host"
                                 : system_text(code));
  }

  std::string allgather(std::string_view mine) override {
    try {
      std::map<int, std::string> shares{{0, std::string(mine)}};
      while (!collect(shares)) rest();
      acceptor_.reset();
      std::string all;
      for (const auto& [rank, share] : shares) {
        if (share.size() != mine.size()) fail(TUTTI_ERR_SETTING, "rank ", rank, " runs another version of Tutti");
        all += share;
      }
      for (auto& guest : guests_) guest.second.send(frame(TUTTI_OK, all));
      for (auto& [rank, guest] : guests_) {
        for (guest.pump(); !guest.flushed(); guest.pump()) {
          if (patience_.spent()) fail(TUTTI_ERR_TIMEOUT, "rank ", rank, " has stopped reading");
          pollfd writable{guest.socket().get(), POLLOUT};
          wait_for({&writable, 1}, patience_.hooks.nap());
        }
      }
      return all;
    } catch (const Error& error) {
      announce(error);
      throw;
    }
  }

 private:
  void rest() {
    std::vector<pollfd> interests;
    if (acceptor_) acceptor_->add_interests(interests);
    for (const auto& guest : guests_) interests.push_back(guest.second.interest());
    wait_for(interests, patience_.hooks.nap());
  }

  void seat(std::list<Channel> callers) {
    std::string clash;
    for (Channel& caller : callers) {
      const Identity who = caller.peer();
      keep_alive(caller.socket(), meeting_.settings.keepalive);
      if (who.size != size())
        clash = text("rank ", who.rank, " has a job size of ", who.size, " and rank 0 has ", size(),
                     "; check TUTTI_SIZE, and that two jobs do not share a port");
      else if (who.rank <= 0 || who.rank >= size() || guests_.contains(who.rank))
        clash = text("rank ", who.rank, " came twice; check TUTTI_RANK, and that two jobs do not share a port");
      const int place = clash.empty() ? who.rank : -1 - static_cast<int>(guests_.size());
      guests_.emplace(place, std::move(caller));
    }
    if (!clash.empty()) fail(TUTTI_ERR_SETTING, clash);
  }

  bool collect(std::map<int, std::string>& shares) {
    if (acceptor_) seat(acceptor_->admit());
    bool over = patience_.spent();
    for (auto& [rank, guest] : guests_) {
      guest.pump();
      while (const auto heard = guest.receive()) {
        if (heard->empty() || (*heard)[0] == TUTTI_ERR_TIMEOUT)
          over = true;
        else if ((*heard)[0] != TUTTI_OK)
          fail(TUTTI_ERR_ABORTED, "rank ", rank, " gave up during init");
        else
          shares[rank] = heard->substr(1);
      }
      if (guest.closed())
        fail(TUTTI_ERR_PEER, "rank ", rank, guest.error() == ETIMEDOUT ? " fell silent" : " exited", " during init");
    }
    if (std::ssize(shares) == size() && !over) return true;
    std::vector<int> absent;
    const bool warns = patience_.warning_due();
    for (int rank = 1; (over || warns) && rank < size(); ++rank)
      if (!shares.contains(rank)) absent.push_back(rank);
    if (warns) patience_.warn(rank_list(absent));
    if (!over || absent.empty()) return over;
    const int strangers = acceptor_ ? acceptor_->turned_away() : 0;
    fail(TUTTI_ERR_TIMEOUT, rank_list(absent), " did not join within ", duration_text(Clock::now() - patience_.start),
         strangers ? "; callers with another TUTTI_SECRET or of another job were turned away" : "");
  }

  void announce(const Error& error) {
    const bool own_doing = error.status() == TUTTI_ERR_ABORTED && std::string_view(error.what()).starts_with("this");
    const std::string whose = error.status() == TUTTI_ERR_RESOURCE ? "rank 0 cannot start: " : "";
    const std::string verdict = frame(error.status(), own_doing ? "rank 0 gave up during init" : whose + error.what());
    for (auto& guest : guests_) guest.second.send(verdict);
    if (own_doing || error.status() == TUTTI_ERR_TIMEOUT) return;
    size_t told = std::exchange(guests_, {}).size() + 1;
    for (const Time end = Clock::now() + kLinger; acceptor_ && told < static_cast<size_t>(size()) && Clock::now() < end;
         rest())
      for (Channel& caller : acceptor_->admit()) caller.send(verdict), ++told;
  }

  std::optional<Acceptor> acceptor_;
  std::map<int, Channel> guests_;
};

class Guest : public Party {
 public:
  explicit Guest(const Meeting& meeting) : Party(meeting) {
    int refusals = 0;
    for (size_t attempt = 0; !channel_ || !channel_->open(); ++attempt) {
      const Address& address = meeting.addresses[attempt % meeting.addresses.size()];
      const int code = call(address);
      if (channel_ && channel_->open()) break;
      if (code == EMFILE || code == ENFILE) fail_system("open a socket", code);
      if (channel_ && channel_->proved() && ++refusals == 3)
        fail(TUTTI_ERR_SETTING, "the rank 0 at ", address.text(),
             " belongs to another job, or has another TUTTI_SECRET");
      if (patience_.spent())
        fail(TUTTI_ERR_TIMEOUT, "rank 0 did not answer at ", address.text(), " within ",
             duration_text(patience_.timeout), " (", code ? system_text(code) : "something listens there",
             "); check that it has started, and TUTTI_RENDEZVOUS");
      wait_for({}, std::min<Duration>(patience_.hooks.nap(), 1ms * (attempt + 1)));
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
      if (patience_.warning_due()) patience_.warn("the other ranks; rank 0, if it is running, says which are absent");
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
      return patience_.spent();
    } catch (const Error& error) {
      channel_->send(frame(error.status(), ""));
      throw;
    }
  }

  void rest() {
    pollfd interest = channel_->interest();
    wait_for({&interest, 1}, patience_.hooks.nap());
  }

  // One attempt. Gives the errno that ended it.
  int call(const Address& address) {
    if (patience_.warning_due()) patience_.warn("rank 0 at " + address.text());
    channel_.reset();
    Descriptor socket = dial(address);
    if (!socket) return errno;
    keep_alive(socket, meeting_.settings.keepalive);
    channel_.emplace(std::move(socket), meeting_.key, identity(), true, kLongestShare * size());
    for (channel_->pump(); !channel_->open() && !channel_->closed() && !patience_.spent(); channel_->pump()) {
      if (patience_.warning_due()) patience_.warn("rank 0 at " + address.text());
      rest();
    }
    return channel_->error();
  }

  std::optional<Channel> channel_;
};

}  // namespace

std::unique_ptr<Bootstrap> host_rendezvous(const Meeting& meeting) { return std::make_unique<Host>(meeting); }
std::unique_ptr<Bootstrap> join_rendezvous(const Meeting& meeting) { return std::make_unique<Guest>(meeting); }

}  // namespace tutti::core
