#include "lib/engine/schedule/schedule.h"

#include <bit>
#include <map>
#include <numeric>

#include "lib/base/error.h"
#include "lib/engine/peers/copy_tuner.h"
#include "lib/topology/topology.h"

namespace tutti::core {
namespace {

// Of a buffer that the call may not use on this rank at all.
size_t buffer_elements(const plan::Call& call, const plan::Segments& segments, plan::Buffer buffer, int rank,
                       int size) {
  using enum plan::Collective;
  const bool root = rank == call.root;
  const bool used = buffer == plan::Buffer::input ? root || (call.kind != scatter && call.kind != message)
                    : call.kind == message || call.kind == exscan
                        ? !root
                        : root || (call.kind != reduce && call.kind != gather);
  if (!used) return 0;
  if (!call.varied) return call.segmented() && holds_all_parts(call.kind, buffer) ? call.count * size : call.count;
  size_t end = 0;
  for (size_t part = 0; part < segments.counts.size(); ++part)
    end = std::max(end, segments.offsets[part] + segments.counts[part]);
  return end;
}

// From where to where, in order, and without the empty ones.
std::vector<std::pair<size_t, size_t>> sorted_parts(const plan::Segments& segments) {
  std::vector<std::pair<size_t, size_t>> parts;
  for (size_t part = 0; part < segments.counts.size(); ++part)
    if (const size_t start = segments.offsets[part]; segments.counts[part])
      parts.emplace_back(start, start + segments.counts[part]);
  std::ranges::sort(parts);
  return parts;
}

void check_parts(const plan::Segments& output) {
  const auto parts = sorted_parts(output);
  if (std::ranges::adjacent_find(parts, [](auto one, auto next) { return next.first < one.second; }) != parts.end())
    fail(TUTTI_ERR_ARGUMENT, "parts of the output overlap each other");
}

bool has_gaps(const plan::Segments& segments) {
  size_t reached = 0;
  for (const auto& [start, end] : sorted_parts(segments)) {
    if (start > reached) return true;
    reached = std::max(reached, end);
  }
  return false;
}

StepForm form_of(const ScheduleStep& step) {
  if (step.reduces)
    return step.kernel && step.sends == 0 && step.sources[0].remote() != step.sources[1].remote() ? StepForm::combine
                                                                                                  : StepForm::any;
  if (step.sends == 0) return step.sources[0].remote() ? StepForm::receive : StepForm::copy;
  return step.sends == 1 && !step.sources[0].remote() ? StepForm::send : StepForm::any;
}

// Gives each step its bytes, and each transfer its peer and its pace.
class Binder {
 public:
  Binder(Schedule& schedule, const Placement& placement, plan::Plan plan, const plan::Choice& choice)
      : schedule_(schedule),
        transfers_(schedule.transfers),
        call_(schedule.call),
        placement_(placement),
        plan_(std::move(plan)),
        layout_(call_, plan_.cut, choice.chunk, schedule.all_segments[0], schedule.all_segments[1], plan_.slots),
        window_(choice.window),
        pooled_(choice.estimate.pools) {}

  void bind() {
    // So that an exchange with a few neighbours links only those. StallDetector finds ends that differ about an empty
    // part.
    std::erase_if(plan_.steps, [&](const plan::Step& step) {
      return transfers_.signature.sparse() ? layout_.extent(step).total() == 0 : layout_.idle(step);
    });
    survey();
    schedule_.steps.reserve(plan_.steps.size());
    for (const plan::Step& step : plan_.steps) add_step(step);
    constexpr unsigned kSpins = 256;  // about a microsecond of looking at shared memory
    schedule_.spins = placement_.crowded ? 1 : kSpins;
    for (Transfers::WithPeer& peer_call : transfers_.peer_calls) pace(peer_call);
    transfers_.bulk |= schedule_.blocks > 1;
    if (window_) schedule_.depth = window_;
    schedule_.depth = std::bit_ceil(std::min(schedule_.depth, schedule_.blocks));
    while (window_ && schedule_.depth > 2 && schedule_.depth * scratch_stride_ > plan::kMostScratch)
      schedule_.depth /= 2;
    schedule_.scratch_bytes += (schedule_.depth - 1) * scratch_stride_;
  }

 private:
  struct Known {
    uint32_t index = 0;
    bool sends = false, receives = false;  // this rank, to and from it
  };

