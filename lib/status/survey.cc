#include "lib/status/survey.h"

#include <set>

#include "lib/base/batch_job.h"
#include "lib/base/fields.h"
#include "lib/control/overlay.h"
#include "lib/status/endpoint.h"

namespace tutti::core {
namespace {

// A leader holds for the first; the second is longer, so that no rank starts while another would still drop its query.
constexpr Duration kTerm = Surveys::kTimeToAnswer + 200ms, kBetweenTerms = kTerm + 1s;

bool has_answered(const RankRecord& record) { return record.state < RankState::unresponsive; }

}  // namespace

std::vector<int> Surveys::neighbours() const {
  std::set<int> ranks;
  Overlay(roster_.rank, roster_.size()).for_each_neighbour([&](int peer) { ranks.insert(peer); });
  return {ranks.begin(), ranks.end()};
}

// It is `unresponsive` where this rank knows of nothing wrong.
RankState Surveys::standing(int rank) {
  const MemberState state = mesh_.membership()->state(rank);
  if (state != MemberState::present) return state == MemberState::exited ? RankState::exited : RankState::removed;
  return mesh_.membership()->silence(rank) > 0s ? RankState::unreachable : RankState::unresponsive;
}

// Each rank looks at the processes that follow its own on its host, up to one that can do the same.
RankRecord Surveys::own_record() {
  constexpr size_t kMostAbsent = 512;
  RankRecord record = inspect_();
  record.rank = roster_.rank;
  for (std::string* name : {&record.call, &record.communicator, &record.reason, &record.network})
    name->resize(std::min(name->size(), RankRecord::kLongestText));
  for (const int peer : neighbours())
    if (const RankState state = standing(peer); state != RankState::unresponsive)
      record.absent.push_back({peer, state});
  for (int step = 1; step < roster_.size() && record.absent.size() < kMostAbsent; ++step) {
    const int peer = (roster_.rank + step) % roster_.size();
    if (!roster_.nearby(peer) || !mesh_.membership()->present(peer)) continue;
    const auto facts = process_facts(roster_.members[peer].pid);
    if (facts && !facts->stopped) break;
    if (facts) record.absent.push_back({peer, RankState::stopped});
  }
  return record;
}

void Surveys::send(int peer, Header header, RankRecord* record) {
  message::Note note{message::Note::status, ""};
  put_field(note.bytes, header);
  if (record) put_field(note.bytes, *record);
  mesh_.send(peer, note);
}

bool Surveys::start(Motive motive) {
  Survey& survey = of(motive);
  const Time now = awake_time();
  if (!survey.records.empty() || (motive != Motive::request && now - survey.seen < kBetweenTerms)) return false;
  survey = {now, roster_.rank, survey.number + 1, now, std::vector<RankRecord>(roster_.size()), roster_.size()};
  for (const int peer : neighbours()) send(peer, {roster_.rank, survey.number, motive});
  for (int rank = 0; rank < roster_.size(); ++rank) {
    survey.records[rank].rank = rank;
    enter(survey, Absence{rank, standing(rank)});
  }
  enter(survey, own_record());
  return true;
}

void Surveys::on_query(int peer, Header header) {
  Survey& survey = of(header.motive);
  if (header.motive != Motive::request && header.origin > survey.leader && awake_time() - survey.seen < kTerm) return;
  Route& route = routes_[{header.origin, header.motive}];
  if (header.origin == roster_.rank || header.number <= route.number) return;
  route = {header.number, peer};
  if (header.motive != Motive::request) {
    survey.seen = awake_time();
    survey.leader = header.origin;
    survey.records.clear();
  }
  for (const int next : neighbours())
    if (next != peer && next != header.origin) send(next, header);
  RankRecord record = own_record();
  send(peer, header, &record);
}

void Surveys::on(int peer, std::string_view note) {
  Header header{};
  if (!take_field(note, header) || header.origin < 0 || header.origin >= roster_.size() ||
      header.motive > kMotives.back())
    return;
  if (note.empty()) return on_query(peer, header);
  RankRecord record;
  if (!take_field(note, record) || !record.valid(roster_.size())) return;
  if (Survey& survey = of(header.motive); header.origin == roster_.rank) {
    if (header.number == survey.number && !survey.records.empty()) enter(survey, std::move(record));
  } else if (const auto route = routes_.find({header.origin, header.motive}); route != routes_.end()) {
    if (route->second.number == header.number) send(route->second.parent, header, &record);
  }
}

void Surveys::enter(Survey& survey, RankRecord record) {
  for (const Absence absence : record.absent) enter(survey, absence);
  record.absent.clear();
  RankRecord& entry = survey.records[record.rank];
  survey.unknown -= entry.state == RankState::unresponsive || entry.state == RankState::unreachable;
  entry = std::move(record);
}

// A rank that one other cannot reach may yet answer through a third, so it stays unknown.
void Surveys::enter(Survey& survey, Absence absence) {
  RankRecord& entry = survey.records[absence.rank];
  if (has_answered(entry) || absence.state <= entry.state) return;
  survey.unknown -= entry.state <= RankState::unreachable && absence.state > RankState::unreachable;
  entry.state = absence.state;
}

// With most ranks gone, the flood may not reach those that matter.
void Surveys::ask_directly(Motive motive) {
  constexpr size_t kMostAsked = 16;
  const Survey& survey = of(motive);
  std::set<int> missing;
  for (const RankRecord& record : survey.records)
    for (const Awaited& awaited : record.awaited)
      if (survey.records[awaited.peer].state == RankState::unresponsive && missing.size() < kMostAsked)
        missing.insert(awaited.peer);
  for (const int rank : missing) send(rank, {roster_.rank, survey.number, motive});
}

std::optional<JobStatus> Surveys::result(Motive motive) {
  Survey& survey = of(motive);
  if (survey.records.empty()) return {};
  if (const Duration spent = awake_time() - survey.began; survey.unknown > 0 && spent < kTimeToAnswer) {
    if (spent > kTimeToAnswer / 2 && !std::exchange(survey.asked_directly, true)) ask_directly(motive);
    return {};
  }
  for (int rank = 0; rank < roster_.size(); ++rank) enter(survey, Absence{rank, standing(rank)});
  JobStatus status{program_invocation_short_name, batch_job_id(), {}, std::exchange(survey.records, {})};
  for (const Member& member : roster_.members) status.processes.push_back({member.host_name, member.pid});
  return status;
}

bool Surveys::any_running() const {
  return std::ranges::any_of(surveys_, [](const Survey& survey) { return !survey.records.empty(); });
}

}  // namespace tutti::core
