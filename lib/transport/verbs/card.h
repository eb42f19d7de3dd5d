// An open RDMA device.
#pragma once

#include <atomic>
#include <bitset>
#include <cstdlib>
#include <memory>
#include <optional>
#include <tutti/verbs/completion.hpp>
#include <tutti/verbs/memory.hpp>

#include "lib/memory/arena.h"
#include "lib/topology/machine.h"

namespace tutti::core {

struct Card {
  explicit Card(ibv_device* entry)
      : device(entry),
        domain(device),
        channel(device),
        sink(domain, {sink_page.get(), 64}, verbs::Access::local_write),
        node(Machine::here().node_of(Machine::next_to(entry->ibdev_path))),
        pages_on_demand(device.writes_on_demand() && device.attributes().vendor_id != kSoftRoce) {}

  verbs::Device device;
  verbs::ProtectionDomain domain;
  verbs::CompletionChannel channel;
  // What every receive names, and none is written to. Its page is its own, as ibv_fork_init keeps that from a child.
  std::unique_ptr<std::byte, void (*)(void*)> sink_page{new_page(), std::free};
  verbs::MemoryRegion sink;
  int node;  // NUMA, or -1
  std::atomic<bool> pages_on_demand;
  bool dead = false;                         // it has reported a fatal error
  std::bitset<256> ports_down;               // by number, as its events tell
  std::optional<bool> reports_last_request;  // of a queue pair on a shared receive queue; Soft-RoCE does not

 private:
  // Its on-demand paging moves the wrong bytes unless a transfer starts at a page's start (seen in Linux 7.3).
  static constexpr uint32_t kSoftRoce = 0xffffff;

  static std::byte* new_page() {
    void* const page = std::aligned_alloc(page_size(), page_size());
    return page ? static_cast<std::byte*>(page) : throw std::bad_alloc();
  }
};

// Data is read only after its completion, so the bus may reorder the card's writes.
inline constexpr auto kWritableByPeer = verbs::Access::remote_write | verbs::Access::relaxed_ordering;

}  // namespace tutti::core
