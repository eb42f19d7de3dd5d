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
        peers(size, *this, counters, {Level::error, rank}),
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
  Groups groups{roster, [](const Group& /*group*/) {}};
  Peers peers;
  Inbox inbox{groups, memory, counters};
  const Network network{peers, inbox, counters};
  Group group;
  Stream& stream;

 private:
  static std::vector<int> everyone(int size) {
    std::vector<int> ranks(size);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  const LinkTraits& traits(int /*rank*/) const override { return traits_; }
  Transport& transport(int rank) override { return opening_ = rank, *this; }
  void dial(int rank) override;
  std::unique_ptr<Link> open(LinkRequest request) override;
  int descriptor() const override { return -1; }

  Job& job_;
  const LinkTraits& traits_;
  int opening_ = 0;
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
  peers.adopt(rank, {});
  job_.ranks[rank].peers.adopt(roster.rank, {});
}

inline std::unique_ptr<Link> Rank::open(LinkRequest /*request*/) {
  return std::make_unique<FakeLink>(traits_, job_.wires[{opening_, roster.rank}], job_.wires[{roster.rank, opening_}],
                                    job_.random);
}

}  // namespace fake
