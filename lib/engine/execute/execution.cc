#include "lib/engine/execute/execution.h"

namespace tutti::core {
namespace {

const char* verb(const ScheduleStep& step) {
  return step.reduces ? "reduce" : step.sources[0].remote() ? "receive" : step.sends ? "send" : "copy";
}

}  // namespace

Execution::Execution(const Schedule& schedule, const Network& network, ScratchPool& scratch, Trace* trace)
    : schedule_(schedule),
      session_(schedule.transfers, network),
      counters_(network.counters),
      untidy_(schedule.scratch_bytes || schedule.call.kind == plan::Collective::reduce_scatter),
      operands_(schedule.most_operands),
      reducer_(schedule.reducer),
      scratch_pool_(scratch),
      trace_(trace) {
  steps_.reserve(schedule.steps.size());
  for (Receive* receives = session_.receives(); const ScheduleStep& step : schedule.steps) {
    const std::span own(receives, std::ranges::count_if(step.sources, &ScheduleStep::Source::remote));
    const auto local = std::ranges::find_if_not(step.sources, &ScheduleStep::Source::remote);
    steps_.push_back({step,
                      step.form,
                      step.sources[0].remote(),
                      step.last * step.width,
                      own,
                      {session_.sends() + step.first_send, step.sends},
                      local == step.sources.end() ? Local{} : local->local});
    receives += own.size();
  }
}

template <StepForm kForm>
[[gnu::always_inline]] inline std::byte* Execution::address(const Local& local, uint32_t block) const {
  std::byte* first = bases_[static_cast<int>(local.buffer)] + local.offset;
  if constexpr (kForm != StepForm::bulk) return first;
  if (std::byte* staged = staging_ ? staging_->address(local, block) : nullptr) return staged;
  return first + (local.buffer == plan::Buffer::scratch ? block & (schedule_.depth - 1) : block) * local.stride;
}

// Gives the hints that hold for where the operands are.
template <StepForm kForm>
[[gnu::always_inline]] inline Hints Execution::find_operands(const BoundStep& bound, uint32_t block) {
  constexpr bool kBulk = kForm == StepForm::bulk;
  Hints hints = bound.step.hints;
  Receive* from = bound.receives.data();
  for (const std::byte** operand = operands_.data(); const ScheduleStep::Source& source : bound.step.sources) {
    if (source.remote() && !from->in_link<kBulk>(block)) hints &= kStream | kFar;
    *operand++ = source.remote() ? (from++)->data<kBulk>(block) : address<kForm>(source.local, block);
  }
  return hints;
}

// The program's function may take any time, so it runs without the lock, on operands that no link can take back. False
// if this thread must not run it.
[[gnu::noinline]] bool Execution::call_user_function(const ScheduleStep& step, uint32_t block, std::byte* sink) {
  const auto is_borrowed = [&](const ScheduleStep::Source& source) {
    return source.remote() && session_.receives()[source.receive].borrowed(block);
  };
  const size_t count = step.elements(block), bytes = count * step.width;
  std::vector<std::byte> copies = scratch_pool_.borrow(std::ranges::count_if(step.sources, is_borrowed) * bytes);
  std::byte* copy = copies.data();
  for (size_t index = 0; index < step.sources.size(); ++index)
    if (is_borrowed(step.sources[index]))
      operands_[index] = std::exchange(copy, std::copy_n(operands_[index], bytes, copy));
  session_.park(false);
  const auto work = [&] {
    const FloatMode::LongDoubleScope long_doubles(float_mode_);
    reducer_(step.recipe, operands_.data(), sink, nullptr, count, 0);
  };
  const bool ran = session_.call().task->run_unlocked(std::cref(work));
  scratch_pool_.give_back(std::move(copies));
  return ran;
}

// Room in a link cannot be held while that function runs, so a result that is only sent waits here for its room.
template <StepForm kForm>
[[gnu::noinline]] bool Execution::prepare_unsent(const BoundStep& bound, uint32_t block) {
  if (unsent_.step == &bound.step && unsent_.block == block) return true;
  unsent_.step = nullptr;
  unsent_.result.resize(bound.step.elements(block) * bound.step.width);
  find_operands<kForm>(bound, block);
  if (!call_user_function(bound.step, block, unsent_.result.data())) return false;
  unsent_.step = &bound.step;
  unsent_.block = block;
  return true;
}

// One step on one block: all of it, or, if an operand or room for a result is lacking, none. The first four forms fix
// the numbers of operands and results, so that each compiles to straight code.
template <StepForm kForm>
[[gnu::always_inline]] inline bool Execution::try_step(const BoundStep& bound, uint32_t block, unsigned spins) {
  using enum StepForm;
  constexpr bool kBulk = kForm == bulk, kFixed = kForm < any;
  const ScheduleStep& step = bound.step;
  const std::span receives = kFixed ? bound.receives.first(kForm == receive || kForm == combine) : bound.receives;
  const std::span sends = kFixed ? bound.sends.first(kForm == send) : bound.sends;
  const bool reduces = kFixed ? kForm == combine : step.reduces, stores = (kFixed && kForm != send) || step.sink;
  const size_t count = kBulk ? step.elements(block) : step.last, bytes = kBulk ? count * step.width : bound.bytes;
  // Here, as the operands are on their way.
  const std::conditional_t<kForm >= combine, FloatMode::Scope, const FloatMode&> floats [[maybe_unused]] (float_mode_);

  for (Receive& from : receives)
    if (!from.arrived<kBulk>(block, spins)) return false;
  const bool user_function = !kFixed && reduces && !step.kernel && schedule_.call.has_user_function();
  if constexpr (!kFixed)
    if (user_function && !stores && !prepare_unsent<kForm>(bound, block)) return false;
  for (Send& to : sends)
    if (!to.permitted<kBulk>(block, bytes)) return false;
  for (Send& to : sends)
    if (!to.reserve<kBulk>(block, bytes, !kFixed)) return false;

  const Time began = kBulk && trace_ ? Clock::now() : Time{};
  Hints hints = step.hints;
  std::array<const std::byte*, 2> pair{};
  const std::byte** const operands = kFixed ? pair.data() : operands_.data();
  if constexpr (kFixed) {
    if (kForm != receive) pair[0] = address<kForm>(bound.local, block);
    if (!receives.empty()) pair[kForm == combine] = receives[0].template data<kBulk>(block);
    if (kForm == combine && bound.remote_first) std::swap(pair[0], pair[1]);
  } else {
    hints = find_operands<kForm>(bound, block);
  }

  std::byte* const sink = stores && kForm != send ? address<kForm>(step.sink, block) : nullptr;
  const std::byte* value = operands[0];
  if (user_function) {
    if (stores && !call_user_function(step, block, sink)) return false;
    if (!stores) value = unsent_.result.data(), unsent_.step = nullptr;
  } else if (reduces) {
    // Where sending is a copy, the kernel makes that copy as it goes.
    std::byte* const room = !sends.empty() && (!stores || sends[0].copies_to_room()) ? sends[0].room() : nullptr;
    std::byte *const first = stores ? sink : room, *const second = stores ? room : nullptr;
    if (!second && !sends.empty()) hints &= ~kStream;
    if (kFixed || step.kernel)
      step.kernel(first, second, operands[0], operands[1], count, hints);
    else
      reducer_(step.recipe, operands, first, second, count, hints);
    value = second ? second : first;
  } else if (!receives.empty() && bytes && (kFixed || value != sink)) {
    copy_bytes(sink, value, bytes, hints);
    if (receives[0].template in_link<kBulk>(block)) counters_.bytes_copied += bytes;
  }
  if constexpr (kBulk) std::ranges::for_each(receives, &Receive::confirm);

  // The first send may hold the value for the others, so it goes last. A room that several share is filled once.
  const std::byte* filled = nullptr;
  for (size_t index = sends.size(); index-- > 0;) {
    Send& to = sends[index];
    const std::byte* room = to.room();
    to.post<kBulk>(block, room && room == filled ? room : value, bytes);
    if (room && to.copies_to_room()) filled = room;
  }
  if (stores && !reduces && receives.empty()) copy_bytes(address<kForm>(step.sink, block), value, bytes, hints);
  for (Receive& from : receives) from.release<kBulk>(block);
  if constexpr (kBulk) std::ranges::for_each(sends, &Send::announce);
  if (kBulk && trace_) [[unlikely]]
    trace_->chunk(verb(step), block, bytes, began);
  return true;
}

[[gnu::noinline]] bool Execution::try_any_step(const BoundStep& step, unsigned spins) {
  return try_step<StepForm::any>(step, 0, spins);
}

// Of a call that is not a bulk one. True once the last step is done.
[[gnu::always_inline]] inline bool Execution::advance_single(const BoundStep* step, unsigned spins) {
  using enum StepForm;
  for (; step != end_step(); ++step) {
    const bool done = step->form == send      ? try_step<send>(*step, 0, spins)
                      : step->form == combine ? try_step<combine>(*step, 0, spins)
                      : step->form == receive ? try_step<receive>(*step, 0, spins)
                      : step->form == copy    ? try_step<copy>(*step, 0, spins)
                                              : try_any_step(*step, spins);
    if (!done) return step_ = step, false;
  }
  return step_ = step, true;
}

// Each step takes a turn, on the blocks that the step before it has finished. True if any did one.
bool Execution::advance_bulk(unsigned spins) {
  const uint32_t blocks = schedule_.blocks, retired = step_ == end_step() ? blocks : steps_.back().done;
  uint32_t limit = step_ == steps_.data() ? std::min(blocks, retired + window_) : blocks;
  if (staging_) limit = std::min(limit, staging_->fetched());
  bool moved = false;
  for (const BoundStep* bound = step_; bound != end_step() && limit > retired; ++bound) {
    const ScheduleStep& step = bound->step;
    uint32_t& done = bound->done;
    const uint32_t before = done, stop = std::min(limit, step.blocks);
    if (!step.sink && std::ranges::all_of(bound->sends, &Send::passive)) done = std::max(done, stop);
    while (done < stop && done - before < schedule_.burst && try_step<StepForm::bulk>(*bound, done, spins)) ++done;
    if (done >= step.blocks) done = limit;
    moved |= done != before;
    limit = done;
  }
  while (step_ != end_step() && step_->done == blocks) ++step_;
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
  step_ = steps_.data();
  for (BoundStep& step : steps_) step.done = 0;
  staging_ ? session_.open<true>() : session_.open<true>(buffer(0), buffer(1));
  // The window keeps eager blocks few and warm. If the first step stages none, and there is no scratch, it can go.
  const bool passive = step_ != end_step() && !step_->sends.empty() && step_->sends[0].passive();
  window_ = passive && !schedule_.scratch_bytes ? schedule_.blocks : schedule_.depth;
}

// After the last step. True if the call has finished.
template <bool kBulk>
[[gnu::always_inline]] inline bool Execution::conclude() {
  if ((kBulk && staging_ && !staging_->finished()) || !session_.settle()) return false;
  if constexpr (kBulk) session_.check_buffers();
  if (untidy_) tidy();
  if constexpr (kBulk) stop_staging();
  session_.close<kBulk>();
  return true;
}

void Execution::tidy() {
  if (result_ && !staging_) std::memmove(result_, bases_[1], schedule_.all_bytes[1]);
  if (!scratch_.empty()) scratch_pool_.give_back(std::move(scratch_));
}

void Execution::stage_gpu_buffers(std::array<GpuBuffer, 2> buffers) {
  if (!buffers[0] && !buffers[1]) return void(pinned_ = std::move(buffers));
  if (!kept_staging_) kept_staging_ = std::make_unique<GpuStaging>(schedule_, GpuStaging::Bases{bases_[0], bases_[1]});
  staging_ = kept_staging_.get();
  staging_->start({bases_[0], bases_[1]}, std::move(buffers), static_cast<std::byte*>(result_));
}

std::function<void()> Execution::pinning() {
  const auto [input, output] = schedule_.transfers.pins;
  return (input || output) && !staging_ ? session_.pinning(buffer(0), buffer(1)) : nullptr;
}

void Execution::stop_staging() noexcept {
  if (staging_) std::exchange(staging_, nullptr)->stop();
}

// With one block the steps can only go in turn, so spinning in one holds up no other.
[[gnu::noinline]] bool Execution::try_bulk_at_once(unsigned spins) {
  if (pinning()) return false;
  begin<true>();
  return !session_.failed() && advance_bulk(spins) && step_ == end_step() && conclude<true>();
}

bool Execution::try_at_once(bool patient) {
  const unsigned spins = patient ? schedule_.spins : 1;
  if (schedule_.transfers.bulk) [[unlikely]]
    return try_bulk_at_once(spins);
  begin<false>();
  return !session_.failed() && advance_single(steps_.data(), spins) && conclude<false>();
}

Execution::Outcome Execution::advance(Task& task) {
  const bool bulk = schedule_.transfers.bulk || staging_;
  session_.attach(task);
  bool moved = !begun_;
  if (!begun_) {
    if (!session_.linked() && !session_.link_up()) return Outcome::blocked;
    if (!pinned_[0].ready() || !pinned_[1].ready()) return session_.hold(), Outcome::blocked;
    if (const auto work = pinning())
      return session_.hold(), task.run_unlocked(work) ? Outcome::moved : Outcome::blocked;
    quick_ = !trace_ && !schedule_.call.has_user_function() && (!bulk || (schedule_.blocks == 1 && !staging_));
    bulk ? begin<true>() : begin<false>();
    step_ = steps_.data();
    if (session_.failed()) return Outcome::blocked;
  }
  if (bulk) {
    moved |= step_ != end_step() && advance_bulk();
    if (staging_) moved |= staging_->advance(step_ == end_step() ? schedule_.blocks : steps_.back().done);
    if (step_ == end_step() && conclude<true>()) return Outcome::finished;
  } else {
    const BoundStep* const before = step_;
    if (advance_single(step_, 1) && conclude<false>()) return Outcome::finished;
    moved |= step_ != before;
  }
  session_.park(moved);
  return moved ? Outcome::moved : Outcome::blocked;
}

void Execution::abandon() noexcept {
  session_.abandon();
  unsent_.step = nullptr;
  pinned_ = {};
  stop_staging();
  if (!scratch_.empty()) scratch_pool_.give_back(std::move(scratch_));
}

}  // namespace tutti::core
