// <tutti/verbs.hpp> without a device: the structs that it builds, and how it reads those that a card would fill.
#include <gmock/gmock.h>

#include <set>
#include <tutti/verbs.hpp>

namespace tutti::verbs {
namespace {

std::array<std::byte, 64> memory;
const Slice kSlice(memory.data(), memory.size(), 11);
constexpr RemotePointer kRemote{0x1000, 64, 22};

template <class Enum>
void expect_named(unsigned first, unsigned last) {
  std::set<std::string> names;
  for (unsigned raw = first; raw <= last; ++raw) {
    EXPECT_THAT(name(from_raw<Enum>(raw)), testing::Not(testing::HasSubstr("("))) << raw;
    EXPECT_TRUE(names.insert(name(from_raw<Enum>(raw))).second) << raw;
  }
}

TEST(Enums, NameEveryValueOfTheHeader) {
  expect_named<Status>(IBV_WC_SUCCESS, IBV_WC_TM_RNDV_INCOMPLETE);
  expect_named<Opcode>(IBV_WC_SEND, 9);
  expect_named<Opcode>(IBV_WC_RECV, IBV_WC_DRIVER3);
  expect_named<EventType>(IBV_EVENT_CQ_ERR, IBV_EVENT_WQ_FATAL);
  expect_named<QueuePairState>(IBV_QPS_RESET, IBV_QPS_UNKNOWN);
  expect_named<QueuePairType>(IBV_QPT_RC, IBV_QPT_UD);
  expect_named<QueuePairType>(IBV_QPT_RAW_PACKET, IBV_QPT_XRC_RECV);
  EXPECT_EQ(name(from_raw<Status>(12)), "retries exceeded");
  EXPECT_EQ(name(from_raw<QueuePairType>(0xff)), "driver");
}

TEST(Enums, KeepUnknownValues) {
  EXPECT_EQ(to_raw(from_raw<Status>(777)), 777U);
  EXPECT_EQ(name(from_raw<Opcode>(777)), "unknown (777)");
  EXPECT_EQ(name(Flags<SendFlag>(IBV_SEND_FENCE | IBV_SEND_IP_CSUM | 256)), "fence, IP checksum, unknown (256)");
}

TEST(Ranges, AreCheckedWithoutOverflow) {
  EXPECT_EQ(kSlice.slice(60, 4).data(), &memory[60]);
  EXPECT_EQ(kRemote.slice(64, 0), (RemotePointer{0x1040, 0, 22}));
  EXPECT_THROW(kSlice.slice(60, 5), std::out_of_range);
  EXPECT_THROW(kRemote.slice(8, UINT64_MAX), std::out_of_range);
  EXPECT_THROW(Slice(memory.data(), size_t{1} << 32, 0), std::out_of_range);
  EXPECT_THROW(SendRequest().write(kRemote.slice(0, 63)).add(kSlice), std::out_of_range);
  EXPECT_THROW(SendRequest().add(kSlice).read(kRemote.slice(0, 63)), std::out_of_range);
  EXPECT_THROW(SendRequest().add(kSlice).add(kSlice), std::length_error);
  EXPECT_THROW(SendRequest().fetch_and_add(kRemote.slice(4, 8), 1), std::invalid_argument);
}

TEST(RemotePointer, TravelsBigEndianWithA64BitLength) {
  const RemotePointer pointer{0x0102030405060708, 0x090a0b0c0d0e0f10, 0x11121314};
  const RemotePointer::Wire wire = pointer.to_wire();
  for (size_t at = 0; at < wire.size(); ++at) EXPECT_EQ(wire[at], static_cast<std::byte>(at + 1));
  EXPECT_EQ(RemotePointer::from_wire(wire), pointer);
}

TEST(SendRequest, PutsTheImmediateInNetworkOrderAndLeavesOutEmptySlices) {
  SendRequest request;
  const ibv_send_wr& raw = request.write(kRemote, 0x01020304).add(kSlice.slice(0, 0)).raw();
  EXPECT_EQ(raw.opcode, IBV_WR_RDMA_WRITE_WITH_IMM);
  EXPECT_EQ(std::memcmp(&raw.imm_data, "\1\2\3\4", 4), 0);
  EXPECT_EQ(raw.num_sge, 0);
}

TEST(SendRequest, NamesAnXrcSharedQueue) {
  SendRequest request;
  const ibv_send_wr& raw = request.write(kRemote).remote_shared_queue(77).raw();
  EXPECT_EQ(raw.qp_type.xrc.remote_srqn, 77U);
  EXPECT_EQ(raw.wr.rdma.rkey, 22U);
}

TEST(TagRequest, BuildsAddDeleteAndSync) {
  TagChain<3> chain;
  chain.append().id(1).add_tag(0xabc, 0xfff, 9).add(kSlice).signaled();
  chain.append().delete_tag(5).unexpected(3);
  chain.append().sync(4);
  const ibv_ops_wr &add = *chain.raw(), &remove = *add.next, &sync = *remove.next;
  EXPECT_EQ(std::tuple(add.opcode, add.wr_id, add.flags), std::tuple(IBV_WR_TAG_ADD, 1, IBV_OPS_SIGNALED));
  EXPECT_EQ(std::tuple(add.tm.add.tag, add.tm.add.mask, add.tm.add.recv_wr_id), std::tuple(0xabc, 0xfff, 9));
  EXPECT_EQ(std::tuple(add.tm.add.num_sge, add.tm.add.sg_list->lkey), std::tuple(1, 11));
  EXPECT_EQ(std::tuple(remove.opcode, remove.tm.handle, remove.tm.unexpected_cnt), std::tuple(IBV_WR_TAG_DEL, 5, 3));
  EXPECT_EQ(std::tuple(sync.opcode, sync.flags, sync.tm.unexpected_cnt),
            std::tuple(IBV_WR_TAG_SYNC, IBV_OPS_TM_SYNC, 4));
  EXPECT_EQ(sync.next, nullptr);
}

TEST(Chain, ACopyPointsOnlyIntoItself) {
  auto original = std::make_unique<SendChain<2, 2>>();
  original->append().id(1).add(kSlice);
  original->append().id(2).add(kSlice.slice(0, 3)).add(kSlice.slice(8, 5));
  EXPECT_THROW(original->append(), std::length_error);
  original->raw();
  SendChain<2, 2> copy = *original;
  (*original)[1].clear_slices().add(kSlice).add(kSlice).id(9);
  original.reset();
  EXPECT_EQ(copy.raw()->next->wr_id, 2U);
  EXPECT_EQ(copy.raw()->next->sg_list[1].length, 5U);
  copy.drop_front(1);
  EXPECT_EQ(copy.raw()->wr_id, 2U);
  EXPECT_EQ(copy.raw()->next, nullptr);
}

TEST(Completion, GivesEveryFieldOfASuccessAndFewOfAFailure) {
  ibv_wc raw{1, IBV_WC_SUCCESS, IBV_WC_RECV, 2, 3, {htobe32(4)}, 5, 6, IBV_WC_WITH_IMM | IBV_WC_GRH, 7, 8, 9, 10};
  const Completion good(raw);
  const Success fields = good.success().value();
  EXPECT_EQ(std::tuple(good.id(), good.queue_pair(), fields.length(), fields.immediate()), std::tuple(1, 5, 3, 4));
  EXPECT_EQ(std::tuple(fields.source_queue_pair(), fields.partition_index(), fields.source_lid(),
                       fields.service_level(), fields.path_bits()),
            std::tuple(6, 7, 8, 9, 10));
  EXPECT_TRUE(fields.flags().has(CompletionFlag::global_route_header));
  EXPECT_FALSE(fields.invalidated_key());

  raw.opcode = IBV_WC_RDMA_WRITE;
  EXPECT_FALSE(Success(raw).immediate());

  raw.wc_flags = IBV_WC_WITH_INV;
  raw.invalidated_rkey = 12;
  EXPECT_EQ(Success(raw).invalidated_key(), 12U);

  raw.status = IBV_WC_REM_ACCESS_ERR;
  const Completion bad(raw);
  EXPECT_FALSE(bad.success());
  EXPECT_EQ(std::tuple(bad.status(), bad.vendor_error()), std::tuple(Status::remote_access_error, 2));
}

TEST(Event, NamesItsObject) {
  ibv_qp pair{};
  const auto object = [&](ibv_event_type type) { return Event({{.qp = &pair}, type}).object(); };
  EXPECT_EQ(object(IBV_EVENT_QP_LAST_WQE_REACHED), Event::Object(&pair));
  EXPECT_TRUE(std::holds_alternative<ibv_cq*>(object(IBV_EVENT_CQ_ERR)));
  EXPECT_TRUE(std::holds_alternative<ibv_srq*>(object(IBV_EVENT_SRQ_ERR)));
  EXPECT_TRUE(std::holds_alternative<ibv_wq*>(object(IBV_EVENT_WQ_FATAL)));
  EXPECT_EQ(object(IBV_EVENT_DEVICE_FATAL), Event::Object());
  EXPECT_EQ(Event({{.port_num = 2}, IBV_EVENT_PORT_ERR}).object(), Event::Object(PortNumber{2}));
}

}  // namespace
}  // namespace tutti::verbs
