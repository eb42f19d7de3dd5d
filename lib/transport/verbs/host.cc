#include "lib/transport/verbs/host.h"

#include <sys/epoll.h>

#include "lib/memory/registration_cache.h"
#include "lib/memory/userfault.h"
#include "lib/transport/verbs/lane.h"

namespace tutti::core {
namespace {

// A region keeps this, perhaps beyond the life of the transport.
struct Pin {
  Pin(const PinBudget& budget, std::shared_ptr<Card> owner, Extent memory, bool on_demand)
      : card(std::move(owner)),
        charge(budget, {.pinned = on_demand ? 0 : static_cast<int64_t>(pinned_bytes(memory))}),
        region(card->domain, memory, on_demand ? kWritableByPeer | verbs::Access::on_demand : kWritableByPeer) {}

  std::shared_ptr<Card> card;
  PinBudget::Charge charge;
  verbs::MemoryRegion region;
};

bool prefetch(Card& card, const verbs::MemoryRegion& region, Extent part, bool written) {
  constexpr size_t kLongestSlice = 1 << 30;
  int error = 0;
  for (size_t done = 0; done < part.size() && !error; done += kLongestSlice)
    error = region.prefetch(region.slice(part.subspan(done, std::min(part.size() - done, kLongestSlice))), written);
  if (error == EOPNOTSUPP) card.pages_on_demand = false;
  return !error;
}

}  // namespace

VerbsHost::VerbsHost(VerbsSettings verbs_settings, std::shared_ptr<const PinBudget> pins, Log rank_log,
                     Counters& totals)
    : settings(std::move(verbs_settings)),
      log(rank_log),
      counters(totals),
      budget(std::move(pins)),
      events_("make an epoll descriptor", [] { return epoll_create1(EPOLL_CLOEXEC); }) {
  fork_is_safe_ = !devices_.empty() && verbs::prepare_for_fork();
  fork_copies_pins_ = fork_is_safe_ && ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
  Survey survey = survey_ports(devices_, settings, log.rank);
  if (survey.usable.empty()) fail(TUTTI_ERR_RESOURCE, survey.complaint());
  for (const std::string& problem : survey.problems) log.info("not using a port: ", problem);
  offers_ = std::move(survey.usable);
}

VerbsHost::~VerbsHost() {
  for (const auto& entry : cards_) unpin_regions(entry.second.get());
}

void VerbsHost::survey_again() {
  constexpr Duration kStillFresh = 100ms;  // the links of one port fail together
  if (Clock::now() - surveyed_ < kStillFresh) return;
  const std::vector<PortOffer> usable = survey_ports(devices_, settings, log.rank).usable;
  surveyed_ = Clock::now();
  for (PortOffer& offer : offers_) {
    const auto now = std::ranges::find(usable, offer.name(), &PortOffer::name);
    const auto card = cards_.find(offer.device_name());
    offer.down = now == usable.end() || (card != cards_.end() && card->second->dead);
    if (offer.down) continue;
    offer.address = now->address;
    offer.partitions = now->partitions;
  }
}

const std::shared_ptr<Card>& VerbsHost::card(const std::string& name) {
  if (const auto open = cards_.find(name); open != cards_.end()) return open->second;
  auto card = std::make_shared<Card>(devices_.find(name));
  for (const int descriptor : {card->channel.descriptor(), card->device.event_descriptor()}) {
    epoll_event interest{EPOLLIN, {}};
    if (epoll_ctl(events_.get(), EPOLL_CTL_ADD, descriptor, &interest) != 0) fail_system("watch " + name);
  }
  return cards_[name] = std::move(card);
}

std::shared_ptr<Queues> VerbsHost::queues_for(const std::string& name, size_t lanes_of_link) {
  constexpr int kMostLinks = 1024, kFewRanks = 128;
  std::erase_if(queues_, [](const auto& queues) { return queues->broken() && queues.use_count() == 1; });
  for (const auto& queues : queues_)
    if (queues->card() == card(name) && queues->has_room()) return queues;
  // Under a limit, the job may never be able to open them all. Only the first queues can count on being filled.
  const LockedMemory locked = LockedMemory::now();
  const size_t room = queues_.empty() ? SIZE_MAX : budget->spare(locked);
  const size_t affordable = std::min(locked.share() / 4, room) / kQueueBytes;
  const size_t wanted = std::clamp(budget->ranks() - 1, 1, kMostLinks) * lanes_of_link;
  // A send slot pins 320 bytes, and is most of what an idle link costs.
  const uint32_t send_depth = budget->ranks() <= kFewRanks ? 64 : Lane::kLeastSendDepth;
  return queues_.emplace_back(
      std::make_shared<Queues>(card(name), std::clamp<size_t>(affordable, 1, wanted), send_depth));
}

void VerbsHost::read_events() {
  using enum verbs::EventType;
  for (const auto& [device, card] : cards_) {
    while (const auto event = card->device.next_event()) {
      const verbs::EventType type = event->type();
      const verbs::Event::Object object = event->object();
      const auto* port = std::get_if<verbs::PortNumber>(&object);
      card->dead |= type == device_fatal;
      if (port && (type == port_error || type == port_active)) card->ports_down[port->value] = type == port_error;
      for (const auto& queues : queues_)
        if (queues->card() == card) queues->notify(*event);
      if (type != last_request_reached)
        log.info(device, port ? text(":", port->value) : "", " reports \"", name(type), "\"");
    }
  }
}

std::shared_ptr<const verbs::MemoryRegion> VerbsHost::pin(Region& region, const std::shared_ptr<Card>& card) {
  const auto make = [&] { return make_pin(region, card); };
  // By reference, which spares std::function an allocation.
  return std::static_pointer_cast<const verbs::MemoryRegion>(region.pin(card.get(), std::cref(make)));
}

OrdinaryAccess VerbsHost::ordinary_access() const {
  if (settings.pin_buffers == false) return {};
  return {fork_copies_pins_ && (settings.pin_buffers || Userfault::sees_every_discard()),
          std::ranges::all_of(cards_, [](const auto& entry) { return entry.second->pages_on_demand.load(); })};
}

std::function<bool()> VerbsHost::prefetching(Region& region, Extent part, bool written) {
  return [this, cards = cards_, &region, part, written] {
    return std::ranges::all_of(cards, [&](const auto& entry) {
      const auto registered = pin(region, entry.second);
      return registered && prefetch(*entry.second, *registered, part, written);
    });
  };
}

// Ordinary buffers give way to any other, and to those that are in use. They leave half of a limit to other libraries.
bool VerbsHost::make_room(size_t bytes, bool ordinary) const {
  const auto now = [&] {
    LockedMemory locked = LockedMemory::now();
    locked.beside_mpi |= ordinary;
    return locked;
  };
  const LockedMemory before = now();
  if (bytes <= budget->spare(before)) return true;
  if (bytes > before.share()) return false;
  evict_cached_buffers(ordinary ? 1s : 0s);
  return bytes <= budget->spare(now());
}

std::shared_ptr<void> VerbsHost::make_pin(const Region& region, const std::shared_ptr<Card>& card) {
  const std::span memory = region.memory();
  std::string reason;
  try {
    if (!fork_is_safe_ && !region.allocated() && !region.on_demand()) {
      reason =
          "on this kernel a fork could corrupt it, as memory was pinned before ibv_fork_init; set RDMAV_FORK_SAFE=1";
    } else if (region.on_demand() ? card->pages_on_demand.load() : make_room(pinned_bytes(memory), region.ordinary())) {
      // A forked child shares the card's descriptor, and would deregister its parent's memory.
      const auto end = [born = fork_depth.load()](Pin* ended) {
        if (born == fork_depth) delete ended;
      };
      const std::shared_ptr<Pin> pin(new Pin(*budget, card, memory, region.on_demand()), end);
      return {pin, &pin->region};
    }
  } catch (const verbs::Error& error) {
    if (error.code().value() != ENOMEM) reason = text(error.code().message(), "; a card needs mapped, writable memory");
  }
  if (!region.ordinary() && !warned_of_pin_.exchange(true))
    log.warn("cannot pin ", size_text(memory.size()), " on ", card->device.name(),
             ", so its data is copied: ", reason.empty() ? LockedMemory::now().advice() : reason);
  return nullptr;
}

}  // namespace tutti::core
