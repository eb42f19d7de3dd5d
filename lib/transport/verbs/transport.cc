#include "lib/transport/verbs/transport.h"

#include "lib/memory/registration_cache.h"
#include "lib/transport/verbs/link.h"
#include "lib/transport/verbs/ports/rails.h"

namespace tutti::core {
namespace {

class VerbsTransport final : public Transport {
 public:
  VerbsTransport(const VerbsSettings& settings, std::shared_ptr<const PinBudget> budget, Log log, Counters& counters)
      : host_(settings, std::move(budget), log, counters) {}

  std::unique_ptr<Link> open(LinkRequest request) override {
    reap();
    return std::make_unique<VerbsLink>(host_, std::move(request));
  }
  void discard(std::unique_ptr<Link> link) noexcept override try {
    if (static_cast<VerbsLink&>(*link).connecting()) discarded_.push_back(std::move(link));
  } catch (const std::bad_alloc&) {  // so it waits
  }

  // Reading events is a system call, and a failure shows in completions too, so a spinning rank reads them rarely.
  void poll() override {
    for (const auto& queues : host_.queues()) queues->poll();
    if (++polls_ % 1024 == 0) host_.read_events(), reap();
  }

  bool tells_news() const override { return true; }
  int next_news() override {
    const FlowState* flow = host_.news.pop();
    return flow ? flow->rank : -1;
  }

  int descriptor() const override { return host_.descriptor(); }
  void arm() override {
    for (const auto& queues : host_.queues()) queues->arm();
  }
  void disarm() override {
    for (const auto& entry : host_.cards())
      while (entry.second->channel.next_event()) continue;
    host_.read_events();
  }

 private:
  void reap() {
    std::erase_if(discarded_, [](const auto& link) { return !static_cast<VerbsLink&>(*link).connecting(); });
  }

  VerbsHost host_;
  std::vector<std::unique_ptr<Link>> discarded_;
  unsigned polls_ = 0;
};

}  // namespace

Ability probe_verbs(const VerbsSettings& settings, int ranks) {
  const Survey survey = survey_ports(verbs::DeviceList(), settings, 0);
  if (survey.usable.empty()) fail(TUTTI_ERR_RESOURCE, survey.complaint());
  if (LockedMemory::now().limit) evict_cached_buffers(0s);  // links come first
  Ability ability{static_cast<uint32_t>(affordable_payload(LockedMemory::now(), ranks))};
  for (const Rail& rail : choose_rails(survey.usable, survey.usable, true)) ability.megabits += rail.local.megabits;
  return ability;
}

std::shared_ptr<const PinBudget> promise_links(int ranks, size_t max_payload) {
  return std::make_shared<PinBudget>(LockedMemory::now(), ranks, max_payload);
}

std::unique_ptr<Transport> make_verbs_transport(const VerbsSettings& settings, std::shared_ptr<const PinBudget> budget,
                                                Log log, Counters& counters) {
  return std::make_unique<VerbsTransport>(settings, std::move(budget), log, counters);
}

}  // namespace tutti::core
