// A rank's pool of slots in shared memory, with readers that release them in any order.
#include "lib/transport/shm/slots.h"

#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <random>
#include <set>

namespace {

using namespace tutti::core::shm;

struct Reader {
  Reader(Pool& pool, uint32_t number) : loans(pool, kPoolSlots + number, side, header) {}

  void receive(uint32_t slot) {
    loans.lend(slot, side.released + unread.size());
    unread.push_back(slot);
  }
  void read() {
    unread.pop_front();
    ++side.released;
  }

  Side side{};
  RankHeader header{.fd_channel = tutti::core::Address("unused"), .alarm = tutti::core::Address("unused")};
  Loans loans;
  std::deque<uint32_t> unread;
};

TEST(Pool, NeverOffersASlotThatIsUnread) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Pool pool(seed % 2);
    std::deque<Reader> readers;
    for (uint32_t number = 0; number < 3 + seed; ++number) readers.emplace_back(pool, number);
    for (int turn = 0; turn < 3000; ++turn) {
      const bool lagging = turn / 500 % 2;
      std::map<Reader*, uint32_t> rooms;  // of one block, for several readers
      for (unsigned count = 1 + random() % 3; count > 0; --count) {
        Reader& reader = readers[random() % readers.size()];
        uint32_t slot = 0;
        if (!reader.loans.reserve(slot)) {
          ASSERT_FALSE(reader.unread.empty()) << "seed " << seed;
          continue;
        }
        for (const Reader& other : readers) ASSERT_EQ(std::ranges::count(other.unread, slot), 0) << "seed " << seed;
        rooms[&reader] = slot;
      }
      for (const auto& [reader, slot] : rooms) reader->receive(slot);
      for (int count = lagging ? 1 : 6; count > 0; --count)
        if (Reader& reader = readers[random() % readers.size()]; !reader.unread.empty()) reader.read();
    }
  }
}

TEST(Pool, UsesEverySlotInTurnUnlessTheCoreIsShared) {
  for (const bool crowded : {false, true}) {
    Pool pool(crowded);
    Reader reader(pool, 0);
    std::set<uint32_t> used;
    for (uint32_t turn = 0; turn < kPoolSlots; ++turn) {
      uint32_t slot = 0;
      ASSERT_TRUE(reader.loans.reserve(slot));
      used.insert(slot);
      reader.receive(slot);
      reader.read();
    }
    EXPECT_EQ(used.size(), crowded ? 1 : kPoolSlots);
  }
}

}  // namespace
