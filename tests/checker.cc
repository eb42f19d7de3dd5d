#include "tests/checker.h"

#include <algorithm>
#include <deque>
#include <memory>

#include "bench/wiring.h"
#include "tests/support/reference.h"

namespace checker {
namespace {

using namespace tutti::plan;
using support::scramble;

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

// `inputs` adds a random number for each input that went in; `order` hashes the tree in which they did.
struct Value {
  uint64_t inputs = 0, order = 0;
  int first = 0, last = 0;  // ranks
  bool in_order = true;
  bool partial = false;
};

Value original(int rank, int part) {
  const uint64_t name = scramble(scramble(rank + 1) + part);
  return {name, scramble(rank + 1), rank, rank};
}

Value scaled(Value value, int by_rank) {
  value.inputs *= scramble(by_rank) | 1;
  return value;
}

Value join(Value left, Value right) {
  return {left.inputs + right.inputs, scramble(left.order + right.order), left.first, right.last,
          left.in_order && right.in_order && left.last + 1 == right.first};
}

Value combine(std::vector<Value> level) {
  while (level.size() > 1) {
    for (size_t i = 0; i < level.size(); i += 2)
      level[i / 2] = i + 1 < level.size() ? join(level[i], level[i + 1]) : level[i];
    level.resize((level.size() + 1) / 2);
  }
  return level[0];
}

// Runs steps as the engine may, telling `visit` of each, until all are done.
template <class Visit>
void run(const Wiring& wiring, int blocks, int window, Visit visit) {
  const size_t size = wiring.ports.size();
  std::vector<std::vector<int>> done(size);
  std::deque<Wiring::End> awake;
  for (size_t rank = 0; rank < size; ++rank) {
    done[rank].resize(wiring.ports[rank].size());
    if (!done[rank].empty()) awake.push_back({static_cast<int>(rank), 0});
  }
  const auto count = [&](Wiring::End end) { return done[end.rank][end.step]; };
  for (; !awake.empty(); awake.pop_front()) {
    const auto [rank, step, unused] = awake.front();
    std::vector<int>& mine = done[rank];
    const Wiring::Ports& ports = wiring.ports[rank][step];
    const int block = mine[step];
    if (block >= (step ? mine[step - 1] : std::min(blocks, mine.back() + window)) ||
        std::ranges::any_of(ports.in, [&](int in) { return count(wiring.transfers[in].from) <= block; }) ||
        std::ranges::any_of(ports.out, [&](int out) { return count(wiring.transfers[out].to) < block; }))
      continue;
    visit(rank, step);
    ++mine[step];
    awake.push_back({rank, (step + 1) % static_cast<int>(mine.size())});
    if (blocks > 1) awake.push_back({rank, step});
    for (const int in : blocks > 1 ? ports.in : std::vector<int>()) awake.push_back(wiring.transfers[in].from);
    for (const int out : ports.out) awake.push_back(wiring.transfers[out].to);
  }
  for (const auto& mine : done) require(mine.empty() || mine.back() == blocks, "deadlock");
}

class Symbols {
 public:
  Symbols(const std::vector<Plan>& plans, const Call& call, const Wiring& wiring)
      : plans_(plans),
        call_(call),
        wiring_(wiring),
        size_(static_cast<int>(plans.size())),
        parts_(call.segmented() ? size_ : plans[0].cut.parts),
        slices_(plans[0].cut.slices),
        races_(wiring.transfers.size() * size_ < 100'000'000),
        messages_(wiring.transfers.size()),
        clocks_(size_) {
    size_t cells = 0;
    for (const Plan& plan : plans) {
      int scratch = 0;
      for (const Step& step : plan.steps)
        if (const Place* sink = step.local_sink(); sink && sink->buffer == Buffer::scratch)
          scratch = std::max(scratch, step.parts_in(*sink).end());
      starts_.push_back(cells);
      cells += 2 * parts_ + scratch;
    }
    starts_.push_back(cells);
    values_.resize(cells * slices_);
    if (races_) accesses_.resize(values_.size()), written_.resize(values_.size());
    for (int rank = 0; rank < size_; ++rank) {
      if (races_) clocks_[rank] = std::make_shared<Clock>(size_, -1);
      for (int part = 0; part < parts_; ++part)
        std::fill_n(&values_[cell(rank, input, part, 0)], slices_, original(rank, part));
    }
  }

