// The functions of libibverbs that make, query and end resources. Definitions in a program hide the library's.
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "tests/verbs/strict/model.h"

#undef ibv_query_port

using namespace strict;

namespace {

constexpr uint64_t kPage = 4096;
constexpr int kMostSharedReceives = 32767;

bool injected_failure() {
  if (!world->setup_failure || (*world->setup_failure)-- != 0) return false;
  world->setup_failure.reset();
  errno = EIO;
  return true;
}

std::nullptr_t refuse(int code) {
  errno = code;
  return nullptr;
}

// Queues count against the limit as regions do.
bool pin(const ibv_context* context, uint64_t bytes) {
  Host& host = *card_of(context).host;
  if (host.limit && host.pinned + bytes > *host.limit) return false;
  host.pinned += bytes;
  return true;
}
void unpin(const ibv_context* context, uint64_t bytes) { card_of(context).host->pinned -= bytes; }
uint64_t queue_bytes(const ibv_qp_cap& limits) { return limits.max_send_wr * 256 + limits.max_recv_wr * 32; }
uint64_t queue_bytes(int completions) { return completions * uint64_t{64}; }

template <class Object>
Object* create(ibv_context* context) {
  auto* object = new Object{};
  object->context = context;
  ++static_cast<Context*>(context)->children;
  ++world->open_objects;
  return object;
}

template <class Object>
int destroy(Object* object) {
  auto* context = static_cast<Context*>(object->context);
  std::erase_if(context->events, [&](auto& event) { return static_cast<void*>(event.element.qp) == object; });
  --context->children;
  --world->open_objects;
  delete object;
  return 0;
}

// Leaves the descriptor readable exactly while events remain.
template <class Event>
int next_event(int descriptor, std::deque<Event>& events, Event& event) {
  const bool any = !events.empty();
  if (any) {
    event = events.front();
    events.pop_front();
  }
  eventfd_t count = 0;
  if (events.empty()) eventfd_read(descriptor, &count);
  errno = EAGAIN;
  return any ? 0 : -1;
}

int check_route(const QueuePair& pair, const ibv_qp_attr& route) {
  const CardSpec& card = card_of(pair.context).spec;
  const ibv_ah_attr& address = route.ah_attr;
  if (route.path_mtu > card.mtu) return world->violate("the path MTU exceeds the port's active MTU");
  if (address.port_num != 1) return world->violate("the route names no port");
  if (!address.is_global && (card.lid == 0 || card.needs_global_route))
    return world->violate("this port needs a global route header");
  if (address.is_global && !card.gids.contains(address.grh.sgid_index))
    return world->violate("the source GID index is a hole");
  return 0;
}

int query_extended(ibv_context* context, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* attributes,
                   size_t /*bytes*/) {
  *attributes = {};
  if (card_of(context).spec.pages_on_demand)
    attributes->odp_caps = {IBV_ODP_SUPPORT, {IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE, 0, 0}};
  return ibv_query_device(context, &attributes->orig_attr);
}

int advise(ibv_pd* domain, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge* pieces, uint32_t count) {
  const std::lock_guard lock(mutex);
  if (card_of(domain->context).spec.refuses_prefetches) return EFAULT;
  for (const ibv_sge& piece : std::span(pieces, count)) {
    Region& region = *world->local_keys.at(piece.lkey);
    if (!(region.access & IBV_ACCESS_ON_DEMAND)) return world->violate("a prefetch for a region that is pinned");
    if (flags & IBV_ADVISE_MR_FLAG_FLUSH)
      region.prefetched.push_back(
          {piece.addr, piece.addr + piece.length, advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE});
  }
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ibv_fork_status ibv_is_fork_initialized() {
  return current_host().forks_safely ? IBV_FORK_UNNEEDED : IBV_FORK_DISABLED;
}
int ibv_fork_init() { return EINVAL; }

ibv_device** ibv_get_device_list(int* count) {
  const std::lock_guard lock(mutex);
  const auto& cards = current_host().cards;
  *count = static_cast<int>(cards.size());
  auto** list = new ibv_device* [cards.size() + 1] {};
  std::copy(cards.begin(), cards.end(), list);
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

ibv_context* ibv_open_device(ibv_device* device) {
  const std::lock_guard lock(mutex);
  if (injected_failure()) return nullptr;
  const int events = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (events < 0) return nullptr;
  auto* context = new Context{};
  context->device = device;
  context->async_fd = events;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_receive;
  context->ops.post_srq_recv = post_shared_receive;
  context->ops.poll_cq = poll_queue;
  context->ops.req_notify_cq = arm_queue;
  context->abi_compat = __VERBS_ABI_IS_EXTENDED;
  verbs_context& extended = *verbs_get_ctx(context);
  extended.sz = sizeof extended;
  extended.query_device_ex = query_extended;
  extended.advise_mr = advise;
  card_of(context).contexts.push_back(context);
  ++world->open_objects;
  return context;
}

int ibv_close_device(ibv_context* raw) {
  const std::lock_guard lock(mutex);
  auto* context = static_cast<Context*>(raw);
  if (context->children != 0) return world->violate("a device was closed before its resources", EBUSY);
  std::erase(card_of(context).contexts, context);
  close(context->async_fd);
  --world->open_objects;
  delete context;
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  *attributes = {};
  attributes->phys_port_cnt = 1;
  attributes->vendor_id = card_of(context).spec.vendor;
  attributes->max_cqe = card_of(context).spec.most_completions;
  attributes->max_srq = world->profile.shares_receives ? 1 << 16 : 0;
  attributes->max_srq_wr = world->profile.shares_receives ? kMostSharedReceives : 0;
  return 0;
}

int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* result) {
  if (port != 1) return EINVAL;
  const CardSpec& card = card_of(context).spec;
  auto& attributes = *reinterpret_cast<ibv_port_attr*>(result);
  attributes.state = card.state;
  attributes.max_mtu = IBV_MTU_4096;
  attributes.active_mtu = card.mtu;
  attributes.gid_tbl_len = 32;
  attributes.pkey_tbl_len = card.partitions.size();
  attributes.max_msg_sz = kMaxMessage;
  attributes.lid = card.lid;
  attributes.sm_lid = card.lid ? card.manager_lid : 0;
  attributes.active_width = 2;
  attributes.active_speed = card.speed;
  attributes.link_layer = card.lid ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  attributes.flags = card.needs_global_route ? IBV_QPF_GRH_REQUIRED : 0;
  return 0;
}

int ibv_query_pkey(ibv_context* context, uint8_t /*port*/, int index, __be16* key) {
  *key = htobe16(card_of(context).spec.partitions.at(index));
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry, uint32_t /*flags*/,
                      size_t /*size*/) {
  const auto& gids = card_of(context).spec.gids;
  const auto found = gids.find(static_cast<int>(index));
  if (found == gids.end()) return ENODATA;
  *entry = {parse_gid(found->second.address), index, port, found->second.type, 0};
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const std::lock_guard lock(mutex);
  if (next_event(context->async_fd, static_cast<Context*>(context)->events, *event) != 0) return -1;
  if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
    static_cast<QueuePair*>(event->element.qp)->may_hold_a_receive = false;
  ++world->open_objects;  // until it is acknowledged
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {
  const std::lock_guard lock(mutex);
  --world->open_objects;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const std::lock_guard lock(mutex);
  return injected_failure() ? nullptr : create<Domain>(context);
}

int ibv_dealloc_pd(ibv_pd* raw) {
  const std::lock_guard lock(mutex);
  auto* domain = static_cast<Domain*>(raw);
  return domain->children ? world->violate("a domain was freed before its resources", EBUSY) : destroy(domain);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t length, uint64_t /*iova*/, unsigned access) {
  const std::lock_guard lock(mutex);
  if (injected_failure()) return nullptr;
  if ((access & IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE))
    return refuse(world->violate("remote write needs local write"));
  const bool on_demand = access & IBV_ACCESS_ON_DEMAND;
  if (on_demand && !card_of(domain->context).spec.pages_on_demand) return refuse(EOPNOTSUPP);
  const uint64_t pinned =
      on_demand ? 0 : (reinterpret_cast<uintptr_t>(address) % kPage + length + kPage - 1) / kPage * kPage;
  if (length == 0 || !pin(domain->context, pinned)) return refuse(length ? ENOMEM : EINVAL);
  auto* region = create<Region>(domain->context);
  region->pd = domain;
  region->addr = address;
  region->length = length;
  region->access = access;
  region->pinned = pinned;
  world->local_keys[region->lkey = world->next_number++] = region;
  world->remote_keys[region->rkey = world->next_number++] = region;
  ++static_cast<Domain*>(domain)->children;
  return region;
}

int ibv_dereg_mr(ibv_mr* raw) {
  const std::lock_guard lock(mutex);
  auto* region = static_cast<Region*>(raw);
  world->local_keys.erase(region->lkey);
  world->remote_keys.erase(region->rkey);
  unpin(region->context, region->pinned);
  --static_cast<Domain*>(region->pd)->children;
  return destroy(region);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const std::lock_guard lock(mutex);
  if (injected_failure()) return nullptr;
  const int events = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (events < 0) return nullptr;
  auto* channel = create<Channel>(context);
  channel->fd = events;
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const std::lock_guard lock(mutex);
  if (channel->refcnt != 0) return world->violate("a channel was destroyed before its queues", EBUSY);
  close(channel->fd);
  return destroy(static_cast<Channel*>(channel));
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** context) {
  const std::lock_guard lock(mutex);
  if (next_event(channel->fd, static_cast<Channel*>(channel)->events, *queue) != 0) return -1;
  ++static_cast<CompletionQueue*>(*queue)->unacknowledged;
  *context = (*queue)->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* queue, unsigned count) {
  const std::lock_guard lock(mutex);
  static_cast<CompletionQueue*>(queue)->unacknowledged -= count;
}

ibv_cq* ibv_create_cq(ibv_context* context, int capacity, void* owner, ibv_comp_channel* channel, int /*vector*/) {
  const std::lock_guard lock(mutex);
  if (injected_failure()) return nullptr;
  if (capacity > card_of(context).spec.most_completions) return refuse(EINVAL);
  if (!pin(context, queue_bytes(capacity))) return refuse(ENOMEM);
  auto* queue = create<CompletionQueue>(context);
  queue->cqe = capacity;
  queue->cq_context = owner;
  queue->channel = channel;
  if (channel) ++channel->refcnt;
  return queue;
}

int ibv_destroy_cq(ibv_cq* raw) {
  const std::lock_guard lock(mutex);
  auto* queue = static_cast<CompletionQueue*>(raw);
  if (!queue->pairs.empty()) return world->violate("a completion queue was destroyed before its queue pairs", EBUSY);
  if (queue->unacknowledged != 0) world->violate("destroying a queue with unacknowledged events blocks for ever");
  if (auto* channel = static_cast<Channel*>(queue->channel)) {
    --channel->refcnt;
    std::erase(channel->events, queue);
  }
  unpin(queue->context, queue_bytes(queue->cqe));
  return destroy(queue);
}

ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr* attributes) {
  const std::lock_guard lock(mutex);
  if (!world->profile.shares_receives) return refuse(EOPNOTSUPP);
  if (attributes->attr.max_wr > kMostSharedReceives) return refuse(EINVAL);
  if (injected_failure()) return nullptr;
  if (!pin(domain->context, queue_bytes({.max_recv_wr = attributes->attr.max_wr}))) return refuse(ENOMEM);
  auto* queue = create<SharedQueue>(domain->context);
  queue->pd = domain;
  queue->receives.depth = attributes->attr.max_wr;
  ++static_cast<Domain*>(domain)->children;
  return queue;
}

int ibv_destroy_srq(ibv_srq* raw) {
  const std::lock_guard lock(mutex);
  auto* queue = static_cast<SharedQueue*>(raw);
  if (queue->users != 0) return world->violate("a shared receive queue was destroyed before its queue pairs", EBUSY);
  unpin(queue->context, queue_bytes({.max_recv_wr = queue->receives.depth}));
  --static_cast<Domain*>(queue->pd)->children;
  return destroy(queue);
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  const std::lock_guard lock(mutex);
  if (attributes->qp_type != IBV_QPT_RC) return refuse(EOPNOTSUPP);
  if (attributes->cap.max_inline_data > world->profile.max_inline) return refuse(EINVAL);
  if (injected_failure()) return nullptr;
  if (!pin(domain->context, queue_bytes(attributes->cap))) return refuse(ENOMEM);
  auto* pair = create<QueuePair>(domain->context);
  pair->pd = domain;
  pair->qp_type = IBV_QPT_RC;
  pair->send_cq = attributes->send_cq;
  pair->recv_cq = attributes->recv_cq;
  pair->limits = attributes->cap;
  pair->own_receives.depth = attributes->cap.max_recv_wr;
  if ((pair->srq = attributes->srq)) ++static_cast<SharedQueue*>(pair->srq)->users;
  pair->signal_all = attributes->sq_sig_all != 0;
  world->pairs[pair->qp_num = world->next_number++] = pair;
  static_cast<CompletionQueue*>(pair->send_cq)->pairs.push_back(pair);
  if (pair->recv_cq != pair->send_cq) static_cast<CompletionQueue*>(pair->recv_cq)->pairs.push_back(pair);
  ++static_cast<Domain*>(domain)->children;
  return pair;
}

int ibv_destroy_qp(ibv_qp* raw) {
  const std::lock_guard lock(mutex);
  auto* pair = static_cast<QueuePair*>(raw);
  if (pair->may_hold_a_receive && !card_of(pair->context).dead)
    world->violate("a queue pair on a shared queue was destroyed before IBV_EVENT_QP_LAST_WQE_REACHED");
  for (ibv_cq* each : {pair->send_cq, pair->recv_cq}) {
    auto* queue = static_cast<CompletionQueue*>(each);
    std::erase(queue->pairs, pair);
    pair->receives().out -=
        std::erase_if(queue->entries, [&](const auto& entry) { return entry.pair == pair && entry.frees == 0; });
    std::erase_if(queue->entries, [&](const auto& entry) { return entry.pair == pair; });
  }
  if (pair->srq) --static_cast<SharedQueue*>(pair->srq)->users;
  world->pairs.erase(pair->qp_num);
  unpin(pair->context, queue_bytes(pair->limits));
  --static_cast<Domain*>(pair->pd)->children;
  return destroy(pair);
}

int ibv_modify_qp(ibv_qp* raw, ibv_qp_attr* attributes, int mask) {
  const auto& finding_neighbour = card_of(raw->context).spec.finding_neighbour;
  if (attributes->qp_state == IBV_QPS_RTR && finding_neighbour) finding_neighbour();
  const std::lock_guard lock(mutex);
  auto& pair = *static_cast<QueuePair*>(raw);
  if (attributes->qp_state == IBV_QPS_ERR) {
    fail(pair);
    return 0;
  }
  if (injected_failure()) return EIO;
  static const std::map<ibv_qp_state, int> kNeeded{
      {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
      {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER},
      {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC}};
  const auto needed = kNeeded.find(attributes->qp_state);
  if (needed == kNeeded.end() || attributes->qp_state != pair.state + 1 || mask != (needed->second | IBV_QP_STATE))
    return world->violate("a queue pair changed state out of order, or with the wrong attributes");
  Card& card = card_of(pair.context);
  if (attributes->qp_state == IBV_QPS_INIT) {
    pair.access = attributes->qp_access_flags;
    card.traffic.partition = pair.partition = card.spec.partitions.at(attributes->pkey_index);
  }
  if (attributes->qp_state == IBV_QPS_RTR) {
    if (const int error = check_route(pair, *attributes)) return error;
    if (card.spec.slow_neighbours > 0) return --card.spec.slow_neighbours, ETIMEDOUT;
    pair.route = *attributes;
    pair.may_hold_a_receive = pair.srq != nullptr;
    seed(pair);
    card.traffic.route = attributes->ah_attr;
    card.traffic.mtu = attributes->path_mtu;
  }
  if (attributes->qp_state == IBV_QPS_RTS) {
    pair.first_packet = attributes->sq_psn;
    card.traffic.timeout = attributes->timeout;
  }
  pair.state = attributes->qp_state;
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