  // One copy by the kernel can beat two by the ranks, unless the sender's core has nothing else to do.
  bool worth_attaching(const Known& peer_call, const Transfer& transfer) const {
    constexpr size_t kLeastBytes = 256 << 10;
    const bool sender_busy = (peer_call.sends && peer_call.receives) || call_.kind == plan::Collective::scatter;
    return placement_.attaches.value_or(true) && !call_.reduces() && transfer.total() >= kLeastBytes && sender_busy;
  }

  // Finds the peers, and the parts that pass through scratch.
  void survey() {
    for (const plan::Step& step : plan_.steps) {
      schedule_.most_operands = std::max(schedule_.most_operands, step.sources.size());
      for (const auto* places : {&step.sources, &step.sinks}) {
        for (const plan::Place& place : *places) {
          if (place.remote()) {
            Known& peer_call = peer_calls_[placement_.members[place.peer]];
            (places == &step.sinks ? peer_call.sends : peer_call.receives) = true;
          }
          if (place.buffer != plan::Buffer::scratch) continue;
          const plan::Parts parts = step.parts_in(place);
          scratch_parts_.resize(std::max<size_t>(scratch_parts_.size(), parts.end() + 1));
          std::fill_n(scratch_parts_.begin() + parts.first, parts.count, 1);
        }
      }
    }
    transfers_.peer_calls.reserve(peer_calls_.size());
    for (auto& [member, peer_call] : peer_calls_) {
      peer_call.index = transfers_.peer_calls.size();
      transfers_.peer_calls.push_back({member});
    }
    if (scratch_parts_.empty()) return;
    std::exclusive_scan(scratch_parts_.begin(), scratch_parts_.end(), scratch_parts_.begin(), 0);
    const size_t elements = packs() ? plan_.slots.back() : scratch_parts_.back() * layout_.part();
    schedule_.scratch_bytes = (elements * call_.partial_width() + 63) / 64 * 64;
    scratch_stride_ = packs() ? 0 : schedule_.scratch_bytes;
  }

  bool packs() const { return !plan_.slots.empty(); }
  size_t width(plan::Place place) const { return place.partial ? call_.partial_width() : call_.width(); }

  Local local(const plan::Step& step, plan::Place place) const {
    if (place.buffer == plan::Buffer::scratch) {
      const int first = step.parts_in(place).first;
      const size_t start = packs() ? plan_.slots[first] : scratch_parts_[first] * layout_.part();
      return {place.buffer, start * call_.partial_width() + layout_.extent(step).skipped * width(place),
              scratch_stride_};
    }
    const plan::Extent extent = layout_.extent(step, place);
    return {place.buffer, extent.start * call_.width(), extent.stride * call_.width()};
  }

  Transfer& add_transfer(const plan::Step& step, const plan::Extent& extent, plan::Place place, bool sends) {
    const int member = placement_.members[place.peer];
    const LinkTraits& traits = placement_.traits(member);
    const size_t bytes = width(place);
    Transfer transfer{static_cast<uint32_t>(extent.blocks), extent.length * bytes, extent.last * bytes,
                      extent.stride * bytes, peer_calls_[member].index};
    std::vector<Transfer>& all = sends ? transfers_.sends : transfers_.receives;
    Transfers::WithPeer& peer_call = transfers_.peer_calls[transfer.peer_call];
    std::vector<uint32_t>& numbered = sends ? peer_call.sends : peer_call.receives;
    transfer.number = numbered.size();
    numbered.push_back(all.size());
    transfer.shape = transfers_.signature.shape;
    if (call_.varied) transfer.shape |= Signature::of(call_, layout_.unsliced_total(step)).shape;
    transfer.credits = 2 * std::max(traits.depth, traits.grows ? window_ : 0);
    if (bytes > transfers_.max_payload) transfer.fragment = transfers_.max_payload;
    transfer.large = !transfer.fragment && transfer.total() >= traits.direct_from;
    transfers_.bulk |= transfer.large || transfer.fragment;

    const bool whole_part = call_.segmented() ? step.parts.count == 1 : extent.total() == call_.count;
    if (!sends && step.placeable && whole_part && step.slice < 0 && !pooled_ && !call_.reduces())
      transfer.slot = {local(step, plan::output).offset,
                       call_.segmented() && holds_all_parts(call_.kind, plan::Buffer::output) ? step.parts.first : 0,
                       step.read_again || step.sinks.size() > 1};
    if (const plan::Place* home = step.home(); transfer.large && home && home->buffer <= plan::Buffer::output) {
      transfer.buffer = static_cast<int>(home->buffer);
      transfer.offset = local(step, *home).offset;
      transfer.lendable = sends && step.lendable;
      transfer.offerable = sends && step.offerable;
      transfer.placeable = !sends && step.placeable;
      transfer.attachable =
          traits.access == RemoteAccess::mapped && !pooled_ && worth_attaching(peer_calls_[member], transfer);
      transfers_.tries_attaching |= transfer.attachable && !placement_.attaches.has_value();
      transfers_.pins[transfer.buffer] |=
          traits.access == RemoteAccess::put && (transfer.lendable || transfer.placeable);
      // Only finished data has a place waiting for it.
      transfer.awaits_grant = transfer.lendable && traits.access == RemoteAccess::put &&
                              (!call_.reduces() || (!place.partial && home->buffer == plan::Buffer::output));
    }
    return all.emplace_back(transfer);
  }

