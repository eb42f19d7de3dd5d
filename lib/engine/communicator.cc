#include "lib/engine/communicator.h"

#include "lib/engine/engine.h"

namespace tutti::core {
namespace {

static_assert(std::has_unique_object_representations_v<plan::Call>, "calls are compared as bytes");

constexpr size_t kMostIdleRuns = 64;

// The finaliser of SplitMix64.
uint64_t mix(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

}  // namespace

Communicator::Communicator(std::shared_ptr<Engine> engine, uint64_t id, std::vector<int> members, Duration timeout)
    : id(id),
      members(std::move(members)),
      cluster(engine->job.cluster(this->members)),
      timeout(timeout),
      engine_(std::move(engine)),
      size_(static_cast<int>(this->members.size())),
      rank_(rank_of(engine_->job.roster.rank)) {
  const std::lock_guard lock(engine_->token);
  if (engine_->communicator(id))
    fail(TUTTI_ERR_ARGUMENT, "a communicator that was made in the same way, of the same ranks, still exists");
  streams_.push_back(&engine_->inbox.stream(id));
  streams_[0]->communicator = this;
  engine_->communicators[id] = this;
  engine_->failures.catch_up(*this);
}

void Communicator::end_calls() {
  const std::lock_guard lock(engine_->token);
  const auto busy = [&] { return std::ranges::any_of(runs_, [](const auto& run) { return !run->ended(); }); };
  if (busy())
    engine_->failures.fail(*this, TUTTI_ERR_ABORTED,
                           describe_self() + " destroyed the communicator while calls were running");
  engine_->waiting.until([&] { return !busy() && !engine_->waiting.calling_back(); }, nullptr);
}

Communicator::~Communicator() {
  const std::lock_guard lock(engine_->token);
  for (auto& run : runs_)
    if (run->taken) run.release()->owner = nullptr;  // the request's holder deletes it
  for (Stream* stream : streams_) engine_->inbox.forget(*stream);
  engine_->communicators.erase(id);
}

int Communicator::rank_of(int member) const {
  const auto found = std::ranges::find(members, member);
  return found == members.end() ? -1 : static_cast<int>(found - members.begin());
}

std::string Communicator::describe(int member) const {
  const int rank = rank_of(member);
  const Roster& roster = engine_->job.roster;
  return rank < 0 ? "the job's " + roster.describe(member) : roster.describe(member, rank);
}

// Its members all derive the same id, and nobody else does, so they need not agree on one.
std::unique_ptr<Communicator> Communicator::derive(const std::string& label, std::vector<int> ranks) const {
  const std::string_view who(reinterpret_cast<const char*>(ranks.data()), ranks.size() * sizeof(int));
  return std::make_unique<Communicator>(engine_, short_digest(text(id, " ", label, " ", who)), std::move(ranks),
                                        timeout);
}

uint64_t Communicator::message_stream_id(int sender, int receiver, int tag) const {
  return mix(mix(id + (static_cast<uint64_t>(sender) << 32 | receiver)) + tag + 1);
}

Stream& Communicator::messages(int sender, int receiver, int tag) {
  Stream& stream = engine_->inbox.stream(message_stream_id(sender, receiver, tag));
  if (!stream.communicator) {
    streams_.push_back(&stream);
    stream.communicator = this;
    stream.tag = tag;
  }
  return stream;
}

Run& Communicator::take_run(Stream& stream, const plan::Call& call, const plan::Segments& in,
                            const plan::Segments& out) {
  Run* found = nullptr;
  size_t idle = 0;
  auto oldest = runs_.end();
  for (auto run = runs_.begin(); run != runs_.end() && !found; ++run) {
    if ((*run)->taken) continue;
    if ((*run)->call() == call && &(*run)->stream() == &stream && (*run)->segments(plan::Buffer::input) == in &&
        (*run)->segments(plan::Buffer::output) == out)
      found = run->get();
    if (idle++ == 0 || (*run)->last_used < (*oldest)->last_used) oldest = run;
  }
  if (!found) {
    if (idle >= kMostIdleRuns) {
      std::ranges::replace(recent_, oldest->get(), nullptr);
      runs_.erase(oldest);
    }
    found = runs_.emplace_back(std::make_unique<Run>(*this, stream, call, in, out)).get();
  }
  found->taken = true;
  found->last_used = ++lookups_;
  if (!call.varied && !call.opaque()) recent_[static_cast<size_t>(call.kind)] = found;
  return *found;
}

}  // namespace tutti::core
