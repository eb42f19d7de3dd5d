// Turns a plan into a run: gives each step its bytes and each transfer its peer, header and credits.
#include <bit>
#include <map>

#include "lib/engine/engine.h"
#include "lib/topology/topology.h"

namespace tutti::core {

using plan::Buffer;

class Binder {
 public:
  Binder(Run& run, const plan::Plan& plan, size_t chunk)
      : run_(run), call_(run.call_), plan_(plan), layout_(call_, plan.cut, chunk, run.segments_[0], run.segments_[1]) {}

  void bind() {
    make_room();
    for (const plan::Step& step : plan_.steps) add_stage(step);
    run_.end_stage_ = run_.stages_.data() + run_.stages_.size();
    for (Contact& contact : run_.contacts_) {
      size_t incoming = 0;
      for (const Inlet* inlet : contact.inlets)
        incoming += inlet->stage->blocks * (inlet->stage->elements(0) * inlet->width + Flow::kPerMessage);
      contact.must_clear = incoming > Flow::kBudget / 2;
    }
  }

 private:
  // Stages point into these lists, so they are sized first.
  void make_room() {
    size_t sources = 0, inlets = 0, outlets = 0, most_operands = 0;
    std::map<int, int> peers;  // by rank in the job
    int scratch_end = 0;
    for (const plan::Step& step : plan_.steps) {
      sources += step.sources.size();
      most_operands = std::max(most_operands, step.sources.size());
      for (const auto* places : {&step.sources, &step.sinks}) {
        for (const plan::Place& place : *places) {
          if (place.remote()) peers[run_.owner->members[place.peer]] = place.peer;
          if (place.remote()) ++(places == &step.sources ? inlets : outlets);
          if (place.buffer != Buffer::scratch) continue;
          first_scratch_ = std::min(first_scratch_, step.parts.first);
          scratch_end = std::max(scratch_end, step.parts.end());
        }
      }
    }
    run_.stages_.reserve(plan_.steps.size());
    run_.sources_.reserve(sources);
    run_.inlets_.reserve(inlets);
    run_.outlets_.reserve(outlets);
    run_.operands_.resize(most_operands);
    run_.contacts_.reserve(peers.size());
    for (const auto& [member, rank] : peers)
      contacts_[rank] =
          &run_.contacts_.emplace_back(Contact{&run_.engine_.peers[member], &run_.stream_->flows[member]});
    if (scratch_end)
      run_.scratch_bytes_ = ((scratch_end - first_scratch_) * layout_.part() * call_.partial_width() + 63) / 64 * 64;
  }

  size_t width(plan::Place place) const { return place.partial ? call_.partial_width() : call_.width(); }

  Local local(const plan::Step& step, plan::Place place) const {
    if (place.buffer == Buffer::scratch)
      return {place.buffer, (step.parts.first - first_scratch_) * layout_.part() * call_.partial_width(),
              run_.scratch_bytes_};
    const plan::Extent extent = layout_.extent(step.parts, place.buffer);
    return {place.buffer, extent.start * call_.width(), extent.stride * call_.width()};
  }

  template <class End>
  End* add_transfer(std::vector<End>& all, std::vector<End*> Contact::*list, Stage& stage, plan::Place place,
                    size_t total) {
    End& end = all.emplace_back();
    end.contact = contacts_[place.peer];
    end.stage = &stage;
    end.width = width(place);
    const Signature signature = call_.varied ? Signature::of(call_, total) : run_.signature_;
    end.header = {run_.stream_->id,
                  signature.shape,
                  0,
                  signature.call,
                  static_cast<uint16_t>((end.contact->*list).size()),
                  static_cast<uint32_t>(stage.last * end.width),
                  Kind::data};
    (end.contact->*list).push_back(&end);
    return &end;
  }

  static Shape shape_of(const Stage& stage) {
    if (stage.reduces) return stage.kernel && stage.outlets.empty() ? Shape::combine : Shape::any;
    if (stage.outlets.empty()) return stage.sources[0].inlet ? Shape::receive : Shape::copy;
    return stage.outlets.size() == 1 && !stage.sink && !stage.sources[0].inlet ? Shape::send : Shape::any;
  }

