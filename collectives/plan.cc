#include "collectives/plan.h"

#include <algorithm>
#include <span>

namespace tutti::plan {
namespace {

// One flag for each part of each local buffer. In place, the input and the output are one buffer.
class Marks {
 public:
  Marks(int parts, bool in_place) : parts_(parts), in_place_(in_place), flags_(3 * static_cast<size_t>(parts)) {}

  void set(Place place, const Step& step, bool value = true) {
    if (!place.remote()) std::ranges::fill(range(place, step.parts_in(place)), value);
  }
  bool any(Place place, const Step& step) {
    return std::ranges::any_of(range(place, step.parts_in(place)), [](uint8_t flag) { return flag; });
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
  return a.first == b.first &&
         (a.buffer == b.buffer || (call_.in_place && a.buffer <= Buffer::output && b.buffer <= Buffer::output));
}

// Gives `write` each message's parts, and the number of messages.
template <class Write>
void Builder::expand(Parts parts, Write write) {
  if (!cells_) return write(parts, 1);
  const int first = cells_->bounds[parts.first], end = cells_->bounds[parts.end()];
  if (cells_->packed) return write(Parts{first, end - first}, 1);
  for (int index = first; index < end; ++index) write(Parts{cells_->parts[index]}, end - first);
}

void Builder::add(Step step) {
  step.slice = slice_;
  step.narrow = narrow_ && cut().slices > 1;
  plan_.steps.push_back(std::move(step));
}

void Builder::add_reduction(Parts parts, std::vector<Place> operands, Place sink) {
  const auto own = std::ranges::find_if(operands, [&](Place operand) { return scales(operand); });
  const int scaled = own == operands.end() ? -1 : static_cast<int>(own - operands.begin());
  add({parts, std::move(operands), {sink}, true, scaled});
}

// Adds the send to one of the last `reach` steps, if that has the same data and no message to the peer is overtaken.
bool Builder::fuse(Parts parts, Place source, Place sink, size_t reach) {
  const Parts wanted = Step{parts}.parts_in(source);
  for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend() && reach-- > 0; ++step) {
    if (std::ranges::count(step->sinks, sink.peer, &Place::peer)) return false;
    const Place* home = scales(source) && step->sources == std::vector{source} ? &source : step->home();
    if (!home || home->buffer != source.buffer || !step->parts_in(*home).overlaps(wanted)) continue;
    if (step->parts_in(*home) != wanted || home->partial != source.partial || step->slice != slice_) return false;
    // Room in a link cannot be held while the program's own function runs.
    if (step->reduces && call_.has_user_function()) return false;
    return step->sinks.push_back(sink), true;
  }
  return false;
}

void Builder::send(Parts parts, Place source, int peer) {
  const Place sink = from(peer, source.partial);
  expand(parts, [&](Parts run, size_t runs) {
    if (fuse(run, source, sink, runs)) return;
    scales(source) ? add_reduction(run, {source}, sink) : add({run, {source}, {sink}});
  });
}

void Builder::receive(Parts parts, int peer, Place sink) {
  expand(parts, [&](Parts run, size_t /*runs*/) { add({run, {from(peer)}, {sink}}); });
}

void Builder::copy(Parts parts, Place source, Place sink) {
  if (scales(source)) return reduce(parts, {source}, sink);
  if (!same_memory(source, sink)) expand(parts, [&](Parts run, size_t /*runs*/) { add({run, {source}, {sink}}); });
}

void Builder::reduce(Parts parts, std::vector<Place> operands, Place sink) {
  expand(parts, [&](Parts run, size_t /*runs*/) { add_reduction(run, operands, sink); });
}

int Builder::add_slot(size_t elements) {
  if (plan_.slots.empty()) plan_.slots.push_back(0);
  plan_.slots.push_back(plan_.slots.back() + elements);
  return static_cast<int>(plan_.slots.size()) - 2;
}

// A partial result that is only sent on goes straight into the link.
void Builder::drop_dead_stores(int parts) {
  Marks read_later(parts, call_.in_place);
  for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
    if (const Place* sink = step->local_sink()) {
      step->read_again = read_later.any(*sink, *step);
      if (sink->partial && step->sinks.size() > 1 && !step->read_again)
        std::erase(step->sinks, Place(*sink));
      else if (step->slice <= 0)  // the other slices have been passed
        read_later.set(*sink, *step, false);
    }
    for (const Place source : step->sources) read_later.set(source, *step);
  }
}

// The finished result of a reduction cannot arrive before this rank's share of it has been read, so it may overwrite
// what was lent, and may be placed whatever the buffer was used for before. No other write has that guarantee,
// nor has a scan's, which comes from lower ranks alone.
void Builder::mark_sharing(int parts) {
  const auto harmless = [&](const Step& step) { return call_.reduces() && !call_.scans() && receives(step); };
  Marks written_later(parts, call_.in_place);
  for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
    const Place* home = step->home();
    step->lendable = home && home->buffer != Buffer::scratch && !written_later.any(*home, *step);
    if (const Place* sink = step->local_sink(); sink && !harmless(*step)) written_later.set(*sink, *step);
  }
  Marks written(parts, call_.in_place), read(parts, call_.in_place);
  for (Step& step : plan_.steps) {
    step.offerable = step.lendable && step.home() == step.sources.data() && !written.any(*step.home(), step);
    const Place sink = step.sinks[0];
    step.placeable = receives(step) && sink.buffer == Buffer::output &&
                     (harmless(step) || !(written.any(sink, step) || read.any(sink, step)));
    for (const Place source : step.sources) read.set(source, step);
    for (const Place each : step.sinks) written.set(each, step);
  }
}

Plan Builder::finish() && {
  int parts = 1;
  for (const Step& step : plan_.steps)
    for (const auto* places : {&step.sources, &step.sinks})
      for (const Place place : *places) parts = std::max(parts, step.parts_in(place).end());
  drop_dead_stores(parts);
  mark_sharing(parts);
  return std::move(plan_);
}

}  // namespace tutti::plan
