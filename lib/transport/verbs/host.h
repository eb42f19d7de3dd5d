// What the links of one transport share: the ports on offer, the cards that are open with their queues, and the pinning
// of regions.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "lib/base/list.h"
#include "lib/base/log.h"
#include "lib/transport/verbs/budget.h"
#include "lib/transport/verbs/ports/survey.h"
#include "lib/transport/verbs/queues.h"

namespace tutti::core {

struct FlowState;

class VerbsHost {
 public:
  // Throws if no port is usable.
  VerbsHost(VerbsSettings settings, std::shared_ptr<const PinBudget> budget, Log log, Counters& counters);
  VerbsHost(const VerbsHost&) = delete;
  VerbsHost& operator=(const VerbsHost&) = delete;
  ~VerbsHost();

  std::span<const PortOffer> offers() const { return offers_; }
  // Renews the offers, as addresses may have changed. Ports that are no longer usable keep their places, marked as
  // down.
  void survey_again();
  // Opened on first use.
  const std::shared_ptr<Card>& card(const std::string& name);
  const std::map<std::string, std::shared_ptr<Card>>& cards() const { return cards_; }
  // Queues on that card with room for a lane. New ones are sized for a link like this one to every rank.
  std::shared_ptr<Queues> queues_for(const std::string& name, size_t lanes_of_link);
  const std::vector<std::shared_ptr<Queues>>& queues() const { return queues_; }
  // Readable when an open card has a completion event or an asynchronous one.
  int descriptor() const { return events_.get(); }
  // Handles the asynchronous ones, with a system call for each card.
  void read_events();

  OrdinaryAccess ordinary_access() const;
  std::function<bool()> prefetching(Region& region, Extent part, bool written);
  // Null if the region cannot be pinned. That is a warning, once, unless it is ordinary. It needs no lock.
  std::shared_ptr<const verbs::MemoryRegion> pin(Region& region, const std::shared_ptr<Card>& card);

  const VerbsSettings settings;
  const Log log;
  Counters& counters;
  const std::shared_ptr<const PinBudget> budget;
  List<FlowState> news;  // of links that have had a completion, a failure or work to flush since the engine last asked
  std::atomic<int> transitions{0};  // that are running

 private:
  bool make_room(size_t bytes, bool ordinary) const;
  std::shared_ptr<void> make_pin(const Region& region, const std::shared_ptr<Card>& card);

  verbs::DeviceList devices_;
  bool fork_is_safe_, fork_copies_pins_;  // the first may be by leaving pinned pages out of the child
  std::vector<PortOffer> offers_;
  std::map<std::string, std::shared_ptr<Card>> cards_;
  std::vector<std::shared_ptr<Queues>> queues_;
  Time surveyed_{};
  Descriptor events_;
  std::atomic<bool> warned_of_pin_{false};
};

}  // namespace tutti::core
