// A link in this process that is as awkward as link.h allows: it is often out of room, delays messages, reads the
// caller's memory as late as it may, now and then fails to read a peer's, and frees a payload the moment that it is
// released. All by one seeded generator.
#pragma once

#include <deque>
#include <map>
#include <random>

#include "lib/memory/mapped_ranges.h"
#include "lib/transport/transport.h"

namespace fake {

using namespace tutti::core;

inline constexpr size_t kChunk = 1024;
inline constexpr LinkTraits kMapping{"mapping", 2, 1, RemoteAccess::mapped, 2 * kChunk, true};
inline constexpr LinkTraits kWriting{"writing", 4, 2, RemoteAccess::put, 2 * kChunk};
inline constexpr LinkTraits kGrowing{.name = "growing", .depth = 2, .grows = true};

// One direction between two ranks.
struct Wire {
  struct Message {
    Header header;
    std::vector<std::byte> payload;
    std::span<const std::byte> unread{};  // the sender's own memory
    std::byte* window = nullptr;          // where that goes, if not into the payload
  };
  std::deque<Message> queued, under_way;
  std::map<uint32_t, Message> lent;
  size_t size() const { return queued.size() + under_way.size() + lent.size(); }
};

class FakeLink final : public Link, PutWindows, Mappings {
 public:
  FakeLink(const LinkTraits& traits, Wire& in, Wire& out, std::mt19937& random)
      : traits_(traits), in_(in), out_(out), random_(random), reluctance_(1 + random() % 6) {
    if (traits.access == RemoteAccess::put) windows_ = this;
    if (traits.access == RemoteAccess::mapped) mappings_ = this;
  }

  bool establish() override { return obliges(); }

  std::byte* reserve(size_t bytes, const std::byte* /*spent*/) override {
    if (out_.size() - (traits_.grows ? out_.lent.size() : 0) >= capacity()) return nullptr;
    // Room lasts until it is used, or a block for many peers would hardly ever find it in all their links at once.
    if (!has_room_ && !(has_room_ = obliges())) return nullptr;
    room_ = std::vector<std::byte>(std::max<size_t>(bytes, 1), std::byte{0xee});
    return room_.data();
  }
  void send(const Header& header) override { queue({header, std::move(room_)}); }
  void send_from(const Header& header, std::byte* room, const std::byte* payload, Region* region) override {
    if (!region) return Link::send_from(header, room, payload, region);
    queue({header, std::move(room_), {payload, header.bytes}});
  }
  std::function<void()> pinning(Region& /*region*/) override { return {}; }
  Writable reserve_write(size_t /*bytes*/, Region& /*region*/) override {
    return reserve(0, nullptr) ? Writable::now : Writable::later;
  }
  void write(const Window& window, uint64_t offset, std::span<const std::byte> block, Region& /*region*/,
             uint16_t window_id) override {
    queue({{.sequence = 1, .transfer = window_id, .kind = MessageKind::put},
           {},
           block,
           std::bit_cast<std::byte*>(window.address) + offset});
  }
  void flush() override {
    for (; !out_.queued.empty() && (mappings_ || obliges()); out_.queued.pop_front(), ++settled_) {
      Wire::Message& message = out_.queued.front();
      std::ranges::copy(message.unread, message.window ? message.window : message.payload.data());
      out_.under_way.push_back(std::move(message));
    }
  }

  bool receive(Arrival& arrival) override {
    if (in_.under_way.empty() || !obliges()) return false;
    const Wire::Message& message = in_.lent[++token_] = std::move(in_.under_way.front());
    in_.under_way.pop_front();
    arrival = {&message.header, message.payload.data(), token_};
    return true;
  }
  void release(uint32_t token) override {
    std::ranges::fill(in_.lent.at(token).payload, std::byte{0xdd});
    in_.lent.erase(token);
  }
  bool congested() const override { return in_.lent.size() > capacity() / 2; }

  bool expose(Region& region, std::span<std::byte> memory, Window& window) override {
    const std::byte* origin = mappings_ ? region.memory().data() : nullptr;
    window = {std::bit_cast<uintptr_t>(memory.data()) - std::bit_cast<uintptr_t>(origin), memory.size(),
              std::bit_cast<decltype(window.keys)>(region.shared())};
    return !mappings_ || region.shared().bytes != 0;
  }
  std::byte* map(const Window& window, std::shared_ptr<Mapping>& holder) override {
    holder = mapped_.find_or_map(arena_descriptor(), std::bit_cast<ArenaRange>(window.keys));
    return holder->data() + window.address;
  }

  void allow_attaching() override {}
  bool attach(std::span<const std::byte> memory, Window& window) override {
    window = {std::bit_cast<uintptr_t>(memory.data()), memory.size()};
    return true;
  }
  bool read(const Window& window, uint64_t offset, std::span<std::byte> block) override {
    std::copy_n(std::bit_cast<const std::byte*>(window.address) + offset, block.size(), block.data());
    if (random_() % 32 != 0) return true;
    std::ranges::fill(block, std::byte{0xcc});
    return false;
  }

 private:
  size_t capacity() const { return 4 * size_t{traits_.depth} + 2; }
  bool obliges() { return random_() % reluctance_ == 0; }
  void queue(Wire::Message message) {
    out_.queued.push_back(std::move(message));
    has_room_ = false;
    ++issued_;
    flush();
  }

  const LinkTraits& traits_;
  Wire &in_, &out_;
  std::mt19937& random_;
  const unsigned reluctance_;
  std::vector<std::byte> room_;
  bool has_room_ = false;
  uint32_t token_ = 0;
  MappedRanges mapped_;
};

}  // namespace fake