  void add_stage(const plan::Step& step) {
    const plan::Extent extent = layout_.extent(step);
    if (extent.blocks > INT32_MAX) fail(TUTTI_ERR_ARGUMENT, "the count is too large for chunks this small");
    Stage& stage = run_.stages_.emplace_back();
    stage.blocks = extent.blocks;
    stage.length = extent.length;
    stage.last = extent.last;
    stage.stride = extent.stride;
    stage.width = width(step.sinks[0]);
    stage.reduces = step.reduces;
    stage.lendable = step.lendable;
    stage.offerable = step.offerable;
    stage.placeable = step.placeable;
    if (step.home()) stage.home = local(step, *step.home());
    run_.blocks_ = std::max(run_.blocks_, stage.blocks);

    const size_t first_source = run_.sources_.size(), first_outlet = run_.outlets_.size();
    for (const plan::Place& source : step.sources) {
      if (source.remote())
        run_.sources_.push_back({add_transfer(run_.inlets_, &Contact::inlets, stage, source, extent.total()), {}});
      else
        run_.sources_.push_back({nullptr, local(step, source)});
      stage.recipe.wide_operands.push_back(width(source) != call_.width());
    }
    stage.sources = std::span(run_.sources_).subspan(first_source);
    for (const plan::Place& sink : step.sinks) {
      if (!sink.remote()) {
        stage.sink = local(step, sink);
        continue;
      }
      Outlet* outlet = add_transfer(run_.outlets_, &Contact::outlets, stage, sink, extent.total());
      for (const Stage::Source& source : stage.sources)
        if (step.reduces && source.inlet && source.inlet->contact == outlet->contact &&
            source.inlet->width == outlet->width)
          outlet->reply_to = source.inlet;
      // Only finished data has a place waiting for it.
      outlet->awaits_clear =
          step.lendable && (!call_.reduces() || (!sink.partial && stage.home.buffer == Buffer::output));
    }
    stage.outlets = std::span(run_.outlets_).subspan(first_outlet);

    stage.recipe.wide_result = stage.width != call_.width();
    if (call_.op == TUTTI_AVG && !step.sinks[0].partial)
      stage.recipe.divisor = call_.contributors(run_.owner->rank(), run_.owner->size());
    stage.recipe.scaled = step.scaled;
    if (step.reduces) stage.kernel = run_.reducer_.single_kernel(stage.recipe);
    stage.shape = shape_of(stage);
    // In place, the lines are in the cache anyway, from being read.
    const bool fresh = !call_.in_place || call_.segmented() || call_.kind == plan::Collective::broadcast;
    const size_t footprint = call_.in_place ? run_.bytes_[1] : run_.bytes_[0] + run_.bytes_[1];
    const bool last_use = fresh && stage.sink.buffer == Buffer::output && !step.read_again;
    if (footprint > caches_.level2) stage.hints = kFar;
    if (last_use && footprint > run_.engine_.job.cache_share / 2) stage.hints |= kStream;
    stage.hints &= useful_hints();
  }

  Run& run_;
  const plan::Call& call_;
  const plan::Plan& plan_;
  const plan::Layout layout_;
  const Caches caches_ = cache_sizes();
  std::map<int, Contact*> contacts_;  // by rank in the communicator
  int first_scratch_ = INT32_MAX;
};

namespace {

// Of a buffer that the call may not use on this rank at all.
size_t buffer_elements(const plan::Call& call, const plan::Segments& segments, Buffer buffer, int rank, int size) {
  using enum plan::Collective;
  const bool root = rank == call.root;
  const bool used = buffer == Buffer::input ? root || (call.kind != scatter && call.kind != message)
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

}  // namespace

Run::Run(Communicator& owner, Stream& stream, const plan::Call& call, plan::Segments in, plan::Segments out)
    : owner(&owner), call_(call), engine_(owner.engine()), stream_(&stream), segments_{std::move(in), std::move(out)} {
  if (call.count > kMostElements || (call.segmented() && call.count > kMostElements / owner.size()))
    fail(TUTTI_ERR_ARGUMENT, "the count ", call.count, " is too large: a buffer holds at most 2^40 - 1 elements");
  if (call.reduces()) reducer_ = Reducer(call.dtype, call.op, call.width(), call.widens());
  if (call.width() > owner.cluster.chunk)
    fail(TUTTI_ERR_ARGUMENT, "an element of ", call.width(), " bytes cannot be reduced in chunks of ",
         size_text(owner.cluster.chunk), "; raise TUTTI_CHUNK");
  signature_ = Signature::of(call, call.count);
  for (const Buffer buffer : {Buffer::input, Buffer::output})
    bytes_[static_cast<int>(buffer)] =
        buffer_elements(call, segments(buffer), buffer, owner.rank(), owner.size()) * call.width();

  const plan::Choice choice = choose(call, owner.cluster, engine_.settings.preferences);
  algorithm_ = choice.algorithm->name;
  const plan::Plan plan = make_plan(choice, call, owner.cluster, owner.rank());
  Binder(*this, plan, choice.chunk).bind();
}

}  // namespace tutti::core
