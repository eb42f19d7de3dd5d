#include "lib/engine/execute/execution.h"

namespace tutti::core {
namespace {

const char* verb(const Step& step) {
  return step.reduces ? "reduce" : step.sources[0].remote() ? "receive" : step.sends ? "send" : "copy";
}

}  // namespace

Execution::Execution(const Schedule& schedule, const Network& network, ScratchPool& scratch, Trace* trace)
    : schedule_(schedule),
      session_(schedule.transfers, network),
      sends_(session_.sends()),
      receives_(session_.receives()),
      counters_(network.counters),
      first_step_(schedule.steps.data()),
      end_step_(first_step_ + schedule.steps.size()),
      untidy_(schedule.scratch_bytes || schedule.call.kind == plan::Collective::reduce_scatter),
      done_(schedule.transfers.bulk ? schedule.steps.size() : 0),
      operands_(schedule.most_operands),
      reducer_(schedule.reducer),
      scratch_pool_(scratch),
      trace_(trace) {
  if (schedule.transfers.bulk) return;
  shortcuts_.reserve(schedule.steps.size());
  for (const Step& step : schedule.steps) {
    Shortcut& shortcut =
        shortcuts_.emplace_back(Shortcut{step, step.form, step.sources[0].remote(), step.last * step.width});
    if (step.form == Form::any) continue;
    if (step.sends) shortcut.to = sends_ + step.first_send;
    for (const Step::Source& source : step.sources) {
      if (source.remote())
        shortcut.from = receives_ + source.receive;
      else
        shortcut.source = source.local;
    }
  }
}

template <bool kBulk>
[[gnu::always_inline]] inline std::byte* Execution::address(const Local& local, uint32_t block) const {
  std::byte* first = bases_[static_cast<int>(local.buffer)] + local.offset;
  if constexpr (!kBulk) return first;
  if (std::byte* mirrored = mirror_ ? mirror_->address(local, block) : nullptr) return mirrored;
  return first + (local.buffer == plan::Buffer::scratch ? block & (schedule_.depth - 1) : block) * local.stride;
}

// Gives where the result is. Where sending is a copy, the kernel makes that copy as it goes.
template <bool kBulk>
[[gnu::always_inline]] inline const std::byte* Execution::reduce(const Step& step, std::span<Send> sends,
                                                                 uint32_t block, const std::byte** operands,
                                                                 Hints hints) {
  const bool stores = sends.empty() || step.sink;
  std::byte* room = !sends.empty() && (!stores || sends[0].copies_to_room()) ? sends[0].room() : nullptr;
  std::byte *first = stores ? address<kBulk>(step.sink, block) : room, *second = stores ? room : nullptr;
  if (!second && !sends.empty()) hints &= ~kStream;
  const size_t count = kBulk ? step.elements(block) : step.last;
  const FloatMode::Scope floats(float_mode_);
  if (step.kernel) [[likely]] {
    step.kernel(first, second, operands[0], operands[1], count, hints);
  } else {
    const FloatMode::LongDoubleScope long_doubles(float_mode_);
    reducer_(step.recipe, operands, first, second, count, hints);
  }
  return second ? second : first;
}

// One step on one block: all of it, or, if an operand or room for a result is lacking, none.
template <bool kBulk>
[[gnu::always_inline]] inline bool Execution::try_step(const Step& step, uint32_t block, unsigned spins) {
  const std::span<Send> sends(sends_ + step.first_send, step.sends);
  const size_t bytes = step.elements(block) * step.width;
  for (const Step::Source& source : step.sources)
    if (source.remote() && !receives_[source.receive].arrived<kBulk>(block, spins)) return false;
  for (Send& send : sends)
    if (!send.permitted<kBulk>(block, bytes)) return false;
  for (Send& send : sends)
    if (!send.reserve<kBulk>(block, bytes)) return false;

  const Time began = kBulk && trace_ ? Clock::now() : Time{};
  Hints hints = step.hints;
  for (const std::byte** operand = operands_.data(); const Step::Source& source : step.sources) {
    *operand++ = source.remote() ? receives_[source.receive].data<kBulk>(block) : address<kBulk>(source.local, block);
    if (source.remote() && !receives_[source.receive].in_link<kBulk>(block)) hints &= kStream | kFar;
  }
  const std::byte* value = step.reduces ? reduce<kBulk>(step, sends, block, operands_.data(), hints) : operands_[0];
  std::byte* sink = step.sink && !step.reduces ? address<kBulk>(step.sink, block) : nullptr;
  const bool receives = !step.reduces && step.sources[0].remote();
  if (receives && value != sink) {
    copy_bytes(sink, value, bytes, hints);
    if (receives_[step.sources[0].receive].in_link<kBulk>(block)) counters_.bytes_copied += bytes;
  }
  for (const Step::Source& source : step.sources)
    if (kBulk && source.remote()) receives_[source.receive].confirm();

  // The first send may hold the value for the others, so it goes last. A room that several share is filled once.
  const std::byte* filled = nullptr;
  for (size_t index = sends.size(); index-- > 0;) {
    const std::byte* room = sends[index].room();
    sends[index].post<kBulk>(block, room && room == filled ? room : value, bytes);
    if (room && sends[index].copies_to_room()) filled = room;
  }
  if (sink && !receives) copy_bytes(sink, value, bytes, hints);
  for (const Step::Source& source : step.sources)
    if (source.remote()) receives_[source.receive].release<kBulk>(block);
  if constexpr (kBulk) std::ranges::for_each(sends, &Send::announce);
  if (kBulk && trace_) [[unlikely]]
    trace_->chunk(verb(step), block, bytes, began);
  return true;
}

[[gnu::noinline]] bool Execution::try_any_step(const Step& step, unsigned spins) {
  return try_step<false>(step, 0, spins);
}

// What try_step comes to for the commonest forms.
[[gnu::always_inline]] inline bool Execution::try_shortcut(const Shortcut& shortcut, unsigned spins) {
  const Step& step = shortcut.step;
  if (Send* to = shortcut.to) {
    if (!to->permitted<false>(0, shortcut.bytes) || !to->reserve<false>(0, shortcut.bytes)) return false;
    return to->post<false>(0, address<false>(shortcut.source, 0), shortcut.bytes), true;
  }
  Receive* from = shortcut.from;
  if (!from) {
    if (shortcut.form == Form::any) return try_any_step(step, spins);
    return copy_bytes(address<false>(step.sink, 0), address<false>(shortcut.source, 0), shortcut.bytes, step.hints),
           true;
  }
  if (shortcut.form == Form::combine) {
    const FloatMode::Scope floats(float_mode_);  // while the operand is on its way
    if (!from->arrived<false>(0, spins)) return false;
    const std::byte *first = address<false>(shortcut.source, 0), *second = from->data<false>(0);
    if (shortcut.remote_first) std::swap(first, second);
    step.kernel(address<false>(step.sink, 0), nullptr, first, second, step.last, step.hints);
  } else {
    if (!from->arrived<false>(0, spins)) return false;
    copy_bytes(address<false>(step.sink, 0), from->data<false>(0), shortcut.bytes, step.hints);
    counters_.bytes_copied += shortcut.bytes;
  }
  return from->release<false>(0), true;
}

// True once the last step is done.
[[gnu::always_inline]] inline bool Execution::advance_single(const Shortcut* next, unsigned spins) {
  for (; next != std::to_address(shortcuts_.end()); ++next)
    if (!try_shortcut(*next, spins)) return shortcut_ = next, false;
  return shortcut_ = next, true;
}

// Each step takes a turn, on the blocks that the step before it has finished. True if any did one.
bool Execution::advance_bulk(unsigned spins) {
  const uint32_t blocks = schedule_.blocks, retired = step_ == end_step_ ? blocks : done_.back();
  uint32_t limit = step_ == first_step_ ? std::min(blocks, retired + window_) : blocks;
  if (mirror_) limit = std::min(limit, mirror_->fetched());
  bool moved = false;
  for (const Step* step = step_; step != end_step_ && limit > retired; ++step) {
    uint32_t& done = done_[step - first_step_];
    const uint32_t before = done, stop = std::min(limit, step->blocks);
    if (!step->sink && std::ranges::all_of(std::span(sends_ + step->first_send, step->sends), &Send::passive))
      done = std::max(done, stop);
    while (done < stop && done - before < schedule_.burst && try_step<true>(*step, done, spins)) ++done;
    if (done >= step->blocks) done = limit;
    moved |= done != before;
    limit = done;
  }
  while (step_ != end_step_ && done_[step_ - first_step_] == blocks) ++step_;
  session_.flush(moved);
  return moved;
}

template <bool kBulk>
[[gnu::always_inline]] inline void Execution::begin() {
  begun_ = true;
  if (untidy_ && schedule_.scratch_bytes) {
    scratch_ = scratch_pool_.borrow(schedule_.scratch_bytes);
    bases_[2] = scratch_.data();
  }
  if constexpr (!kBulk) return session_.open<false>(buffer(0), buffer(1));
  step_ = first_step_;
  std::ranges::fill(done_, 0);
  mirror_ ? session_.open<true>() : session_.open<true>(buffer(0), buffer(1));
  // The window keeps staged blocks few and warm. If the first step stages none, and there is no scratch, it can go.
  const bool passive = step_ != end_step_ && step_->sends && sends_[step_->first_send].passive();
  window_ = passive && !schedule_.scratch_bytes ? schedule_.blocks : schedule_.depth;
}

// After the last step. True if the call has finished.
template <bool kBulk>
[[gnu::always_inline]] inline bool Execution::conclude() {
  if ((kBulk && mirror_ && !mirror_->finished()) || !session_.settle()) return false;
  if constexpr (kBulk) session_.check_buffers();
  if (untidy_) tidy();
  if constexpr (kBulk) stop_mirror();
  session_.close<kBulk>();
  return true;
}

void Execution::tidy() {
  if (result_ && !mirror_) std::memmove(result_, bases_[1], schedule_.all_bytes[1]);
  if (!scratch_.empty()) scratch_pool_.give_back(std::move(scratch_));
}

void Execution::mirror(std::array<GpuBuffer, 2> buffers) {
  if (!buffers[0] && !buffers[1]) return void(pinned_ = std::move(buffers));
  if (!kept_mirror_) kept_mirror_ = std::make_unique<Mirror>(schedule_, Mirror::Bases{bases_[0], bases_[1]});
  done_.resize(schedule_.steps.size());
  mirror_ = kept_mirror_.get();
  mirror_->start({bases_[0], bases_[1]}, std::move(buffers), static_cast<std::byte*>(result_));
}

void Execution::stop_mirror() noexcept {
  if (mirror_) std::exchange(mirror_, nullptr)->stop();
}

// With one block the steps can only go in turn, so spinning in one holds up no other.
[[gnu::noinline]] bool Execution::try_bulk_at_once(unsigned spins) {
  begin<true>();
  return !session_.failed() && advance_bulk(spins) && step_ == end_step_ && conclude<true>();
}

bool Execution::try_at_once(bool patient) {
  const unsigned spins = patient ? schedule_.spins : 1;
  if (schedule_.transfers.bulk) [[unlikely]]
    return try_bulk_at_once(spins);
  begin<false>();
  return !session_.failed() && advance_single(shortcuts_.data(), spins) && conclude<false>();
}

Execution::Outcome Execution::advance(Task& task) {
  const bool bulk = schedule_.transfers.bulk || mirror_;
  session_.attach(task);
  bool moved = !begun_;
  if (!begun_) {
    if (!session_.linked() && !session_.link_up()) return Outcome::blocked;
    if (!pinned_[0].ready() || !pinned_[1].ready()) {
      session_.call().stream->hold(session_.call().id);
      return Outcome::blocked;
    }
    quick_ = !trace_ && (!bulk || (schedule_.blocks == 1 && !mirror_));
    bulk ? begin<true>() : begin<false>();
    shortcut_ = shortcuts_.data();
    if (session_.failed()) return Outcome::blocked;
  }
  if (bulk) {
    moved |= step_ != end_step_ && advance_bulk();
    if (mirror_) moved |= mirror_->advance(step_ == end_step_ ? schedule_.blocks : done_.back());
    if (step_ == end_step_ && conclude<true>()) return Outcome::finished;
  } else {
    const Shortcut* const before = shortcut_;
    if (advance_single(shortcut_, 1) && conclude<false>()) return Outcome::finished;
    moved |= shortcut_ != before;
  }
  session_.park(moved);
  return moved ? Outcome::moved : Outcome::blocked;
}

void Execution::abandon() noexcept {
  session_.abandon();
  pinned_ = {};
  stop_mirror();
  if (!scratch_.empty()) scratch_pool_.give_back(std::move(scratch_));
}

}  // namespace tutti::core
