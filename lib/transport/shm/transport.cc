// A poll costs what has arrived: it looks at the links that have lately been used, and at the doorbell for the rest.
#include "lib/transport/shm/transport.h"

#include "lib/transport/shm/link.h"

namespace tutti::core {
namespace {

class ShmTransport final : public Transport {
 public:
  ShmTransport(shm::Segment& segment, Counters& counters, bool crowded)
      : host_{segment, counters, shm::Pool(crowded)},
        doorbell_(segment.doorbell(segment.self())),
        news_(doorbell_.size()) {}

  std::unique_ptr<Link> open(LinkRequest request) override {
    return std::make_unique<shm::ShmLink>(host_, host_.segment.local_rank_of(request.rank));
  }

  void poll() override {
    for (size_t word = 0; word < news_.size(); ++word)
      if (doorbell_[word]) news_[word] |= doorbell_[word].exchange(0);
    for (shm::ShmLink& link : host_.watched) {
      if (link.has_arrival() || link.congested()) news_[link.local_rank / 64] |= uint64_t{1} << link.local_rank % 64;
      link.age();
    }
  }
  bool tells_news() const override { return true; }
  int next_news() override {
    for (size_t word = 0; word < news_.size(); ++word) {
      if (!news_[word]) continue;
      const int local_rank = static_cast<int>(64 * word) + std::countr_zero(news_[word]);
      news_[word] &= news_[word] - 1;
      if (local_rank < host_.segment.local_ranks()) return host_.segment.rank_at(local_rank);
    }
    return -1;
  }

  int descriptor() const override { return host_.segment.alarm(); }
  void arm() override {
    host_.armed = true;
    for (shm::ShmLink& link : host_.watched) link.arm();
    host_.segment.rank_header(host_.segment.self()).asleep = true;
  }
  void disarm() override {
    host_.armed = false;
    host_.segment.rank_header(host_.segment.self()).asleep = false;
    host_.segment.clear_alarm();
  }

 private:
  shm::HostLinks host_;
  const std::span<std::atomic<uint64_t>> doorbell_;
  std::vector<uint64_t> news_;  // a bit for each local rank
};

}  // namespace

std::unique_ptr<Transport> make_shm_transport(shm::Segment& segment, Counters& counters, bool crowded) {
  return std::make_unique<ShmTransport>(segment, counters, crowded);
}

}  // namespace tutti::core
