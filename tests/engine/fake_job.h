// Ranks that have only the lower layers of the engine, on fake links. One thread gives them turns in a seeded order,
// and a task gets a turn only once it has been woken, so a lost wake-up leaves the job stuck.
#pragma once

#include <functional>
#include <numeric>

#include "lib/engine/transfer/session.h"
#include "tests/engine/fake_link.h"

namespace fake {

class Job;

class Rank final : Routes, Transport {
 public:
  Rank(Job& job, int rank, int size, const LinkTraits& traits)
      : roster{.rank = rank, .members = std::vector<Member>(size, {"host", 0, 0})},
        peers(size, *this, counters),
        group(groups, 1, everyone(size), kForever),
        stream(inbox.open(group)),
        job_(job),
        traits_(traits) {
    groups.add(group);
  }

  // Takes what the links allow, and gives the tasks that have been woken a turn.
  void turn() {
    peers.sweep(inbox);
    for (const Task* last = ready.last(); Task* task = ready.pop();)
      if (task->advance(); task == last) break;
  }

  const Roster roster;
  Counters counters;
  Recycler memory;
  List<Task> ready;
  Groups groups{roster, [](const MemberGroup& /*group*/) {}};
  Peers peers;
  Inbox inbox{groups, memory, counters};
  const Network network{peers, inbox, counters};
  MemberGroup group;
  MatchContext& stream;

 private:
  static std::vector<int> everyone(int size) {
    std::vector<int> ranks(size);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  const LinkTraits& traits(int /*rank*/) const override { return traits_; }
  void link_to(int rank);
  void dial(int rank) override;
  std::unique_ptr<Link> open(LinkRequest /*request*/) override { return nullptr; }
  int descriptor() const override { return -1; }

  Job& job_;
  const LinkTraits& traits_;
};

class Job {
 public:
  Job(int size, const LinkTraits& traits, unsigned seed) : random(seed) {
    for (int rank = 0; rank < size; ++rank) ranks.emplace_back(*this, rank, size, traits);
  }

  // False if `done` is still false long after it should have been true.
  bool run(const std::function<bool()>& done) {
    for (int turns = 0; turns < 1'000'000; ++turns) {
      if (done()) return true;
      Rank& rank = ranks[random() % ranks.size()];
      for (unsigned burst = 1 << random() % 4; burst > 0; --burst) rank.turn();
    }
    return false;
  }
  // Once the ranks have nothing left to do: whether every message is taken and released.
  bool drains() {
    return run([&] { return std::ranges::all_of(wires, [](const auto& wire) { return wire.second.size() == 0; }); });
  }

  std::mt19937 random;
  std::map<std::pair<int, int>, Wire> wires;  // by sender and receiver
  std::deque<Rank> ranks;
};

inline void Rank::dial(int rank) {
  link_to(rank);
  job_.ranks[rank].link_to(roster.rank);
}

inline void Rank::link_to(int rank) {
  Wire &in = job_.wires[{rank, roster.rank}], &out = job_.wires[{roster.rank, rank}];
  peers.install(peers[rank], std::make_unique<FakeLink>(traits_, in, out, job_.random), this);
}

}  // namespace fake
