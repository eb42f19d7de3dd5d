// The strict device's data path. It has no thread: requests advance by random steps when either end polls, and all the
// way while either end has armed its queue and so may be asleep.
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>

#include "tests/verbs/strict/model.h"

namespace strict {
namespace {

CompletionQueue& queue_of(ibv_cq* queue) { return *static_cast<CompletionQueue*>(queue); }

QueuePair* peer_of(const QueuePair& pair) {
  const auto found = world->pairs.find(pair.route.dest_qp_num);
  return found == world->pairs.end() ? nullptr : found->second;
}

void break_queue(CompletionQueue& queue) {
  if (std::exchange(queue.broken, true)) return;
  ibv_async_event event{{}, IBV_EVENT_CQ_ERR};
  event.element.cq = &queue;
  raise(queue.context, event);
}

// Every field that a card need not fill holds noise.
ibv_wc completion(QueuePair& pair, uint64_t id, ibv_wc_status status) {
  ibv_wc result;
  std::memset(&result, 0xa5, sizeof result);
  result.opcode = pair.below(2) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_SEND;
  result.wc_flags = pair.below(2) ? IBV_WC_WITH_IMM : 0;
  result.wr_id = id;
  result.status = status;
  result.qp_num = pair.qp_num;
  result.vendor_err = status == IBV_WC_SUCCESS ? 0 : 0x80 + status;
  return result;
}

void complete(CompletionQueue& queue, const CompletionQueue::Entry& entry) {
  if (queue.entries.size() >= static_cast<size_t>(queue.cqe)) {
    world->violate("a completion queue overran");
    return break_queue(queue);
  }
  queue.entries.push_back(entry);
  if (!std::exchange(queue.armed, false) || !queue.channel) return;
  static_cast<Channel*>(queue.channel)->events.push_back(&queue);
  eventfd_write(queue.channel->fd, 1);
}

void retire(QueuePair& pair, ibv_wc_status status) {
  const ibv_send_wr& request = pair.sends.front().raw;
  ++pair.acknowledged;
  if (status != IBV_WC_SUCCESS || pair.signal_all || (request.send_flags & IBV_SEND_SIGNALED)) {
    ibv_wc result = completion(pair, request.wr_id, status);
    if (status == IBV_WC_SUCCESS) {
      const bool flagged = world->profile.flags_immediate_on_sends && request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
      result.opcode = IBV_WC_RDMA_WRITE;
      result.wc_flags = flagged ? IBV_WC_WITH_IMM : 0;
    }
    complete(queue_of(pair.send_cq), {result, &pair, pair.acknowledged});
  }
  pair.sends.pop_front();
}

void fail_with_event(QueuePair& pair, ibv_event_type type) {
  ibv_async_event event{{}, type};
  event.element.qp = &pair;
  raise(pair.context, event);
  fail(pair);
}

bool same_gid(const ibv_gid& one, const ibv_gid& other) { return std::memcmp(&one, &other, sizeof one) == 0; }

bool addressed(const QueuePair& from, const QueuePair& to) {
  const CardSpec &source = card_of(from.context).spec, &target = card_of(to.context).spec;
  const ibv_ah_attr& route = from.route.ah_attr;
  if (source.network != target.network || (source.lid != 0) != (target.lid != 0) || route.dlid != target.lid)
    return false;
  if ((from.partition ^ to.partition) & 0x7fff || !((from.partition | to.partition) & 0x8000)) return false;
  if (!route.is_global) return true;
  if (!to.route.ah_attr.is_global) return false;
  const GidSpec& sender = source.gids.at(route.grh.sgid_index);
  const GidSpec& receiver = target.gids.at(to.route.ah_attr.grh.sgid_index);
  const bool routed = std::memcmp(parse_gid(sender.address).raw, route.grh.dgid.raw, 15) != 0;
  return sender.type == receiver.type && same_gid(route.grh.dgid, parse_gid(receiver.address)) &&
         (!routed || route.grh.hop_limit > 1);
}

Cable cable_of(const QueuePair& pair, const QueuePair& peer) {
  return std::max(card_of(pair.context).cable, card_of(peer.context).cable);
}

bool waits(const QueuePair& pair) {
  const QueuePair* peer = peer_of(pair);
  const Cable cable = peer ? cable_of(pair, *peer) : Cable::whole;
  return cable == Cable::retrying || (cable == Cable::filtered && !pair.reaches_peer);
}

// The responder, if packets get there and its answers get back.
QueuePair* responder(QueuePair& pair) {
  QueuePair* peer = peer_of(pair);
  if (!peer || (peer->state != IBV_QPS_RTR && peer->state != IBV_QPS_RTS)) return nullptr;
  if (cable_of(pair, *peer) != Cable::whole) return nullptr;
  if (!pair.reaches_peer)
    pair.reaches_peer = peer->route.dest_qp_num == pair.qp_num && peer->route.rq_psn == pair.first_packet &&
                        peer->route.path_mtu == pair.route.path_mtu && addressed(pair, *peer) && addressed(*peer, pair);
  return pair.reaches_peer ? peer : nullptr;
}

bool covers(const std::map<uint32_t, Region*>& keys, uint32_t key, const QueuePair& pair, uint64_t address,
            uint64_t bytes, unsigned access) {
  const auto found = keys.find(key);
  if (found == keys.end()) return false;
  const Region& region = *found->second;
  for (const auto& [start, end] : region.stale)
    if (start < address + bytes && address < end) world->violate("a stale pin: the program has other pages there");
  const auto serves = [&](const Region::Prefetched& run) {
    return run.start <= address && address + bytes <= run.end && (run.writable || !access);
  };
  if (region.access & IBV_ACCESS_ON_DEMAND && std::ranges::none_of(region.prefetched, serves))
    world->violate("a page fault stalled a queue pair");
  const uint64_t offset = address - reinterpret_cast<uintptr_t>(region.addr);
  return region.pd == pair.pd && (region.access & access) == access && offset <= region.length &&
         bytes <= region.length - offset;
}

// The source is read only now, however long ago the request was posted.
ibv_wc_status place(QueuePair& pair, const Request& request) {
  if (request.fault == Fault::failed_request) return IBV_WC_GENERAL_ERR;
  if (request.fault == Fault::broken_queue) break_queue(queue_of(pair.send_cq));
  for (const ibv_sge& piece : request.pieces)
    if (!covers(world->local_keys, piece.lkey, pair, piece.addr, piece.length, 0)) return IBV_WC_LOC_PROT_ERR;
  QueuePair* peer = responder(pair);
  const uint32_t packet = std::min(request.bytes, 128U << pair.route.path_mtu);
  if (!peer || packet > card_of(pair.context).spec.switch_mtu) return IBV_WC_RETRY_EXC_ERR;
  if (request.fault == Fault::responder_fatal) {
    fail_with_event(*peer, IBV_EVENT_QP_FATAL);
    return IBV_WC_RETRY_EXC_ERR;
  }
  const auto& remote = request.raw.wr.rdma;
  if (!(peer->access & IBV_ACCESS_REMOTE_WRITE) ||
      !covers(world->remote_keys, remote.rkey, *peer, remote.remote_addr, request.bytes, IBV_ACCESS_REMOTE_WRITE)) {
    fail_with_event(*peer, IBV_EVENT_QP_ACCESS_ERR);
    return IBV_WC_REM_ACCESS_ERR;
  }
  auto* target =
      std::copy(request.inlined.begin(), request.inlined.end(), reinterpret_cast<std::byte*>(remote.remote_addr));
  for (const ibv_sge& piece : request.pieces)
    target = std::copy_n(reinterpret_cast<const std::byte*>(piece.addr), piece.length, target);
  card_of(pair.context).traffic.bytes += request.bytes;
  card_of(pair.context).traffic.bytes_by_flow[pair.route.ah_attr.grh.flow_label] += request.bytes;
  return IBV_WC_SUCCESS;
}

ibv_wc_status announce(QueuePair& pair, const Request& request) {
  QueuePair* peer = responder(pair);
  if (!peer || request.fault == Fault::lost_notice) return IBV_WC_RETRY_EXC_ERR;
  pair.history = pair.history * 0x9e3779b97f4a7c15 + (pair.turns << 20) + request.bytes;
  if (request.raw.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return IBV_WC_SUCCESS;
  if (peer->receives().ids.empty()) {
    world->violate("receiver not ready: a write with immediate found no receive");
    return IBV_WC_RNR_RETRY_EXC_ERR;
  }
  ibv_wc result = completion(*peer, peer->receives().ids.front(), IBV_WC_SUCCESS);
  peer->receives().ids.pop_front();
  result.opcode = world->profile.reports_write_as_receive ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
  result.wc_flags = IBV_WC_WITH_IMM;
  result.imm_data = request.raw.imm_data;
  result.byte_len = request.bytes;
  complete(queue_of(peer->recv_cq), {result, peer, 0});
  return IBV_WC_SUCCESS;
}

void acknowledge(QueuePair& pair) {
  --pair.placed;
  --pair.announced;
  retire(pair, IBV_WC_SUCCESS);
}

// Takes one of the steps that are possible.
void step(QueuePair& pair) {
  const uint64_t choice = pair.below(3);
  const bool can_place = pair.placed < pair.sends.size(), can_announce = pair.announced < pair.placed;
  if (pair.announced != 0 && (choice == 0 || !(can_place || can_announce))) return acknowledge(pair);
  const bool announcing = can_announce && (choice == 1 || !can_place);
  size_t& done = announcing ? pair.announced : pair.placed;
  const ibv_wc_status status = (announcing ? announce : place)(pair, pair.sends[done]);
  const bool unanswered = announcing && pair.sends[done].fault == Fault::lost_acknowledgement;
  if (status == IBV_WC_SUCCESS && !unanswered) {
    ++done;
    return;
  }
  if (pair.sends[done].fault) card_of(pair.context).cable = world->cable_after_fault;
  while (pair.announced != 0 && !unanswered) acknowledge(pair);
  retire(pair, unanswered ? IBV_WC_RETRY_EXC_ERR : status);
  fail(pair);
}

// Now and then a queue pair stands still for long, so that others overtake it.
void dawdle(QueuePair& pair) {
  if (pair.sends.empty() || waits(pair)) return;
  ++pair.turns;
  if (pair.stalled != 0) {
    --pair.stalled;
  } else if (pair.below(32) == 0) {
    pair.stalled = pair.below(64);
  } else {
    for (uint64_t steps = pair.below(1 << pair.below(7)); steps != 0 && !pair.sends.empty(); --steps) step(pair);
  }
}

void advance(const CompletionQueue& queue, void (*move)(QueuePair&)) {
  for (QueuePair* pair : queue.pairs) {
    move(*pair);
    if (QueuePair* peer = peer_of(*pair)) move(*peer);
  }
}

int accept(QueuePair& pair, const ibv_send_wr& raw) {
  if (pair.state == IBV_QPS_ERR && world->profile.refuses_posts_after_error) return EINVAL;
  if (pair.state != IBV_QPS_RTS && pair.state != IBV_QPS_ERR)
    return world->violate("a send before the queue pair is ready");
  if (raw.opcode != IBV_WR_RDMA_WRITE && raw.opcode != IBV_WR_RDMA_WRITE_WITH_IMM)
    return world->violate("an opcode that the strict device does not model");
  if (pair.posted - pair.freed >= pair.limits.max_send_wr)
    return world->violate("the send queue overflowed: a slot is free only once a completion has been polled", ENOMEM);
  if (static_cast<uint32_t>(raw.num_sge) > pair.limits.max_send_sge) return world->violate("too many pieces", ENOMEM);

  Request request{raw, {raw.sg_list, raw.sg_list + raw.num_sge}, {}, 0, {}};
  for (const ibv_sge& piece : request.pieces) {
    if (piece.length == 0 || piece.length > kMaxMessage - request.bytes)
      return world->violate("a piece of length 0, or a message that is too long");
    request.bytes += piece.length;
  }
  if (raw.send_flags & IBV_SEND_INLINE) {
    if (request.bytes > pair.limits.max_inline_data || (world->profile.inlines_one_piece_only && raw.num_sge > 1))
      return world->violate("more inline data or pieces than the card takes", ENOMEM);
    for (const ibv_sge& piece : std::exchange(request.pieces, {})) {
      const auto* data = reinterpret_cast<const std::byte*>(piece.addr);
      request.inlined.insert(request.inlined.end(), data, data + piece.length);
    }
    ++card_of(pair.context).traffic.inline_requests;
  }
  if (world->fault && world->fault->second-- == 0) request.fault = std::exchange(world->fault, std::nullopt)->first;
  if (request.fault == Fault::refused_post) return EIO;
  ++pair.posted;
  pair.sends.push_back(std::move(request));
  return 0;
}

int accept(Receives& receives, const ibv_recv_wr& request) {
  if (request.num_sge != 1 || !world->local_keys.contains(request.sg_list[0].lkey))
    return world->violate("a receive without one registered piece, which bnxt_re needs on a shared queue");
  if (receives.out >= receives.depth) return world->violate("the receive queue overflowed", ENOMEM);
  ++receives.out;
  receives.ids.push_back(request.wr_id);
  return 0;
}

}  // namespace

void finish(QueuePair& pair) {
  while (!pair.sends.empty() && !waits(pair)) step(pair);
}

void seed(QueuePair& pair) {
  const QueuePair* peer = peer_of(pair);
  std::seed_seq mixed{world->seed, card_of(pair.context).index, peer ? card_of(peer->context).index : 0};
  pair.random.seed(mixed);
  pair.turns = pair.history = pair.stalled = 0;
}

// Unsignaled requests complete too, and so does every receive that is not shared.
void fail(QueuePair& pair) {
  if (std::exchange(pair.state, IBV_QPS_ERR) != IBV_QPS_ERR && pair.srq) {
    ibv_async_event event{{}, IBV_EVENT_QP_LAST_WQE_REACHED};
    event.element.qp = &pair;
    raise(pair.context, event);
  }
  pair.placed = pair.announced = 0;
  while (!pair.sends.empty()) retire(pair, IBV_WC_WR_FLUSH_ERR);
  for (const uint64_t id : std::exchange(pair.own_receives.ids, {}))
    complete(queue_of(pair.recv_cq), {completion(pair, id, IBV_WC_WR_FLUSH_ERR), &pair, 0});
}

int post_send(ibv_qp* raw, ibv_send_wr* first, ibv_send_wr** refused) {
  const std::lock_guard lock(mutex);
  auto& pair = *static_cast<QueuePair*>(raw);
  int error = 0;
  for (ibv_send_wr* request = first; request && error == 0; request = request->next)
    if ((error = accept(pair, *request)) != 0) *refused = request;
  const QueuePair* peer = peer_of(pair);
  if (pair.state == IBV_QPS_ERR) fail(pair);
  if (world->prompt || queue_of(pair.send_cq).armed || (peer && queue_of(peer->recv_cq).armed)) finish(pair);
  return error;
}

int post_receive(ibv_qp* raw, ibv_recv_wr* first, ibv_recv_wr** refused) {
  const std::lock_guard lock(mutex);
  auto& pair = *static_cast<QueuePair*>(raw);
  for (ibv_recv_wr* request = first; request; request = request->next) {
    *refused = request;
    if (pair.state == IBV_QPS_ERR && world->profile.refuses_posts_after_error) return EINVAL;
    if (pair.state == IBV_QPS_RESET) return world->violate("a receive before the queue pair is initialized");
    if (const int error = accept(pair.own_receives, *request)) return error;
  }
  if (pair.state == IBV_QPS_ERR) fail(pair);
  return 0;
}

int post_shared_receive(ibv_srq* raw, ibv_recv_wr* first, ibv_recv_wr** refused) {
  const std::lock_guard lock(mutex);
  for (*refused = first; *refused; *refused = (*refused)->next)
    if (const int error = accept(static_cast<SharedQueue*>(raw)->receives, **refused)) return error;
  return 0;
}

int poll_queue(ibv_cq* raw, int room, ibv_wc* completions) {
  const std::lock_guard lock(mutex);
  CompletionQueue& queue = queue_of(raw);
  ++card_of(queue.context).traffic.polls;
  if (!world->prompt) advance(queue, dawdle);
  if (queue.broken) return -1;
  int count = 0;
  for (; count < room && !queue.entries.empty(); queue.entries.pop_front()) {
    const CompletionQueue::Entry& entry = queue.entries.front();
    if (entry.frees != 0)
      entry.pair->freed = entry.frees;
    else
      --entry.pair->receives().out;
    completions[count++] = entry.completion;
  }
  return count;
}

int arm_queue(ibv_cq* raw, int /*solicited_only*/) {
  const std::lock_guard lock(mutex);
  queue_of(raw).armed = true;
  advance(queue_of(raw), finish);
  return 0;
}

}  // namespace strict
