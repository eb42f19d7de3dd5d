#include "lib/bootstrap/join_listener.h"

#include <cstring>

#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

// A newcomer's frames are its shares. The door's start with a status: after TUTTI_OK come a seat, then the result of
// each round, and last nothing, which admits it. After any other comes the reason why it is turned away.
struct Seating {
  int32_t rank, size;
};
constexpr size_t kLongestSeatedShare = 8192, kLongestRound = size_t{1} << 30;
constexpr Identity kAtTheDoor{Purpose::rendezvous, 0, 0};  // no job has the size 0
constexpr Duration kBetweenKnocks = 5ms;

std::string door_frame(tutti_status status, std::string_view body) { return text(static_cast<char>(status), body); }

// Not the launcher's name for the job, which a newcomer does not share.
Key door_key(const Settings& settings) {
  if (settings.secret.empty())
    fail(TUTTI_ERR_SETTING, "a job admits newcomers by its secret; give the job and them the same TUTTI_SECRET");
  return digest("door\n" + settings.secret);
}

Endpoint find_door(const std::string& place) {
  if (place.empty())
    fail(TUTTI_ERR_SETTING, "newcomers need a place to meet the job; set TUTTI_RENDEZVOUS to host:port of its rank 0");
  return parse_endpoint("TUTTI_RENDEZVOUS", place);
}

}  // namespace

JoinListener::JoinListener(const std::string& place, const Settings& settings, std::function<void()> check)
    : deadline_(settings.keepalive), check_(std::move(check)) {
  const Key key = door_key(settings);
  const Endpoint endpoint = find_door(place);
  Descriptor listener = listen_as(endpoint.host, endpoint.port);
  if (const int code = errno; !listener)
    fail(TUTTI_ERR_RESOURCE, "cannot listen for newcomers at ", place, ": ", system_text(code));
  acceptor_.emplace(std::move(listener), key, kAtTheDoor, kLongestSeatedShare);
}

void JoinListener::rest() {
  check_();
  std::vector<pollfd> interests;
  if (acceptor_) acceptor_->add_interests(interests);
  for (const Channel& newcomer : newcomers_)
    if (acceptor_ || !newcomer.flushed()) interests.push_back(newcomer.interest());
  wait_for(interests, 1ms);
}

int JoinListener::take_callers(int most, Time end) {
  for (;; rest()) {
    newcomers_.splice(newcomers_.end(), acceptor_->admit());
    newcomers_.remove_if([](Channel& newcomer) { return newcomer.pump(), newcomer.receive() || newcomer.closed(); });
    while (std::ssize(newcomers_) > most) newcomers_.pop_back();
    if (std::ssize(newcomers_) == most || Clock::now() >= end) return static_cast<int>(newcomers_.size());
  }
}

void JoinListener::seat(int first) {
  acceptor_.reset();
  first_ = first;
  Seating seating{first, first + static_cast<int>(newcomers_.size())};
  for (Channel& newcomer : newcomers_) {
    newcomer.send(door_frame(TUTTI_OK, bytes_of(seating)));
    ++seating.rank;
  }
}

void JoinListener::await(Channel& newcomer, int rank, const std::function<bool()>& done) {
  for (const Time end = Clock::now() + deadline_; newcomer.pump(), !done(); rest()) {
    if (newcomer.closed()) fail(TUTTI_ERR_PEER, "the newcomer that was to be rank ", rank, " exited or gave up");
    if (Clock::now() > end)
      fail(TUTTI_ERR_TIMEOUT, "the newcomer that was to be rank ", rank, " was silent for ", duration_text(deadline_));
  }
}

std::string JoinListener::collect(size_t share_bytes) {
  std::string shares;
  for (int rank = first_; Channel & newcomer : newcomers_) {
    std::optional<std::string> share;
    await(newcomer, rank, [&] { return (share = newcomer.receive()).has_value(); });
    if (share->size() != share_bytes) fail(TUTTI_ERR_SETTING, "rank ", rank, " runs another version of Tutti");
    shares += *share;
    ++rank;
  }
  return shares;
}

void JoinListener::distribute(std::string_view all) {
  for (Channel& newcomer : newcomers_) newcomer.send(door_frame(TUTTI_OK, all));
  for (int rank = first_; Channel & newcomer : newcomers_) await(newcomer, rank++, [&] { return newcomer.flushed(); });
}

void JoinListener::admit() {
  for (Channel& newcomer : newcomers_) newcomer.send(door_frame(TUTTI_OK, ""));
}

