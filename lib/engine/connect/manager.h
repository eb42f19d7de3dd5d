// Gives each peer the best link that works: at first, after one has failed, and when a better path has come back.
//
// An attempt is one handshake over a fresh socket, after which each end gives its verdict on the control plane. A link
// is used only if both are good. The higher rank of the pair leads: it decides what is tried, and when to give up.
// A link that is replaced is ended by a Handover: before the attempts if it has failed, and else after the one that
// succeeds.
#pragma once

#include <map>
#include <set>

#include "lib/engine/connect/handover.h"

namespace tutti::core {

// The transports that may reach a rank, best first. Both ends have the same list.
class TransportOptions {
 public:
  virtual unsigned count(int rank) const = 0;
  virtual Transport& transport(int rank, unsigned option) = 0;
  // Has both ends get a socket.
  virtual void dial(int rank, unsigned option) = 0;
  virtual void use(int rank, unsigned option) = 0;
  virtual const char* name(int rank) const = 0;  // of the one in use

 protected:
  ~TransportOptions() = default;
};

class ConnectionManager {
 public:
  // What a pair uses now.
  struct Path {
    std::string ends;
    std::string fallback;  // why it is not the best, or empty
  };

  ConnectionManager(Mesh& mesh, const Roster& roster, TransportOptions& options, const Network& network,
                    size_t max_payload, Log log)
      : mesh_(mesh),
        roster_(roster),
        options_(options),
        network_(network),
        peers_(network.peers),
        max_payload_(max_payload),
        log_(log) {}

  Path path(int rank) const;

  void adopt(int rank, LinkSocket socket);
  void on(int rank, const message::Try& next);
  void on(int rank, const message::Verdict& verdict);
  void on(int rank, const message::GiveUp& give_up);
  template <class Message>
  requires requires(Handover& handover, const Message& message) { handover.on(message); }
  void on(int rank, const Message& message) {
    Pair* pair = find(rank);
    // Only the last message of a handover comes after the old link has gone.
    if (!pair || !pair->peer.link || (!pair->peer.link->recovery() && !std::is_same_v<Message, message::Recovered>))
      return;
    if constexpr (std::is_same_v<Message, message::Halted>) retire(*pair, message.why, "it reports: ");
    if (pair->handover) continue_handover(*pair, [&] { pair->handover->on(message); });
  }

  // Whether progress() is due often. Otherwise every few seconds will do.
  bool pending() const { return !busy_.empty() || !peers_.broken.empty(); }
  void progress();
  // Adds the peers that may lack something which this rank has sent on a link that has failed.
  void add_handovers(std::vector<Peer*>& owed) const;
  // For a rank that has died or left.
  void forget(int rank) noexcept;
  void close() noexcept;

 private:
  struct PathChoice {
    unsigned option = 0, round = 0;
    auto operator<=>(const PathChoice&) const = default;
  };
  struct Attempt {
    explicit Attempt(PathChoice step = {0, 0}) : step(step) {}
    Attempt(Attempt&&) = default;
    ~Attempt() {
      if (link) transport->discard(std::move(link));
    }

    PathChoice step;
    Transport* transport = nullptr;
    std::unique_ptr<Link> link;
    std::optional<message::Verdict> mine, theirs;

    bool approved() const { return mine && mine->status == TUTTI_OK; }
    bool succeeded() const { return approved() && theirs && theirs->status == TUTTI_OK; }
  };
  struct Pair {
    Peer& peer;
    const bool leads;
    std::optional<Attempt> attempt = Attempt();  // the first needs no announcement
    std::optional<Handover> handover;
    Path path;
    PathChoice step;
    unsigned rails = 0;
    std::string fault;     // of the link that is being replaced
    std::string refusals;  // of the attempts since the best was last tried

    // The leader's plans.
    std::optional<PathChoice> next;
    Time due{}, linked_at{}, failed_at{};
    Duration pause{};
    unsigned relapses = 0;  // links in a row that failed soon after they were made
    bool was_best = false;

    bool has_working_link() const { return peer.link && !handover; }
    bool has_failed_link() const { return peer.link && !peer.link->fault().empty(); }
  };

  Pair* find(int rank);
  void check_link(Pair& pair);
  void advance(Pair& pair);
  void shake_hands(Pair& pair);
  void pronounce(Pair& pair, tutti_status status, const std::string& why);
  void reject(Pair& pair);
  void plan_next(Pair& pair, PathChoice failed, bool other_ports, tutti_status status);
  void plan_return(Pair& pair);
  void start_attempt(Pair& pair, PathChoice step);
  void retire(Pair& pair, const std::string& why, const char* source);
  void continue_handover(Pair& pair, const std::function<void()>& action);
  void install(Pair& pair);
  void report(Pair& pair);
  void give_up(Pair& pair, tutti_status status, const std::string& why);

  Mesh& mesh_;
  const Roster& roster_;
  TransportOptions& options_;
  const Network network_;
  Peers& peers_;
  const size_t max_payload_;
  const Log log_;
  std::map<int, Pair> pairs_;
  std::set<int> busy_;     // with an attempt or a handover
  std::set<int> waiting_;  // for the time to try a better path
  bool warned_of_fallback_ = false;
  std::optional<Time> warned_of_failure_;
};

}  // namespace tutti::core
