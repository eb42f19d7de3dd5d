#include "collectives/plan.h"

#include <algorithm>
#include <span>

namespace tutti::plan {
namespace {

// One flag for each part of each local buffer. In place, the input and the output are one buffer.
class Marks {
 public:
  Marks(int parts, bool in_place) : parts_(parts), in_place_(in_place), flags_(3 * static_cast<size_t>(parts)) {}

  void set(Place place, Parts parts, bool value = true) {
    if (!place.remote()) std::ranges::fill(range(place, parts), value);
  }
  bool any(Place place, Parts parts) {
    return std::ranges::any_of(range(place, parts), [](uint8_t flag) { return flag; });
  }

 private:
  std::span<uint8_t> range(Place place, Parts parts) {
    const Buffer buffer = in_place_ && place.buffer == Buffer::input ? Buffer::output : place.buffer;
    return std::span(flags_).subspan(static_cast<size_t>(buffer) * parts_ + parts.first, parts.count);
  }

  int parts_;
  bool in_place_;
  std::vector<uint8_t> flags_;
};

bool receives(const Step& step) { return !step.reduces && step.sources[0].remote(); }

}  // namespace

Place Builder::accumulator() const {
  const bool output_serves = call_.kind == Collective::allreduce && !call_.widens();
  return {output_serves ? Buffer::output : Buffer::scratch, true};
}

bool Builder::same_memory(Place a, Place b) const {
  return a.buffer == b.buffer || (call_.in_place && a.buffer <= Buffer::output && b.buffer <= Buffer::output);
}

void Builder::send(Parts parts, Place source, int peer) {
  const Place sink = from(peer, source.partial);
  if (!steps_.empty()) {
    Step& last = steps_.back();
    const Place* home = last.home();
    const bool scales_it = scales(source) && last.sources == std::vector{source};
    const bool same_data = last.parts == parts && (scales_it || (home && *home == source));
    if (same_data && std::ranges::find(last.sinks, sink) == last.sinks.end()) return last.sinks.push_back(sink);
  }
  if (scales(source)) return reduce(parts, {source}, sink);
  steps_.push_back({parts, {source}, {sink}});
}

void Builder::receive(Parts parts, int peer) { steps_.push_back({parts, {from(peer)}, {output}}); }

void Builder::copy(Parts parts, Place source, Place sink) {
  if (scales(source)) return reduce(parts, {source}, sink);
  if (!same_memory(source, sink)) steps_.push_back({parts, {source}, {sink}});
}

void Builder::reduce(Parts parts, std::vector<Place> operands, Place sink) {
  const auto own = std::ranges::find_if(operands, [&](Place operand) { return scales(operand); });
  const int scaled = own == operands.end() ? -1 : static_cast<int>(own - operands.begin());
  steps_.push_back({parts, std::move(operands), {sink}, true, scaled});
}

// A partial result that is only sent on goes straight into the link.
void Builder::drop_dead_stores(int parts) {
  Marks read_later(parts, call_.in_place);
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    if (const Place* sink = step->local_sink()) {
      step->read_again = read_later.any(*sink, step->parts);
      if (sink->partial && step->sinks.size() > 1 && !step->read_again)
        std::erase(step->sinks, Place(*sink));
      else
        read_later.set(*sink, step->parts, false);
    }
    for (const Place source : step->sources) read_later.set(source, step->parts);
  }
}

// The finished result of a reduction cannot arrive before this rank's share of it has been read, so it may overwrite
// what was lent, and may be placed whatever the buffer was used for before. No other write has that guarantee,
// nor has a scan's, which comes from lower ranks alone.
void Builder::mark_sharing(int parts) {
  const auto harmless = [&](const Step& step) { return call_.reduces() && !call_.scans() && receives(step); };
  Marks written_later(parts, call_.in_place);
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    const Place* home = step->home();
    step->lendable = home && home->buffer != Buffer::scratch && !written_later.any(*home, step->parts);
    if (const Place* sink = step->local_sink(); sink && !harmless(*step)) written_later.set(*sink, step->parts);
  }
  Marks written(parts, call_.in_place), read(parts, call_.in_place);
  for (Step& step : steps_) {
    step.offerable = step.lendable && step.home() == step.sources.data() && !written.any(*step.home(), step.parts);
    step.placeable =
        receives(step) && (harmless(step) || !(written.any(output, step.parts) || read.any(output, step.parts)));
    for (const Place source : step.sources) read.set(source, step.parts);
    for (const Place sink : step.sinks) written.set(sink, step.parts);
  }
}

std::vector<Step> Builder::finish() && {
  int parts = 1;
  for (const Step& step : steps_) parts = std::max(parts, step.parts.end());
  drop_dead_stores(parts);
  mark_sharing(parts);
  return std::move(steps_);
}

}  // namespace tutti::plan