  void step(int rank, int index) {
    const Step& step = plans_[rank].steps[index];
    const Wiring::Ports& ports = wiring_.ports[rank][index];
    if (races_) check_access(rank, index);
    std::vector<Value> results, operands;
    for_cells(step, [&](auto cell_in) {
      operands.clear();
      auto in = ports.in.begin();
      for (const Place& source : step.sources) {
        operands.push_back(source.remote() ? messages_[*in++].values.at(results.size())
                                           : values_[cell_in(rank, source)]);
        require(operands.back().inputs != 0, "a step reads what was never written");
        require(operands.back().partial == source.partial,
                "a partial result is read as a finished one, or the reverse");
      }
      if (step.reduces && step.scaled >= 0) operands.at(step.scaled) = scaled(operands.at(step.scaled), rank);
      results.push_back(combine(operands));
      results.back().partial = step.sinks[0].partial;
      if (step.local_sink()) values_[cell_in(rank, *step.local_sink())] = results.back();
    });
    for (const int in : ports.in) messages_[in] = {};
    for (const int out : ports.out) messages_[out] = {results, clocks_[rank]};
  }

  uint64_t order_of(int rank, int part) const { return values_[cell(rank, output, part, 0)].order; }

  void check_results(bool canonical, int slice) const {
    using enum Collective;
    for (int part = 0; part < parts_; ++part) {
      std::vector<Value> everyone(size_);
      for (int rank = 0; rank < size_; ++rank) everyone[rank] = original(rank, part);
      for (int rank = 0; call_.scaled && rank < size_; ++rank) everyone[rank] = scaled(everyone[rank], rank);
      Value sum = combine(everyone);
      uint64_t order = canonical ? sum.order : 0;
      for (int rank = 0; rank < size_; ++rank) {
        if (call_.kind == barrier) {
          for (int other = 0; races_ && other < size_; ++other)
            require(size_ == 1 || (*clocks_[rank])[other] >= 0, "a rank can leave the barrier before another has come");
          continue;
        }
        if (!call_.in_place)
          require(values_[cell(rank, input, part, slice)].inputs == original(rank, part).inputs,
                  "an input is overwritten");
        if ((call_.kind == reduce || call_.kind == gather) && rank != call_.root) continue;
        if ((call_.kind == reduce_scatter || call_.kind == scatter) && part != rank) continue;
        if (call_.kind == exscan && rank == 0) {
          const auto writes = [](const Step& step) {
            return step.local_sink() && step.local_sink()->buffer == Buffer::output;
          };
          require(std::ranges::none_of(plans_[0].steps, writes), "an exclusive scan writes on rank 0");
          continue;
        }
        if (call_.scans()) {  // whose fixed order pairs from the highest rank
          sum = combine({everyone.rend() - rank - (call_.kind == scan), everyone.rend()});
          order = canonical ? sum.order : 0;
        }
        const Value expected = call_.reduces()                                    ? sum
                               : call_.kind == alltoall                           ? original(part, rank)
                               : call_.kind == broadcast || call_.kind == scatter ? everyone[call_.root]
                                                                                  : everyone[part];
        const Value found = values_[cell(rank, output, part, slice)];
        require(found.inputs == expected.inputs && !found.partial, "an output does not hold each of its inputs once");
        require(found.in_order || !(call_.ordered || call_.scans()), "ranks are combined out of their order");
        if (order == 0) order = found.order;
        require(!call_.reduces() || found.order == order,
                "the order of reduction is not the same everywhere, or not canonical");
      }
    }
  }

 private:
  using Clock = std::vector<int>;  // the last step of each rank that has happened before
  struct Message {
    std::vector<Value> values;
    std::shared_ptr<const Clock> clock;
  };