  Hints hints_for(const plan::Step& step, const Local& sink) const {
    // In place, the lines are in the cache anyway, from being read.
    const bool fresh = !call_.in_place || call_.segmented() || call_.kind == plan::Collective::broadcast;
    const size_t footprint = schedule_.all_bytes[1] + (call_.in_place ? 0 : schedule_.all_bytes[0]);
    const bool last_use = fresh && sink.buffer == plan::Buffer::output && !step.read_again;
    const Hints hints =
        (footprint > caches_.level2 ? kFar : 0) | (last_use && footprint > placement_.cache_share / 2 ? kStream : 0);
    return hints & useful_hints();
  }

  void add_sources(const plan::Step& step, const plan::Extent& extent, ScheduleStep& bound) {
    constexpr size_t kWorthHints = 256;  // bytes
    bound.sources.reserve(step.sources.size());
    for (const plan::Place& source : step.sources) {
      if (step.reduces) bound.recipe.wide_operands.push_back(width(source) != call_.width());
      if (!source.remote()) {
        bound.sources.push_back({-1, local(step, source)});
        continue;
      }
      bound.sources.push_back({static_cast<int>(transfers_.receives.size())});
      const Transfer& receive = add_transfer(step, extent, source, false);
      // Where data goes both ways, a slot that has been read carries this rank's next message.
      const int member = placement_.members[source.peer];
      if (placement_.traits(member).shared_slots && peer_calls_[member].sends && step.sources.size() <= 2 &&
          receive.size(0) >= kWorthHints)
        bound.hints |= (bound.sources.size() == 1 ? kClaimFirst : kClaimSecond) & useful_hints();
    }
  }

  void add_sends(const plan::Step& step, const plan::Extent& extent, ScheduleStep& bound) {
    bound.first_send = transfers_.sends.size();
    for (const plan::Place& sink : step.sinks) {
      if (!sink.remote()) continue;
      ++bound.sends;
      Transfer& send = add_transfer(step, extent, sink, true);
      send.hints = bound.hints;
      send.fans_out = std::ranges::count_if(step.sinks, &plan::Place::remote) > 1;
      send.attachable &= send.offerable && !send.fans_out;
      for (size_t index = 0; step.reduces && index < step.sources.size(); ++index)
        if (const plan::Place& source = step.sources[index]; source.peer == sink.peer && width(source) == width(sink))
          send.reply_to = bound.sources[index].receive;
    }
  }

  void add_step(const plan::Step& step) {
    const plan::Extent extent = layout_.extent(step);
    if (extent.blocks > INT32_MAX) fail(TUTTI_ERR_ARGUMENT, "the count is too large for chunks this small");
    ScheduleStep& bound = schedule_.steps.emplace_back();
    bound.reduces = step.reduces;
    bound.blocks = extent.blocks;
    bound.length = extent.length;
    bound.last = extent.last;
    bound.width = width(step.sinks[0]);
    schedule_.blocks = std::max(schedule_.blocks, bound.blocks);
    if (const plan::Place* sink = step.local_sink()) bound.sink = local(step, *sink);
    bound.hints = hints_for(step, bound.sink);
    add_sources(step, extent, bound);
    add_sends(step, extent, bound);

    bound.recipe.wide_result = bound.width != call_.width();
    bound.recipe.scaled = step.scaled;
    if (call_.op == TUTTI_AVG && !step.sinks[0].partial)
      bound.recipe.divisor = call_.contributors(placement_.rank, placement_.cluster.size);
    if (step.reduces) bound.kernel = schedule_.reducer.single_kernel(bound.recipe);
    bound.form = form_of(bound);
  }

