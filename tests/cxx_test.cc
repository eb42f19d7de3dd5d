// <tutti/tutti.hpp>: that each method passes the right things on, and checks the sizes that C cannot.
#include <gmock/gmock.h>

#include <tutti/tutti.hpp>

#include "tests/support/world.h"

using testing::ElementsAre;
using testing::HasSubstr;
using Ints = std::vector<int>;
using Sizes = std::vector<size_t>;

struct Line {
  int slope, offset;
};
template <>
inline constexpr tutti_dtype tutti::dtype_of<Line> = TUTTI_OPAQUE(sizeof(Line));

namespace {

static_assert(tutti::dtype_of<uint16_t> == TUTTI_UINT16 && tutti::dtype_of<long long> == TUTTI_INT64 &&
              tutti::dtype_of<tutti::BFloat16> == TUTTI_BFLOAT16 && tutti::dtype_of<bool> == TUTTI_BOOL);
static_assert(std::is_convertible_v<const Ints&, tutti::In> && !std::is_convertible_v<const Ints&, tutti::Out>);
static_assert(!std::is_convertible_v<Ints, tutti::In> && !std::is_convertible_v<std::vector<void*>&, tutti::In>);

void on_two_ranks(const std::function<void(tutti::Communicator&, int)>& body) {
  support::World world(2);
  world.run([&](tutti_comm* /*comm*/, int rank) {
    tutti::Communicator comm(std::exchange(world.comm(rank), nullptr));
    body(comm, rank);
  });
}

TEST(Cxx, CallsWithEqualParts) {
  on_two_ranks([](tutti::Communicator& comm, int rank) {
    const Ints in{1 + rank, 10 + rank};
    Ints one(1), two = in, four(4), none;
    comm.broadcast(two, 1);
    EXPECT_THAT(two, ElementsAre(2, 11));
    comm.allreduce(in, two, TUTTI_PROD);
    EXPECT_THAT(two, ElementsAre(2, 110));
    comm.start_allreduce(two).wait();
    EXPECT_THAT(two, ElementsAre(4, 220));
    comm.reduce(in, rank ? none : two, TUTTI_MIN, 0);
    EXPECT_EQ(two[1], rank ? 220 : 10);
    comm.reduce_scatter(in, one);
    EXPECT_EQ(one[0], rank ? 21 : 3);
    comm.alltoall(in, two);
    EXPECT_EQ(two, (rank ? Ints{10, 11} : Ints{1, 2}));
    comm.gather(in, rank ? four : none, 1);
    EXPECT_EQ(four[2], 2 * rank);
    comm.scatter(rank ? four : none, two, 1);
    EXPECT_EQ(two, in);
    tutti::Request planned = comm.plan_allgather(in, four);
    planned.start();
    while (!planned.test()) continue;
    EXPECT_THAT(four, ElementsAre(1, 10, 2, 11));
    rank ? comm.recv(two, 0, 5) : comm.send(in, 1, 5);
    EXPECT_THAT(two, ElementsAre(1, 10));
  });
}

TEST(Cxx, CallsWithUnequalParts) {
  on_two_ranks([](tutti::Communicator& comm, int rank) {
    const Sizes counts{1, 2}, offsets{3, 0};
    const Ints three{1 + rank, 2, 3};
    Ints own(1 + rank), all(4);
    comm.reduce_scatter(three, own, counts);
    EXPECT_EQ(own, (rank ? Ints{4, 6} : Ints{3}));
    comm.allgather(own, all, {counts, offsets});
    EXPECT_THAT(all, ElementsAre(4, 6, 0, 3));
    comm.gather(own, all, {counts}, 0);
    EXPECT_EQ(all, (rank ? Ints{4, 6, 0, 3} : Ints{3, 4, 6, 3}));
    comm.scatter(three, {counts}, own, 1);
    EXPECT_EQ(own, (rank ? Ints{2, 3} : Ints{2}));
    comm.alltoall(three, {counts}, all, {Sizes(2, 1 + rank)});
    EXPECT_EQ(all, (rank ? Ints{2, 3, 2, 3} : Ints{1, 2, 6, 3}));
  });
}

TEST(Cxx, OwnersAndUserOps) {
  on_two_ranks([](tutti::Communicator& comm, int rank) {
    const tutti::UserOp<int, decltype([](int a, int b) { return a + b + 1; })> op;
    tutti::Buffer<int> buffer(3);
    Ints own{rank, 5, 0};
    const tutti::Registration registration(own);
    tutti::Communicator copy = comm.dup();
    tutti_status seen = -1;
    {
      tutti::Request request = copy.start_allreduce(own, buffer, op);
      request.on_completion([&](tutti_status status) { seen = status; });
    }
    EXPECT_THAT(Ints(buffer.begin(), buffer.end()), ElementsAre(2, 11, 1));
    EXPECT_EQ(seen, TUTTI_OK);
    EXPECT_EQ(comm.subset(Ints{1, 0}).rank(), 1 - rank);
    EXPECT_EQ(comm.split(rank ? 0 : TUTTI_NO_COLOR).has_value(), rank == 1);
  });
}

TEST(Cxx, GrowingByNoneAndJoiningNothing) {
  on_two_ranks([](tutti::Communicator& comm, int rank) {
    tutti::Communicator renewed = comm.subset(Ints{1, 0}).grow(nullptr, 0, {}).value();
    Ints mine{rank}, both(2);
    renewed.allgather(mine, both);
    EXPECT_THAT(both, ElementsAre(1, 0));
  });
  EXPECT_THROW(tutti::Communicator::join(), tutti::Error);
}

TEST(Cxx, ScansAndFurtherTypesAndOps) {
  on_two_ranks([](tutti::Communicator& comm, int rank) {
    Ints own{3 + rank}, sum{-1}, none;
    comm.exscan(own, rank ? sum : none);
    EXPECT_EQ(sum[0], rank ? 3 : -1);
    comm.start_scan(own, TUTTI_PROD).wait();
    EXPECT_EQ(own[0], rank ? 12 : 3);

    std::array number{std::complex<double>(1 + rank, 2)};
    comm.allreduce(number, TUTTI_PROD);
    EXPECT_EQ(number[0], std::complex<double>(-2, 6));
    comm.allreduce(number, tutti::ScaledSum(rank ? 0.5 : 2));
    EXPECT_EQ(number[0], std::complex<double>(-5, 15));

    using Pair = tutti::Indexed<double>;
    std::array pairs{Pair{1.0 * rank, rank}, Pair{7, 5 - rank}};
    comm.allreduce(pairs, TUTTI_MINLOC);
    EXPECT_THAT(pairs, ElementsAre(Pair{0, 0}, Pair{7, 4}));

    using Then = decltype([](Line a, Line b) { return Line{a.slope * b.slope, a.offset * b.slope + b.offset}; });
    std::array line{rank ? Line{5, 7} : Line{2, 3}};
    comm.allreduce(line, tutti::OrderedOp<Line, Then>());
    EXPECT_EQ(line[0].offset, 22);
  });
}

TEST(Cxx, LooseMessages) {
  on_two_ranks([](tutti::Communicator& comm, int /*rank*/) {
    const std::array sent{comm.rank(), 2, 3};
    std::array<int, 5> room{};
    tutti_envelope envelope{};
    tutti::Request receive = comm.start_recv_bytes(room, TUTTI_ANY_SOURCE, TUTTI_ANY_TAG, &envelope);
    comm.send_bytes(sent, comm.rank(), 9);
    receive.wait();
    EXPECT_EQ(room, (std::array{comm.rank(), 2, 3, 0, 0}));
    EXPECT_EQ(std::tuple(envelope.source, envelope.tag, envelope.bytes), std::tuple(comm.rank(), 9, sizeof sent));
  });
}

TEST(Cxx, ARequestHasItsOwnLimitsAndAnErrorItsCulprit) {
  using namespace std::chrono_literals;
  support::World world(2);
  tutti::Communicator comm(std::exchange(world.comm(0), nullptr));
  tutti::Request request = comm.plan_barrier();
  request.set_stream(nullptr);
  request.start();
  comm.progress();
  EXPECT_FALSE(request.wait_for(1ms));
  request.set_timeout(50ms);
  EXPECT_THAT([&] { request.wait(); }, testing::Throws<tutti::Error>(testing::Property(&tutti::Error::culprit, 1)));
  EXPECT_EQ(tutti::setting("TUTTI_RADIX"), "");
}

TEST(Cxx, MistakesThrow) {
  on_two_ranks([](tutti::Communicator& comm, int /*rank*/) {
    const auto throws = [](const char* words) { return testing::ThrowsMessage<tutti::Error>(HasSubstr(words)); };
    Ints two(2), three(3);
    std::vector<float> floats(2);
    EXPECT_THAT([&] { comm.allreduce(two, three); }, throws("do not fit"));
    EXPECT_THAT([&] { comm.alltoall(three, three); }, throws("do not fit"));
    EXPECT_THAT([&] { comm.allreduce(two, floats); }, throws("different types"));
    EXPECT_THAT([&] { comm.allgather(two, three, {Sizes{2, 2}}); }, throws("outside its buffer"));
    EXPECT_THAT([&] { comm.broadcast(two, 2); }, throws("the root is 2"));
  });
}

}  // namespace