  size_t cell(int rank, Place place, int part, int slice) const {
    const Buffer buffer = call_.in_place && place.buffer == Buffer::input ? Buffer::output : place.buffer;
    const size_t index = starts_[rank] + static_cast<size_t>(buffer) * parts_ + part;
    require(part >= 0 && (buffer == Buffer::scratch ? index < starts_[rank + 1] : part < parts_),
            "a step is outside the buffer");
    return index * slices_ + slice;
  }

  // For each slice of each part that a step handles, gives `visit` a function that finds its cell in a place.
  template <class Visit>
  void for_cells(const Step& step, Visit visit) const {
    for (int part = 0; part < step.parts.count; ++part)
      for (int slice = 0; slice < slices_; ++slice)
        if (step.slice < 0 || step.slice == slice)
          visit([&](int rank, Place place) { return cell(rank, place, step.parts_in(place).first + part, slice); });
  }

  // A lent range is read as late as its receiver's step; a placed one is written as early as its sender's.
  void check_access(int rank, int index) {
    const Step& step = plans_[rank].steps[index];
    const Wiring::Ports& ports = wiring_.ports[rank][index];
    auto now = std::make_shared<Clock>(*clocks_[rank]);
    for (const int in : ports.in)
      std::ranges::transform(*now, *messages_[in].clock, now->begin(), [](int a, int b) { return std::max(a, b); });
    (*now)[rank] = index;
    clocks_[rank] = now;
    const Clock& writer = step.placeable ? *messages_[ports.in.at(0)].clock : *now;
    for_cells(step, [&](auto cell_in) {
      if (const Place* sink = step.local_sink()) {
        auto& earlier = accesses_[cell_in(rank, *sink)];
        for (const Wiring::End access : earlier) require(writer[access.rank] >= access.step, "a race on a buffer");
        earlier = {{rank, index}};
      }
      for (const Place& source : step.sources)
        if (!source.remote()) accesses_[cell_in(rank, source)].push_back({rank, index});
      if (step.offerable) require(!written_[cell_in(rank, *step.home())], "a result is offered before it exists");
      if (step.local_sink()) written_[cell_in(rank, *step.local_sink())] = true;
      for (const int out : step.lendable ? ports.out : std::vector<int>())
        accesses_[cell_in(rank, *step.home())].push_back(wiring_.transfers[out].to);
    });
  }

  const std::vector<Plan>& plans_;
  const Call& call_;
  const Wiring& wiring_;
  int size_, parts_, slices_;
  bool races_;
  std::vector<size_t> starts_;  // of each rank's parts: of its input, its output and its scratch
  std::vector<bool> written_;
  std::vector<Value> values_;
  std::vector<Message> messages_;
  std::vector<std::shared_ptr<const Clock>> clocks_;
  std::vector<std::vector<Wiring::End>> accesses_;  // since the last write
};

}  // namespace

std::string check(const std::vector<Plan>& plans, const Call& call, bool canonical) try {
  const Wiring wiring(plans);
  for (const auto& [from, to] : wiring.transfers) {
    const Step &send = plans[from.rank].steps[from.step], &receive = plans[to.rank].steps[to.step];
    require(send.parts.count == receive.parts.count && send.slice == receive.slice,
            "the ends of a transfer differ in size");
  }
  Symbols symbols(plans, call, wiring);
  run(wiring, 1, 1, [&](int rank, int step) { symbols.step(rank, step); });
  for (int slice = 0; slice < plans[0].cut.slices; ++slice) symbols.check_results(canonical, slice);
  // Steps only ever enable each other, so what finishes with the least freedom finishes with more.
  if (wiring.transfers.size() < 200'000) run(wiring, 3, 1, [](int, int) {}), run(wiring, 3, 2, [](int, int) {});
  return "";
} catch (const std::exception& error) {
  return error.what();
}

uint64_t order_of(const std::vector<Plan>& plans, const Call& call, int rank, int part) {
  const Wiring wiring(plans);
  Symbols symbols(plans, call, wiring);
  run(wiring, 1, 1, [&](int rank, int step) { symbols.step(rank, step); });
  return symbols.order_of(rank, part);
}

}  // namespace checker
