// A link over one to four RC queue pairs. Everything travels as an RDMA write with immediate; flow.h has the protocol.
//
// A short message is posted at once, on the first lane. Bulk is queued into chains, which take turns at the lanes and
// go out from flush(). Credit travels only on the first lane, so it arrives in order.
#pragma once

#include "lib/transport/verbs/handshake.h"

namespace tutti::core {

class VerbsLink final : public Link, PutWindows, Recovery {
 public:
  VerbsLink(VerbsHost& host, LinkRequest request);

  bool establish() override;

  std::byte* reserve(size_t bytes, const std::byte* spent) override;
  void send(const Header& header) override;
  void send_from(const Header& header, std::byte* room, const std::byte* payload, Region* region) override;
  bool receive(Arrival& arrival) override;
  void release(uint32_t token) override;
  bool congested() const override { return connection_.flow.inflow.congested(); }
  void flush() override;

  bool expose(Region& region, std::span<std::byte> memory, Window& window) override;
  std::function<void()> pinning(Region& region) override;
  OrdinaryAccess ordinary_access() const override { return host_.ordinary_access(); }
  std::function<bool()> prefetching(Region& region, Extent part, bool written) override {
    return host_.prefetching(region, part, written);
  }
  Writable reserve_write(size_t bytes, Region& region) override;
  void write(const Window& window, uint64_t offset, std::span<const std::byte> block, Region& region,
             uint16_t window_id) override;

  bool finish() override;
  // Whether destroying it would wait for a thread.
  bool connecting() const;

  void diagnose() override;
  uint64_t activity() const override { return settled_ + connection_.flow.inflow.received(); }
  void halt() override;
  // In salvage.cc.
  uint64_t tally() override;
  std::string missing(uint64_t tally) override;
  std::string complete(std::string_view missing) override;

 private:
  enum class Growth { none, offered, moved };  // of this end's sending

  // A queued request. One that reads the caller's memory settles when it completes, and any other when it is posted.
  struct Work {
    const Lane* lane;
    uint64_t request;
    uint32_t immediate;
    std::shared_ptr<const verbs::MemoryRegion> source;
    std::span<const std::byte> block;  // in the source
    uint16_t window_id;                // of a direct write
  };

  static constexpr uint32_t kPayloadElsewhere = 1;  // as a header's link_word: only the header is in the mirror
  static constexpr std::array<std::byte, 1> kMarker{};
  static constexpr const std::byte* kNoMessage = kMarker.data();

  FlowState& flow() { return connection_.flow; }
  bool can_post() const;
  bool can_queue() const;
  bool has_room(size_t bytes) const;
  std::byte* make_room(size_t bytes);
  size_t bulk_lane();
  Immediate number(Immediate::Type type, const Lane& lane, uint32_t record, uint32_t detail = 0);
  void send_with_header(const Header& header);
  void queue_staged(const Header& header);
  void send_large(const Header& header, std::byte* room, const std::byte* payload, Region* region);
  void queue_message(const Header& header, Lane& lane, const std::byte* payload,
                     std::shared_ptr<const verbs::MemoryRegion> source);
  void queue(Lane& lane, const Lane::Request& request, std::shared_ptr<const verbs::MemoryRegion> source,
             std::span<const std::byte> block, uint16_t window_id = 0);
  void post_now(Immediate immediate, size_t offset = 0, size_t bytes = 0);
  void send_credit();
  bool receive_other(Immediate immediate, Arrival& arrival);
  bool lend(const Header& header, Arrival& arrival);
  bool reject();
  void offer_growth();
  Window peers_offer() const;
  RingCursor grown_cursor() const;
  void move_outflow();
  void poll();
  void poll_inline();
  void poll_further_lanes();
  void settle();
  void check(const Lane& lane) {
    if (!lane.failure().empty()) [[unlikely]]
      break_down(lane);
  }
  void break_down(const Lane& lane);

  VerbsHost& host_;
  Lane* first_ = nullptr;  // null until established
  std::byte *incoming_ = nullptr, *outgoing_ = nullptr;
  size_t max_payload_;
  bool open_ = false, credit_owed_ = false, striped_ = false, leaving_ = false;
  const bool last_resort_;
  Growth growth_ = Growth::none;
  size_t turn_ = 0, write_lane_ = 0;
  size_t lanes_told_ = 0;  // of its end, from the last lane to the first
  Header put_{};
  RecentHeaders sent_, received_;
  std::array<Work, kImmediates> work_{};
  // By notice: the record in the mirror, null for a direct write, or kNoMessage.
  std::array<const std::byte*, kImmediates> records_{};
  std::unique_ptr<Handshake> handshake_;
  Connection connection_;  // last, so that the queue pairs end before the memory that they read is unpinned
};

}  // namespace tutti::core
