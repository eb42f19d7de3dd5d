// <tutti/verbs.hpp> on a real device: every operation, judged by its effect on memory.
#include <gmock/gmock.h>

#include <future>
#include <numeric>
#include <tutti/verbs.hpp>

namespace tutti::verbs {
namespace {

using namespace std::chrono_literals;

constexpr auto kRemoteAccess = Access::remote_write | Access::remote_read | Access::remote_atomic;

struct Side {
  explicit Side(uint64_t first, QueuePairType type = QueuePairType::rc)
      : end({.queue_pair = {.type = type, .send_pieces = 2, .receive_pieces = 2}, .connection = {kRemoteAccess}}),
        region(end.domain(), std::as_writable_bytes(std::span(words)), kRemoteAccess | Access::bind_window) {
    std::iota(words.begin(), words.end(), first);
  }
  Slice local(size_t word, size_t count = 1) const { return region.slice(8 * word, 8 * count); }
  RemotePointer remote(size_t word, size_t count = 1) const { return region.remote().slice(8 * word, 8 * count); }

  template <class Request>
  void post(Request& request) const {
    end.queue_pair().post(request).or_throw();
  }
  template <size_t kPieces>
  Completion run(SendRequest<kPieces>& request) const {
    post(request.flags(request.flags() | SendFlag::signaled));
    return end.wait();
  }

  std::array<uint64_t, 64> words{};
  Endpoint end;
  MemoryRegion region;
};

Opcode opcode(const Completion& done) {
  if (!done.ok()) throw std::runtime_error(name(done.status()));
  return done.success()->opcode();
}

class OnADevice : public testing::Test {
 protected:
  void SetUp() override {
    if (DeviceList().empty()) GTEST_SKIP() << "there is no RDMA device; tests/verbs/guest.sh runs this on Soft-RoCE";
    connect(QueuePairType::rc);
  }
  void connect(QueuePairType type) {
    a = std::make_unique<Side>(100, type);
    b = std::make_unique<Side>(200, type);
    std::array<int, 2> sockets{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()), 0);
    auto other = std::async(std::launch::async, [&] { b->end.connect(sockets[1]); });
    a->end.connect(sockets[0]);
    other.get();
    for (const int socket : sockets) close(socket);
  }
  Path loopback() const {
    const PortAddress address = a->end.device().address(1);
    return find_path(address, address).value();
  }

