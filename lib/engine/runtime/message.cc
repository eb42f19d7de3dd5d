#include "lib/engine/runtime/message.h"

namespace tutti::core {

MessageRequest::MessageRequest(Communicator& communicator, const MessageArguments& arguments)
    : Request(communicator.context().requests, communicator, communicator.messages),
      communicator_(communicator),
      arguments_(arguments),
      peer_(arguments.peer == kAny ? nullptr : &communicator.context().peers[arguments.peer]) {}

std::string MessageRequest::wording(const char* verb, const char* preposition) const {
  // Only the rank at fault is called "rank N" in an error.
  return text(verb, arguments_.peer == kAny ? text(" ", preposition, " any source") : "",
              arguments_.tag == kAny ? " with any tag" : text(" with tag ", arguments_.tag));
}

void MessageRequest::begin() noexcept try {
  MatchContext& matching = communicator_.matching();
  matching.last_message = {arguments_.signature, arguments_.tag, true, matching.next()};
  communicator_.last_algorithm = "direct";
  ++communicator_.calls;
  if (communicator_.context().trace) began_ = Clock::now();
  // A capacity may be more than there is, so only the first byte says where the buffer is.
  if (communicator_.seeks_gpus)
    on_gpu_ = communicator_.order({arguments_.data, std::min<size_t>(arguments_.bytes, 1)}, gpu_stream);
} catch (...) {
  group.fail_on_exception();
}

void MessageRequest::start_body(CallId id, int receiver, size_t bytes) {
  const bool sends = id.sender == group.self();
  body_ = communicator_.lease({.count = bytes,
                               .root = group.rank_of(id.sender),
                               .kind = plan::Collective::message,
                               .receiver = group.rank_of(receiver)});
  body_->aim(sends ? arguments_.data : nullptr, sends ? nullptr : arguments_.data);
  body_->start(communicator_.matching(), id);
  if (on_gpu_.plain()) return;
  std::array<GpuBuffer, 2> buffers;
  buffers[sends ? 0 : 1] = std::move(on_gpu_);
  body_->stage_gpu_buffers(std::move(buffers));
}

void MessageRequest::clean_up(bool failed) noexcept {
  if (failed && body_) body_->abandon();
  body_.reset();
  if (!on_gpu_.plain()) on_gpu_ = {};
  communicator_.failure_reported |= failed;
  if (Trace* trace = communicator_.context().trace.get())
    trace->call("message", "direct", static_cast<uint32_t>(communicator_.calls), arguments_.bytes, began_);
}

// ---- Sending ----

CallName SendRequest::name() const {
  return {CallName::Role::send, static_cast<uint32_t>(arguments_.tag), arguments_.peer, arguments_.signature};
}

void SendRequest::begin() noexcept {
  MessageRequest::begin();
  sent_ = self_send_.returned = self_send_.kept = false;
  delivery_.reset(*peer_);
}

bool SendRequest::step() {
  const bool to_self = peer_->rank == group.self(), first = !sent_;
  if (first) {
    if (!(to_self ? send_to_self() : send_envelope())) return peer_->wait(&Peer::for_turn, in_turn_, *this), false;
    sent_ = true;
    peer_->for_turn.leave(in_turn_);
  }
  if (body_) return run(*body_) || first;
  if (!(to_self ? self_send_.returned && !self_send_.kept : delivery_.done(*peer_, this))) return first;
  finish();
  return true;
}

// Whether the message travels whole is decided only now, as refunds may have come while it waited for its turn.
bool SendRequest::send_envelope() {
  Context& context = communicator_.context();
  Peer& peer = *peer_;
  if (!peer.link && (context.peers.connect(peer), !peer.link)) return false;
  if (!peer.for_turn.turn_of(*this)) return false;
  EagerBudget& budget = peer.budget(Traffic::messages);
  const size_t bytes = arguments_.bytes;
  const size_t chunk = peer.traits.shared_slots ? context.job.chunks.local : context.job.chunks.remote;
  const bool small = bytes <= chunk && bytes < peer.traits.direct_from && on_gpu_.plain();
  const bool whole = small && (budget.affords(bytes) || (context.inbox.drain(peer), budget.affords(bytes)));
  std::byte* room = peer.link->reserve(whole ? bytes : sizeof(Announcement), nullptr);
  if (!room) return false;

  Header header{group.id, arguments_.signature.shape, static_cast<uint32_t>(arguments_.tag), arguments_.signature.call};
  if (whole) {
    header.bytes = bytes, header.kind = MessageKind::message, header.charged = true;
    budget.charge(bytes);
    peer.link->send_from(header, room, arguments_.data, nullptr);
    context.counters.bytes_sent += bytes;
    ++context.counters.data_messages;
    return true;
  }
  const CallId id = communicator_.matching().number_body();
  start_body(id, peer.rank, bytes);
  const Announcement announcement{bytes, id.sequence};
  std::memcpy(room, &announcement, sizeof announcement);
  header.bytes = sizeof announcement, header.kind = MessageKind::announcement;
  peer.link->send(header);
  ++context.counters.control_messages;
  return true;
}

bool SendRequest::send_to_self() {
  if (!peer_->for_turn.turn_of(*this)) return false;
  if (!on_gpu_.ready()) return await(*on_gpu_.awaited());
  Mailbox& mailbox = communicator_.matching().mailbox;
  EagerBudget& budget = peer_->budget(Traffic::messages);
  const bool eager = budget.affords(arguments_.bytes);
  std::vector<std::byte> fetched(eager && on_gpu_ ? arguments_.bytes : 0);
  if (!fetched.empty()) copy_now(nullptr, fetched.data(), on_gpu_.gpu(), arguments_.data, fetched.size());
  self_send_.gpu = on_gpu_.gpu();
  mailbox.deliver({.source = peer_,
                   .tag = arguments_.tag,
                   .signature = arguments_.signature,
                   .bytes = arguments_.bytes,
                   .data = fetched.empty() ? arguments_.data : fetched.data(),
                   .self_send = eager ? nullptr : &self_send_,
                   .charged = eager});
  if (eager) budget.charge(arguments_.bytes), self_send_.returned = true;
  return true;
}

void SendRequest::halt() noexcept {
  peer_->for_turn.leave(in_turn_);
  delivery_.reset(*peer_);
  if (body_) body_->session().stop();
}

// ---- Receiving ----

CallName ReceiveRequest::name() const {
  return {CallName::Role::receive, static_cast<uint32_t>(arguments_.tag), peer_ ? peer_->rank : kAny,
          arguments_.signature};
}

void ReceiveRequest::begin() noexcept {
  MessageRequest::begin();
  if (arguments_.peer == kAny) peer_ = nullptr;
  posted_ = matched_ = false;
  follows_.reset();
  held_ = nullptr;
}

bool ReceiveRequest::step() {
  Context& context = communicator_.context();
  if (!std::exchange(posted_, true)) {
    set_dormant(true);
    communicator_.matching().mailbox.post(*this);
    if (!matched_ && peer_ && peer_->rank != group.self()) context.peers.connect(*peer_);
  }
  // No further than its own message, so that the next ones need not be kept as unexpected.
  for (Arrival arrival; !matched_ && peer_ && peer_->link && peer_->link->receive(arrival);)
    context.inbox.dispatch(*peer_, arrival);
  if (!matched_ || group.failed()) return false;
  if (held_ && !copy_held()) return false;
  if (!follows_) return finish(), true;
  if (!body_) start_body(*follows_, group.self(), bytes_);
  return run(*body_);
}

// If not, it fails the group.
bool ReceiveRequest::fits(const Message& message) const {
  const int sender = message.source->rank;
  if (group.rank_of(sender) < 0) fail(TUTTI_ERR_TRANSPORT, "a message came from ", group.describe(sender));
  if (arguments_.strict && (message.signature != arguments_.signature || message.bytes != arguments_.bytes))
    communicator_.matching().mismatch(text("a message with tag ", message.tag), &arguments_.signature, sender,
                                      message.signature);
  else if (message.bytes > arguments_.bytes)
    group.fail(
        {TUTTI_ERR_MISMATCH, text(group.describe(sender), " sent ", message.bytes, " bytes with tag ", message.tag,
                                  ", but ", group.describe_self(), " has room for only ", arguments_.bytes)});
  return !group.failed();
}

void ReceiveRequest::match(const Message& message) noexcept try {
  matched_ = true;
  set_dormant(false);
  wake();
  if (!fits(message)) return;
  peer_ = message.source;
  bytes_ = message.bytes;
  if (arguments_.envelope) *arguments_.envelope = {group.rank_of(peer_->rank), message.tag, bytes_};
  if (message.follows) return void(follows_ = {message.sequence, peer_->rank});
  if (bytes_ && (!on_gpu_.plain() || (message.self_send && message.self_send->gpu))) return hold(message);
  if (bytes_) std::memmove(arguments_.data, message.data, bytes_);
  communicator_.context().counters.bytes_copied += bytes_;
} catch (...) {
  group.fail_on_exception();
}

void ReceiveRequest::hold(const Message& message) {
  self_send_ = message.self_send;
  if (self_send_)
    self_send_->kept = true;
  else
    held_copy_.assign(message.data, message.data + bytes_);
  held_ = self_send_ ? message.data : held_copy_.data();
}

bool ReceiveRequest::copy_held() {
  if (!on_gpu_.ready()) return await(*on_gpu_.awaited());
  copy_now(on_gpu_.gpu(), arguments_.data, self_send_ ? self_send_->gpu : nullptr, held_, bytes_);
  if (self_send_) {
    self_send_->kept = false;
    self_send_->sender.wake();
  }
  return true;
}

void ReceiveRequest::halt() noexcept {
  communicator_.matching().mailbox.withdraw(*this);
  if (body_) body_->session().stop();
}

}  // namespace tutti::core
