#include "lib/transport/shm/segment.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <bit>

#include "lib/base/error.h"
#include "lib/topology/topology.h"

namespace tutti::core::shm {
namespace {

// The ranks of one block have slots for each pair of them. On a small host that is everyone.
int block_of(size_t local_ranks) { return local_ranks <= 8 ? static_cast<int>(local_ranks) : 4; }

// A reader can ask for all the lines of a cell at once, and for those of a slot only once it has the cell.
uint32_t cell_bytes_for(size_t local_ranks) { return local_ranks <= 8 ? 640 : 128; }

// A rank's cells come to about 1 MiB at most, up to 512 ranks.
uint32_t cells_for(size_t local_ranks) {
  return std::clamp<uint32_t>(std::bit_floor((1 << 20) / cell_bytes_for(local_ranks) / local_ranks), 16, kMostCells);
}

}  // namespace

Segment::Segment(Descriptor file, std::vector<int> ranks, int self, size_t slot_bytes, FdChannel fd_channel)
    : fd_channel(std::move(fd_channel)),
      file_(std::move(file)),
      ranks_(std::move(ranks)),
      self_(local_rank_of(self)),
      block_(block_of(ranks_.size())),
      cell_bytes_(cell_bytes_for(ranks_.size())),
      cells_(cells_for(ranks_.size())),
      slot_bytes_(slot_bytes),
      sides_at_(sizeof(RankHeader) + round_up(ranks_.size(), 1024) / 8),
      slots_at_(round_up(sides_at_ + ranks_.size() * (sizeof(Side) + size_t{cells_} * cell_bytes_), page_size())),
      area_bytes_(slots_at_ +
                  round_up((kPoolSlots + ranks_.size() + size_t{kPairSlots} * block_) * slot_bytes, page_size())),
      mapping_(file_.get(), 0, ranks_.size() * area_bytes_, page_size()),
      alarm_("make a Unix socket", [] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }) {
  madvise(mapping_.data(), mapping_.size(), MADV_DONTDUMP);
  madvise(mapping_.data(), mapping_.size(), MADV_NOHUGEPAGE);  // which would fill its holes
  place_near_this_thread({area(self_), area_bytes_});
  back({area(self_), slots_at_});

  const Address alarm(text("tutti-alarm-", short_digest(bytes_of(random_key()))));
  if (bind(alarm_.get(), alarm.data(), alarm.size()) != 0) fail_system("name a Unix socket");
  constexpr rlim_t kDescriptorsPerArena = 32, kPlenty = 1 << 20;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const auto welcome = static_cast<int>(std::clamp<rlim_t>(limit.rlim_cur / kDescriptorsPerArena, 8, kPlenty));
  new (&rank_header(self_)) RankHeader{
      false, false, -1, welcome, this->fd_channel.address(), alarm, getpid(), short_digest(bytes_of(random_key())) | 1};
}

Segment::~Segment() { rank_header(self_).left = true; }

std::span<std::byte> Segment::pair_slots(int local_rank) const {
  if (local_rank / block_ != self_ / block_) return {};
  const auto [low, high] = std::minmax(local_rank, self_);
  const size_t bytes = kPairSlots * slot_bytes_;
  return {std::to_address(own_slots(low).end()) + high % block_ * bytes, bytes};
}

void Segment::back(std::span<std::byte> slots) const {
  reserve_shared(file_.get(), slots.data() - mapping_.data(), slots.size());
}

// A sleeper sets `asleep` and then reads its doorbell, so one of the two ranks sees the other's store.
void Segment::ring(int local_rank) const {
  doorbell(local_rank)[self_ / 64] |= uint64_t{1} << self_ % 64;
  RankHeader& theirs = rank_header(local_rank);
  if (theirs.asleep && theirs.asleep.exchange(false))
    sendto(alarm_.get(), "", 1, MSG_NOSIGNAL, theirs.alarm.data(), theirs.alarm.size());
}

void Segment::clear_alarm() const {
  constexpr int kMostAtOnce = 16;  // anyone on the machine can send them
  char ring = 0;
  for (int taken = 0; taken < kMostAtOnce && recv(alarm_.get(), &ring, 1, 0) >= 0; ++taken) continue;
}

}  // namespace tutti::core::shm