  std::unique_ptr<Side> a, b;
};

TEST_F(OnADevice, SendGathersAndReceiveScatters) {
  b->post(ReceiveRequest<2>().id(7).add(b->local(0)).add(b->local(4, 2)));
  EXPECT_EQ(opcode(a->run(SendRequest<2>().send().add(a->local(1, 2)).add(a->local(9)))), Opcode::send);
  const Completion arrival = b->end.wait();
  EXPECT_EQ(opcode(arrival), Opcode::receive);
  EXPECT_EQ(std::tuple(arrival.id(), arrival.success()->length()), std::tuple(7, 24));
  EXPECT_FALSE(arrival.success()->immediate());
  EXPECT_THAT(std::vector(b->words.begin(), b->words.begin() + 7),
              testing::ElementsAreArray({101, 201, 202, 203, 102, 109, 206}));
}

TEST_F(OnADevice, InlineSendWithImmediateNeedsNoRegistration) {
  b->post(ReceiveRequest().add(b->local(0)));
  const uint64_t word = 55;
  a->run(SendRequest()
             .send(0x01020304)
             .add(Slice::unregistered(std::as_bytes(std::span(&word, 1))))
             .flags(SendFlag::inline_data));
  const Completion arrival = b->end.wait();
  EXPECT_EQ(arrival.success().value().immediate(), 0x01020304U);
  EXPECT_EQ(b->words[0], 55U);
}

TEST_F(OnADevice, WriteAndReadWithOneRequestChangedBetween) {
  SendRequest request;
  EXPECT_EQ(opcode(a->run(request.write(b->remote(3)).add(a->local(1)))), Opcode::write);
  EXPECT_EQ(b->words[3], 101U);
  EXPECT_EQ(opcode(a->run(request.read(b->remote(5)))), Opcode::read);
  EXPECT_EQ(a->words[1], 205U);
}

TEST_F(OnADevice, WriteWithImmediateWorksOnRcAndUc) {
  for (const QueuePairType type : {QueuePairType::rc, QueuePairType::uc}) {
    connect(type);
    EXPECT_EQ(a->end.queue_pair().type(), type);
    b->post(ReceiveRequest().id(1));
    a->run(SendRequest().write(b->remote(2, 2), 77).add(a->local(6, 2)));
    const Completion arrival = b->end.wait();
    EXPECT_EQ(std::tuple(arrival.success().value().immediate(), arrival.success()->length()), std::tuple(77, 16));
    EXPECT_EQ(std::tuple(b->words[2], b->words[3]), std::tuple(106, 107));
  }
}

TEST_F(OnADevice, AtomicsReturnTheOldValue) {
  if (a->end.device().attributes().atomic_cap == IBV_ATOMIC_NONE) GTEST_SKIP() << "this device has no atomics";
  EXPECT_EQ(opcode(a->run(SendRequest().fetch_and_add(b->remote(0), 5).add(a->local(0)))), Opcode::fetch_and_add);
  EXPECT_EQ(std::tuple(a->words[0], b->words[0]), std::tuple(200, 205));
  a->run(SendRequest().compare_and_swap(b->remote(0), 200, 9).add(a->local(0)));
  EXPECT_EQ(std::tuple(a->words[0], b->words[0]), std::tuple(205, 205));
  EXPECT_EQ(opcode(a->run(SendRequest().compare_and_swap(b->remote(0), 205, 9).add(a->local(0)))),
            Opcode::compare_and_swap);
  EXPECT_EQ(b->words[0], 9U);
}

TEST_F(OnADevice, AWindowAdmitsWritesUntilItIsInvalidated) {
  MemoryWindow window(b->end.domain());
  EXPECT_EQ(opcode(b->run(SendRequest().bind(window, b->region, 16, 8, Access::remote_write))), Opcode::bind_window);
  EXPECT_TRUE(a->run(SendRequest().write(window.remote()).add(a->local(0))).ok());
  EXPECT_EQ(b->words[2], 100U);

  EXPECT_EQ(opcode(b->run(SendRequest().invalidate(window.remote().key))), Opcode::local_invalidate);
  EXPECT_EQ(a->run(SendRequest().write(window.remote()).add(a->local(1))).status(), Status::remote_access_error);
  EXPECT_EQ(b->words[2], 100U);
  EXPECT_EQ(a->end.queue_pair().state(), QueuePairState::error);
}

TEST_F(OnADevice, ASendInvalidatesAWindowAndARebindingHasANewKey) {
  MemoryWindow window(b->end.domain());
  b->run(SendRequest().bind(window, b->region, 0, 8, Access::remote_write));
  const RemotePointer old = window.remote();
  b->post(ReceiveRequest().add(b->local(9)));
  a->run(SendRequest().send_and_invalidate(old.key).add(a->local(0)));
  const Completion arrival = b->end.wait();
  // Soft-RoCE gives the key without the flag that invalidated_key() goes by.
  EXPECT_EQ(arrival.success().value().invalidated_key().value_or(arrival.raw().invalidated_rkey), old.key);

  EXPECT_TRUE(b->run(SendRequest().bind(window, b->region, 0, 8, Access::remote_write)).ok());
  EXPECT_TRUE(a->run(SendRequest().write(window.remote()).add(a->local(1))).ok());
  EXPECT_FALSE(a->run(SendRequest().write(old).add(a->local(2))).ok());
  EXPECT_EQ(b->words[0], 101U);
}

TEST_F(OnADevice, AChainThatFailsSaysHowMuchWentOut) {
  SendChain<3, 64> chain;
  chain.append().write(b->remote(0)).add(a->local(0)).flags(SendFlag::signaled);
  chain.append().write(b->remote(0, 64));
  for (size_t word = 0; word < 64; ++word) chain.back().add(a->local(word));  // more pieces than the queue pair takes
  chain.append().write(b->remote(2)).add(a->local(2)).flags(SendFlag::signaled);
  const Posted posted = a->end.queue_pair().post(chain);
  EXPECT_FALSE(posted);
  EXPECT_EQ(posted.count, 1U);
  EXPECT_TRUE(a->end.wait().ok());
  EXPECT_EQ(std::tuple(b->words[0], b->words[2]), std::tuple(100, 202));

  chain.drop_front(2);
  a->post(chain);
  EXPECT_TRUE(a->end.wait().ok());
  EXPECT_EQ(b->words[2], 102U);
}

TEST_F(OnADevice, ADatagramNamesItsSender) {
  constexpr uint32_t kKey = 0x1234;
  const QueuePairOptions options{.type = QueuePairType::ud, .send_depth = 4, .receive_depth = 4};
  const QueuePair from(a->end.domain(), a->end.completions(), a->end.completions(), options);
  const QueuePair to(b->end.domain(), b->end.completions(), b->end.completions(), options);
  from.open_for_datagrams(1, kKey);
  to.open_for_datagrams(1, kKey);
  const AddressHandle address(a->end.domain(), loopback());
  to.post(ReceiveRequest().add(b->local(0, 6))).or_throw();
  from.post(SendRequest().send().add(a->local(3)).to(address, to.number(), kKey)).or_throw();
  const Completion arrival = b->end.wait();
  EXPECT_EQ(arrival.success().value().source_queue_pair(), from.number());
  EXPECT_EQ(b->words[5], 103U);  // after 40 bytes for the route header
}

TEST_F(OnADevice, ASharedQueueReceivesAndRaisesItsLimitEvent) {
  const SharedReceiveQueue shared(b->end.domain(), 8);
  const QueuePair from(a->end.domain(), a->end.completions(), a->end.completions());
  const QueuePair to(b->end.domain(), b->end.completions(), b->end.completions(), {.shared_receives = &shared});
  from.initialize(1);
  to.initialize(1);
  from.connect(loopback(), to.address());
  to.connect(loopback(), from.address());
  ReceiveChain<2> receives;
  for (size_t word = 0; word < 2; ++word) receives.append().add(b->local(word));
  shared.post(receives).or_throw();
  shared.arm_limit(2);

  for (size_t word = 0; word < 2; ++word) {
    from.post(SendRequest().send().add(a->local(word))).or_throw();
    EXPECT_EQ(b->end.wait().queue_pair(), to.number());
    EXPECT_EQ(b->words[word], a->words[word]);
  }
  pollfd events{b->end.device().event_descriptor(), POLLIN, 0};
  ASSERT_EQ(poll(&events, 1, 5000), 1);
  const Event event = b->end.device().next_event().value();
  EXPECT_EQ(event.type(), EventType::shared_queue_limit_reached);
  EXPECT_TRUE(event.concerns(shared));
}

TEST_F(OnADevice, AnInlineWishBeyondTheCardIsLowered) {
  const QueuePair pair(a->end.domain(), a->end.completions(), a->end.completions(), {.inline_bytes = 1 << 16});
  EXPECT_THAT(pair.capabilities().max_inline_data, testing::AllOf(testing::Gt(0U), testing::Lt(1U << 16)));
}

TEST_F(OnADevice, AWrongDeviceNameListsTheRightOnes) {
  EXPECT_THAT([] { Device("nonesuch"); }, testing::ThrowsMessage<Error>(testing::HasSubstr(a->end.device().name())));
}

}  // namespace
}  // namespace tutti::verbs