  void pace(Transfers::WithPeer& peer_call) {
    const LinkTraits& traits = placement_.traits(peer_call.rank);
    if (!traits.shared_slots) schedule_.spins = 1;
    if (!traits.shared_slots && !traits.grows) window_ = std::min(window_, traits.depth);
    // Blocks that run ahead must not take the room that earlier ones need.
    const auto share = static_cast<unsigned>(std::bit_floor(traits.pool / transfers_.peer_calls.size()));
    schedule_.depth = std::max(schedule_.depth, std::min(traits.depth, share));
    schedule_.burst = std::max(schedule_.burst, traits.burst);
    transfers_.must_settle |= !traits.shared_slots;
    size_t incoming = 0;
    for (const uint32_t index : peer_call.receives) {
      const Transfer& receive = transfers_.receives[index];
      incoming += receive.blocks * EagerBudget::cost(receive.size(0));
      peer_call.must_clear |= receive.large && traits.access == RemoteAccess::put;
    }
    // A peer that gets data from this rank hears from it anyway, unless it must first send more than it may.
    peer_call.must_clear |= incoming > placement_.eager_limit / (peer_call.sends.empty() ? 3 : 1);
    transfers_.bulk |= peer_call.must_clear;
    for (const uint32_t index : peer_call.sends)
      transfers_.bulk |= traits.shared_slots && peer_call.receives.empty() &&
                         transfers_.sends[index].window() >= 2 * CopyTuner::kWorthTiming;
  }

  Schedule& schedule_;
  Transfers& transfers_;
  const plan::Call& call_;
  const Placement& placement_;
  plan::Plan plan_;
  const plan::Layout layout_;
  unsigned window_;
  const bool pooled_;  // so a part's receiver may have no place for it in the caller's memory
  const Caches caches_ = cache_sizes();
  std::map<int, Known> peer_calls_;  // by rank in the job
  std::vector<int> scratch_parts_;   // how many are used below each
  size_t scratch_stride_ = 0;        // between blocks
};

}  // namespace

Schedule::Schedule(const plan::Call& call, const plan::Segments& in, const plan::Segments& out,
                   const Placement& placement)
    : call(call), all_segments{in, out} {
  using enum plan::Collective;
  const plan::Cluster& cluster = placement.cluster;
  if (call.count > kMostElements || (call.segmented() && call.count > kMostElements / cluster.size))
    fail(TUTTI_ERR_ARGUMENT, "the count ", call.count, " is too large: a buffer holds at most 2^40 - 1 elements");
  check_parts(out);
  if (call.reduces()) reducer = Reducer(call.dtype, call.op, call.width(), call.widens());
  for (const plan::Buffer buffer : {plan::Buffer::input, plan::Buffer::output})
    all_bytes[static_cast<int>(buffer)] =
        buffer_elements(call, segments(buffer), buffer, placement.rank, cluster.size) * call.width();
  transfers.signature = Signature::of(call, call.count);
  transfers.traffic = call.kind == plan::Collective::message ? Traffic::messages : Traffic::collectives;
  transfers.dense = {!has_gaps(in), !has_gaps(out)};
  transfers.max_payload = cluster.chunks.local;
  transfers.copies_out_early = cluster.networked();

  // Across hosts the counts steer the plan, so ranks that differ in any of them must find out.
  std::span<const size_t> counts;
  if (call.varied && cluster.networked() && (call.kind == allgather || call.kind == reduce_scatter)) {
    counts = (call.kind == allgather ? out : in).counts;
    transfers.signature.add_counts(counts);
  }
  const plan::Choice choice = choose(call, cluster, placement.preferences, counts);
  algorithm = choice.algorithm->name;
  Binder(*this, placement, make_plan(choice, call, cluster, placement.rank, counts), choice).bind();
}

}  // namespace tutti::core
