// Another rank: its link, and all that waits for that link or borrows from it.
#pragma once

#include <list>
#include <span>

#include "lib/engine/peers/budget.h"
#include "lib/engine/peers/copy_tuner.h"
#include "lib/engine/peers/payload.h"
#include "lib/engine/peers/task.h"
#include "lib/engine/peers/window_ids.h"

namespace tutti::core {

template <class Record>
std::span<const std::byte> as_payload(const Record& record) {
  return std::as_bytes(std::span(&record, 1));
}

// A peer's link, whichever that is by now, at one load's distance.
class CurrentLink {
 public:
  Link* get() const { return link_; }
  Link* operator->() const { return link_; }

 private:
  friend class Peer;
  Link* link_ = nullptr;
  Node<CurrentLink> among_followers_;
};

class Peer {
 public:
  enum class State { present, departed, dead };

  // A peer is in `busy` while its link has work that no arrival will prompt.
  Peer(int rank, int ranks, const LinkTraits& traits, Counters& counters, List<Peer>& busy);

  // Whether anything sent to it can still matter.
  bool listening() const { return state == State::present && link && fault.empty(); }

  // Changes whenever its host has sent or acknowledged anything on the link.
  uint64_t activity() const { return link && link->recovery() ? link->recovery()->activity() : 0; }

  // Sends what needs no leave from the receiver: now if there is room, and else from a backlog. Gives its number.
  uint64_t send_control(Header header, std::span<const std::byte> payload = {});
  // Now or not at all, and so ahead of the backlog.
  bool try_send_control(const Header& header, std::span<const std::byte> payload = {});
  bool has_sent(uint64_t number) const { return number <= controls_ - backlog_.size(); }

  EagerBudget& budget(Traffic traffic) { return budgets_[static_cast<size_t>(traffic)]; }
  // A charged payload of the peer's no longer waits for its call.
  void refund(Traffic traffic, size_t bytes) noexcept {
    budget(traffic).owe(bytes);
    if (budget(traffic).refund_due()) send_refunds();
  }

  void lend(Borrower& borrower) { borrowers_.add(borrower.among_borrowers, borrower); }
  // Has the borrowers copy out their payloads of up to `most` bytes.
  void copy_out(size_t most = SIZE_MAX);
  // After payloads have been lent: copies out those that are cheap to copy and dear to keep, if the link is short of
  // room.
  void relieve() {
    if (link->congested()) copy_out(traits.grows ? SIZE_MAX : kCheapToCopy);
  }

  void wait(WaitQueue Peer::*queue, Node<Task>& place, Task& task) {
    (this->*queue).join(place, task);
    mark_busy();
  }
  void mark_busy() { busy_.add(among_busy_, *this); }
  // After its arrivals have been taken: pushes out what the link allows, and wakes those who wait. True if any went.
  bool progress(bool arrived);
  bool congested() const { return congested_sweeps_ > 0; }
  void follow(CurrentLink& follower) {
    follower.link_ = link.get();
    followers_.add(follower.among_followers_, follower);
  }
  // Outside any task's turn.
  void replace_link(std::unique_ptr<Link> next);
  void drop_link();

  const int rank;  // in the job
  const LinkTraits& traits;
  Transport* transport = nullptr;  // null between two links
  std::unique_ptr<Link> link;      // once established
  uint32_t epoch = 0;              // counts its links, alike at both ends
  bool broken = false;             // this link's fault has been noticed

  WaitQueue for_room;      // in the link, or for the link itself
  WaitQueue for_turn;      // to send a message, as messages may not overtake each other
  WaitQueue for_delivery;  // see Delivery
  WindowIds window_ids;
  CopyTuner copy_tuner;

  State state = State::present;
  bool exited = false;  // dead for certain
  std::string fate;     // how it died

  bool requested = false;
  std::string fault;  // why the link could not be made, or made again
  tutti_status fault_status = TUTTI_ERR_TRANSPORT;
  Time troubled_since{};  // when it departed or its link failed
  bool fault_judged = false;
  uint64_t activity_seen = 0;

 private:
  static constexpr size_t kCheapToCopy = 1024;

  struct ControlMessage {
    Header header;
    std::vector<std::byte> payload;
  };

  void send_refunds() noexcept;

  Counters& counters_;
  std::array<EagerBudget, 2> budgets_;
  std::list<ControlMessage> backlog_;
  uint64_t controls_ = 0;
  List<Borrower> borrowers_;
  List<CurrentLink> followers_;
  int congested_sweeps_ = 0;
  List<Peer>& busy_;
  Node<Peer> among_busy_;
};

// Follows what a call has sent to one peer, until none of it needs this process or the caller's memory.
class Delivery {
 public:
  void add_control(uint64_t number) { control_ = number; }
  // Once the call has sent all that it will. If false, `task` is woken when it is worth asking again.
  bool done(Peer& peer, Task* task);
  void reset(Peer& peer);

  // For a call that has failed: control messages no longer matter, but the link may still be reading the caller's
  // memory.
  void cut_short(Peer& peer);
  bool in_flight(const Peer& peer) const { return peer.listening() && peer.link->settled() < mark_; }

 private:
  static constexpr uint64_t kUnmarked = UINT64_MAX;

  uint64_t control_ = 0;
  uint64_t mark_ = kUnmarked;  // the link's work up to here is the call's
  Node<Task> place_;
};

}  // namespace tutti::core
