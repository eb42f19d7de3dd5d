// The data wire: rank 0 of three makes two calls while the input plays its peers, over TCP links. Its buffers have
// their exact sizes, so that AddressSanitizer sees any byte beyond them.
#include <fuzzer/FuzzedDataProvider.h>

#include "lib/api/requests.h"
#include "tests/fuzz/fuzz.h"

using namespace tutti::core;

namespace {

constexpr int kRanks = 3;
constexpr size_t kChunk = 4096;

std::shared_ptr<Context> lone_context() {
  Job job{.hosts = {0, 1, 2}, .chunks = {kChunk}};
  job.transports.tcp.in_clear.assign(kRanks, true);  // framing.cc plays against encryption
  job.roster.members.assign(kRanks, {"fuzz", 0, 0});
  return std::make_shared<Context>(Settings{.log = Level::error}, std::move(job), Hooks{}, nullptr);
}

struct Call {
  Call(tutti_comm* comm, FuzzedDataProvider& input) : count(input.PickValueInArray<size_t>({0, 1, 6, 1500, 9000})) {
    const int kind = input.ConsumeIntegralInRange(0, 4);
    in.resize(count * (kind == 2 ? kRanks : 1));
    out.resize(in.size());
    if (kind == 0) tutti_iallreduce(comm, in.data(), out.data(), count, TUTTI_UINT32, TUTTI_SUM, &request);
    if (kind == 1) tutti_ibroadcast(comm, out.data(), count, TUTTI_UINT32, 1, &request);
    if (kind == 2) tutti_ialltoall(comm, in.data(), out.data(), count, TUTTI_UINT32, &request);
    if (kind == 3) tutti_irecv(comm, out.data(), count, TUTTI_UINT32, 1, 0, &request);
    if (kind == 4) tutti_irecv_bytes(comm, out.data(), 4 * count, TUTTI_ANY_SOURCE, TUTTI_ANY_TAG, nullptr, &request);
    fuzz::require(request != nullptr);
  }
  size_t count;
  std::vector<uint32_t> in, out;
  tutti_request* request = nullptr;
};

// Mostly a header that the call could expect, as the fuzzer would seldom guess one; else any bytes.
std::string message_for(const Call& call, FuzzedDataProvider& input) {
  if (input.ConsumeIntegralInRange(0, 7) == 7) return input.ConsumeRandomLengthString(100);
  const size_t whole = call.count * sizeof(uint32_t);
  const CallName name = call.request->call.name();
  Header header{call.request->call.group.id, name.signature.shape, name.number, name.signature.call};
  header.sequence += input.PickValueInArray({0, 0, 0, 1, -1});
  header.transfer = input.ConsumeIntegralInRange(0, 3);
  header.kind = static_cast<MessageKind>(input.ConsumeIntegralInRange(0, 11));
  header.charged = input.ConsumeBool();
  header.bytes = input.PickValueInArray<size_t>({whole % kChunk, kChunk, whole / kRanks % kChunk, 0, sizeof(Credit),
                                                 sizeof(Window), sizeof(Grant), sizeof(Announcement),
                                                 input.ConsumeIntegral<uint16_t>()});
  std::string payload = header.kind == MessageKind::data ? "" : input.ConsumeRandomLengthString(sizeof(Grant));
  payload.resize((header.bytes + 7) / 8 * 8);
  return std::string(bytes_of(header)) + payload;
}

}  // namespace

void fuzz::run(std::string_view bytes) {
  FuzzedDataProvider input(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  const auto context = lone_context();
  tutti_comm* comm = wrap(Communicator::make(context, 1, {0, 1, 2}, kForever));
  std::array<Descriptor, kRanks> peers;
  for (int peer = 1; peer < kRanks; ++peer) {
    auto [near, far] = socket_pair();
    Transport& transport = context->routes.transport(peer, 0);
    auto link = transport.open({std::move(near), false, kChunk});
    link->establish();
    context->peers.install(context->peers[peer], std::move(link), &transport);
    peers.at(peer) = std::move(far);
  }

  const std::array calls{Call(comm, input), Call(comm, input)};
  while (input.remaining_bytes() != 0) {
    const Call& call = calls.at(input.ConsumeBool());
    const Descriptor& peer = peers.at(1 + input.ConsumeBool());
    feed(peer, message_for(call, input));
    int done = 0;
    if (input.ConsumeBool()) tutti_test(call.request, &done);
  }
  context->driver.poll();
  peers = {};
  // No control plane will say so, and closing would wait for them to heal their links.
  for (int peer = 1; peer < kRanks; ++peer) context->peers[peer].state = Peer::State::dead;
  tutti_destroy(comm);
  for (const Call& call : calls) tutti_request_free(call.request);
}
