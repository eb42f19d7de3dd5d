// Sends lists of parts as single messages, and keeps track of where on this rank each part is. A message is copied
// together in scratch unless it is in one piece already, and is split between parts where a link needs that.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "collectives/cost.h"
#include "collectives/plan.h"

namespace tutti::plan {

class Packer {
 public:
  // What one rank's input holds for another. Where it is the same for all who read it, `reader` is -1.
  struct Item {
    int writer, reader;
  };
  using Items = std::vector<Item>;

  // An item has at most a chunk. Both ends of a message must agree on its `elements`.
  Packer(Builder& plan, const Cluster& cluster, int rank, std::function<size_t(Item)> elements)
      : plan_(plan), cluster_(cluster), rank_(rank), elements_(std::move(elements)) {}

  // The peers are all on this host, or all on others.
  void send(const Items& items, std::span<const int> peers);
  void send(const Items& items, int peer) { send(items, {&peer, 1}); }
  void receive(const Items& items, int peer);
  // Copies items to the output. In an alltoall this must follow the last send.
  void deliver(const Items& items);

 private:
  template <class Visit>
  void for_messages(std::span<const Item> items, int peer, Visit visit) const;
  template <class Sink>
  void move(std::span<const Item> items, Sink sink);
  template <class Where>
  bool in_one_piece(std::span<const Item> items, Where where) const;
  Place add_slots(std::span<const Item> items);
  Place place_of(Item item) const;
  Place destination(Item item) const;
  uint64_t key(Item item) const {
    return static_cast<uint64_t>(item.writer) << 32 | static_cast<uint32_t>(item.reader);
  }

  Builder& plan_;
  const Cluster& cluster_;
  const int rank_;
  std::function<size_t(Item)> elements_;
  std::unordered_map<uint64_t, Place> places_;  // of those that are no longer only in the input
};

}  // namespace tutti::plan
