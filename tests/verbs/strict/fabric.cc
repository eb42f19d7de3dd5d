#include <arpa/inet.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <stdexcept>

#include "lib/transport/verbs/ports/locked_memory.h"
#include "tests/verbs/strict/model.h"

namespace strict {

HostSpec roce_host(int number, int cards) {
  HostSpec host;
  for (int index = 0; index < cards; ++index) {
    const std::string link_local = "fe80::" + std::to_string(index + 1) + ":" + std::to_string(number + 1);
    const std::string routed = "10." + std::to_string(index) + ".0." + std::to_string(number + 1);
    const int first = 2 + 2 * (number % 3);
    host.cards.push_back({.name = "card" + std::to_string(index),
                          .gids = {{0, {link_local, IBV_GID_TYPE_ROCE_V1}},
                                   {1, {link_local}},
                                   {first, {routed, IBV_GID_TYPE_ROCE_V1}},
                                   {first + 1, {routed}}},
                          .network = index});
  }
  return host;
}

ibv_gid parse_gid(const std::string& address) {
  ibv_gid gid{};
  const std::string full = address.find(':') == std::string::npos ? "::ffff:" + address : address;
  if (inet_pton(AF_INET6, full.c_str(), gid.raw) != 1) throw std::invalid_argument(address + " is no address");
  return gid;
}

int World::violate(const std::string& rule, int code) {
  if (violations.size() < 16) violations.push_back(rule);
  return code;
}

void raise(ibv_context* context, const ibv_async_event& event) {
  static_cast<Context*>(context)->events.push_back(event);
  eventfd_write(context->async_fd, 1);
}

static void raise_on_port(const Card& card, ibv_event_type type) {
  ibv_async_event event{{}, type};
  event.element.port_num = 1;
  for (Context* context : card.contexts) raise(context, event);
}

Fabric::Fabric(const Profile& profile, uint64_t seed, const std::vector<HostSpec>& hosts)
    : world_(new World{profile, seed}) {
  for (const HostSpec& spec : hosts) {
    Host& host = world_->hosts.emplace_back(Host{spec.locked_limit, spec.forks_safely});
    for (const CardSpec& card_spec : spec.cards) {
      Card& card = world_->cards.emplace_back(Card{{}, card_spec, &host, world_->cards.size()});
      card.transport_type = card_spec.transport;
      card_spec.name.copy(card.name, sizeof card.name - 1);
      card_spec.folder.copy(card.ibdev_path, sizeof card.ibdev_path - 1);
      host.cards.push_back(&card);
    }
  }
  const std::lock_guard lock(mutex);
  world = world_.get();
  enter(0);
}

Fabric::~Fabric() {
  const std::lock_guard lock(mutex);
  world = nullptr;
}

// A rank's own threads must be on its host too. A thread_local is not inherited, but a thread's timer slack is, and a
// few nanoseconds more of it are harmless.
constexpr int kSlackOfFirstHost = 50000;

void Fabric::enter(int host) {
  thread_local int entered = -1;
  if (std::exchange(entered, host) != host) prctl(PR_SET_TIMERSLACK, kSlackOfFirstHost + host);
}

bool Fabric::simulating() { return Mutex::held; }

Host& current_host() { return world->hosts.at(prctl(PR_GET_TIMERSLACK) - kSlackOfFirstHost); }

void Fabric::reseed(uint64_t seed) {
  const std::lock_guard lock(mutex);
  world_->seed = seed;
  for (const auto& entry : world_->pairs) finish(*entry.second);
  for (const auto& [number, pair] : world_->pairs) {
    static_cast<CompletionQueue*>(pair->recv_cq)->armed = false;
    strict::seed(*pair);
  }
}

void Fabric::set_prompt(bool prompt) {
  const std::lock_guard lock(mutex);
  world_->prompt = prompt;
  if (prompt)
    for (const auto& entry : world_->pairs) finish(*entry.second);
}

void Fabric::inject(Fault fault, uint64_t skipped, Cable then) {
  const std::lock_guard lock(mutex);
  world_->fault = {fault, skipped};
  world_->cable_after_fault = then;
}

void Fabric::inject_setup_failure(uint64_t skipped) {
  const std::lock_guard lock(mutex);
  world_->setup_failure = skipped;
}

bool Fabric::injection_pending() const {
  const std::lock_guard lock(mutex);
  return world_->fault || world_->setup_failure;
}

void Fabric::set_cable(int host, int card, Cable cable) {
  const std::lock_guard lock(mutex);
  Card& plugged = *world_->hosts.at(host).cards.at(card);
  plugged.cable = cable;
  const bool down = cable == Cable::unplugged || cable == Cable::retrying;
  const ibv_port_state state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  if (std::exchange(plugged.spec.state, state) != state)
    raise_on_port(plugged, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

void Fabric::set_slow_neighbours(int host, int card, int count) {
  const std::lock_guard lock(mutex);
  world_->hosts.at(host).cards.at(card)->spec.slow_neighbours = count;
}

void Fabric::raise(int host, int card, ibv_event_type type) {
  const std::lock_guard lock(mutex);
  Card& struck = *world_->hosts.at(host).cards.at(card);
  struck.dead |= type == IBV_EVENT_DEVICE_FATAL;
  raise_on_port(struck, type);
}

void Fabric::pages_changed(const void* pages, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto start = reinterpret_cast<uint64_t>(pages);
  for (const auto& [key, region] : world_->local_keys) {
    if (!(region->access & IBV_ACCESS_ON_DEMAND)) region->stale.emplace_back(start, start + bytes);
    std::erase_if(region->prefetched, [&](const auto& run) { return run.start < start + bytes && start < run.end; });
  }
}

std::vector<std::string> Fabric::violations() const {
  const std::lock_guard lock(mutex);
  return world_->violations;
}

size_t Fabric::open_objects() const {
  const std::lock_guard lock(mutex);
  return world_->open_objects;
}

uint64_t Fabric::pinned(int host) const {
  const std::lock_guard lock(mutex);
  return world_->hosts.at(host).pinned;
}

Traffic Fabric::traffic(int host, int card) const {
  const std::lock_guard lock(mutex);
  return world_->hosts.at(host).cards.at(card)->traffic;
}

uint64_t Fabric::history() const {
  const std::lock_guard lock(mutex);
  uint64_t sum = 0;
  for (const auto& entry : world_->pairs) sum += entry.second->history;
  return sum;
}

// Takes the place of LockedMemory::now(), by the linker's --wrap, so that each simulated host has a limit of its own.
tutti::core::LockedMemory locked_memory() asm("__wrap__ZN5tutti4core12LockedMemory3nowEv");
tutti::core::LockedMemory locked_memory() {
  const std::lock_guard lock(mutex);
  const Host& host = current_host();
  return {host.limit, host.limit ? host.pinned : 0, prctl(PR_GET_TIMERSLACK)};
}

}  // namespace strict
