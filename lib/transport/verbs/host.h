// What the links of one transport share: the ports on offer, the cards that are open, and the pinning of regions.
#pragma once

#include <map>
#include <memory>
#include <tutti/verbs/completion.hpp>
#include <tutti/verbs/memory.hpp>

#include "lib/base/log.h"
#include "lib/transport/verbs/budget.h"
#include "lib/verbs/survey.h"

namespace tutti::core {

struct Card {
  explicit Card(ibv_device* entry);

  verbs::Device device;
  verbs::ProtectionDomain domain;
  verbs::CompletionChannel channel;
  int node;  // NUMA, or -1
};

// Data is read only after its completion, so the bus may reorder the card's writes.
inline constexpr auto kWritableByPeer = verbs::Access::remote_write | verbs::Access::relaxed_ordering;

class VerbsHost {
 public:
  // Throws if no port is usable.
  VerbsHost(VerbsSettings settings, int ranks, Log log, Counters& counters);
  VerbsHost(const VerbsHost&) = delete;
  VerbsHost& operator=(const VerbsHost&) = delete;
  ~VerbsHost();

  std::span<const PortOffer> offers() const { return offers_; }
  // Opened on first use.
  const std::shared_ptr<Card>& card(const std::string& name);
  const std::map<std::string, std::shared_ptr<Card>>& cards() const { return cards_; }
  // Readable when an open card has a completion event or an asynchronous one.
  int descriptor() const { return events_.get(); }

  // Null if the region cannot be pinned, of which the first case is a warning.
  std::shared_ptr<const verbs::MemoryRegion> pin(Region& region, const std::shared_ptr<Card>& card, size_t max_payload);

  const VerbsSettings settings;
  const Log log;
  Counters& counters;
  PinBudget budget;
  bool warned_of_rail = false;

 private:
  std::shared_ptr<void> make_pin(std::span<std::byte> memory, const std::shared_ptr<Card>& card, size_t max_payload);

  verbs::DeviceList devices_;
  std::vector<PortOffer> offers_;
  std::map<std::string, std::shared_ptr<Card>> cards_;
  Descriptor events_;
  bool warned_of_pin_ = false;
};

}  // namespace tutti::core