void JoinListener::turn_away(const Error& why) {
  for (Channel& newcomer : newcomers_) newcomer.send(door_frame(why.status(), why.what()));
}

class JoinClient::Seat final : public Bootstrap {
 public:
  Seat(JoinClient& newcomer, Seating seating) : Bootstrap(seating.rank, seating.size), newcomer_(newcomer) {}

  std::string allgather(std::string_view mine) override {
    newcomer_.channel_->send(mine);
    std::string all = newcomer_.hear();
    if (all.size() != mine.size() * size()) fail(TUTTI_ERR_SETTING, "rank 0 runs another version of Tutti");
    return all;
  }

  IpAddress own_address() const override { return local_address(newcomer_.channel_->socket()); }
  IpAddress root_address() const override { return remote_address(newcomer_.channel_->socket()); }

 private:
  JoinClient& newcomer_;
};

JoinClient::JoinClient(const Settings& settings, const Hooks& hooks)
    : settings_(settings),
      key_(door_key(settings)),
      deadline_{hooks, settings.timeout, settings.stall_warning, {settings.log, -1}} {}

bool JoinClient::spent() {
  if (deadline_.warning_due()) deadline_.warn("a job at " + settings_.rendezvous + " to admit this process");
  return deadline_.spent();
}

void JoinClient::rest() {
  if (spent())
    fail(TUTTI_ERR_TIMEOUT, "no job at ", settings_.rendezvous, " admitted this process within ",
         duration_text(deadline_.timeout),
         "; check that its ranks call tutti_grow, and that its rank 0 is on that host");
  pollfd interest = channel_ ? channel_->interest() : pollfd{-1};
  wait_for({&interest, 1}, std::min(kBetweenKnocks, deadline_.hooks.nap()));
}

// One attempt. Gives the errno that ended it.
int JoinClient::call(const Address& address) {
  channel_.reset();
  Descriptor socket = dial(address);
  if (!socket) return errno;
  keep_alive(socket, settings_.keepalive);
  channel_.emplace(std::move(socket), key_, kAtTheDoor, true, kLongestRound);
  for (channel_->pump(); !channel_->open() && !channel_->closed(); channel_->pump()) rest();
  return channel_->error();
}

// A door that shuts during the handshake looks like one that refuses the proof, but not several times in a row.
void JoinClient::dial_door() {
  const Endpoint door = find_door(settings_.rendezvous);
  std::string why;
  const std::vector<IpAddress> addresses = look_up(door.host, why);
  if (addresses.empty()) fail(TUTTI_ERR_SETTING, "cannot find the job's host, ", door.host, ": ", why);
  std::vector<int> refusals(addresses.size());
  for (size_t index = 0;; index = (index + 1) % addresses.size(), rest()) {
    const int code = call(Address(addresses[index].with_port(door.port)));
    if (channel_ && channel_->open()) return;
    if (code == EMFILE || code == ENFILE) fail_system("open a socket", code);
    const bool refused = channel_ && channel_->proved() && channel_->peer().size == kAtTheDoor.size;
    refusals[index] = refused ? refusals[index] + 1 : 0;
    if (refusals[index] == 5) fail(TUTTI_ERR_SETTING, "the job at ", settings_.rendezvous, " has another TUTTI_SECRET");
  }
}

std::string JoinClient::hear() {
  for (;; rest()) {
    channel_->pump();
    if (const auto heard = channel_->receive(); heard && !heard->empty()) {
      if ((*heard)[0] != TUTTI_OK) fail((*heard)[0], heard->substr(1));
      return heard->substr(1);
    }
    if (channel_->closed()) fail(TUTTI_ERR_PEER, "the job's rank 0 hung up before it had admitted this process");
  }
}

std::unique_ptr<Bootstrap> JoinClient::take_seat() {
  dial_door();
  const std::string heard = hear();
  Seating seating{};
  if (heard.size() != sizeof seating) fail(TUTTI_ERR_SETTING, "rank 0 runs another version of Tutti");
  std::memcpy(&seating, heard.data(), sizeof seating);
  return std::make_unique<Seat>(*this, seating);
}

void JoinClient::await_admission() { hear(); }

bool JoinClient::may_try_again(const Error& error) {
  channel_.reset();
  const bool own = error.status() == TUTTI_ERR_SETTING || error.status() == TUTTI_ERR_RESOURCE ||
                   std::string_view(error.what()).starts_with("this rank");
  if (own || spent()) return false;
  deadline_.log.info("trying again to join: ", error.what());
  return true;
}

}  // namespace tutti::core
