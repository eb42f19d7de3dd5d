// Collects a record from every rank, over the control plane, without a connection that the job does not already have.
//
// A query is flooded to the ranks 1, 2, 4, ... ahead and behind. Each rank sends its record, and passes on those of
// others, to the one that it first had the query from. So the answers go round ranks that are stopped or gone, and
// only the rank that asks keeps a timer. When a stall makes many ranks ask at once, the lowest one's query stops the
// others, and that rank alone gets a result.
#pragma once

#include <array>
#include <map>

#include "lib/control/mesh.h"
#include "lib/status/record.h"

namespace tutti::core {

// For one thread.
class Surveys {
 public:
  enum class Motive : uint8_t { request, warning, deadline };
  static constexpr std::array kMotives{Motive::request, Motive::warning, Motive::deadline};
  static constexpr Duration kTimeToAnswer = 1400ms;

  Surveys(const Roster& roster, Mesh& mesh, std::function<RankRecord()> inspect)
      : roster_(roster), mesh_(mesh), inspect_(std::move(inspect)) {}

  // False while one with this motive is under way.
  bool start(Motive motive);
  // When some rank's last began.
  Time latest(Motive motive) const { return of(motive).seen; }
  void on(int peer, std::string_view note);
  // Once, when every rank is accounted for or the time is up.
  std::optional<JobStatus> result(Motive motive);
  bool any_running() const;

 private:
  struct Header {
    int32_t origin;
    uint32_t number;
    Motive motive;
    auto fields() { return std::tie(origin, number, motive); }
  };
  struct Route {
    uint32_t number = 0;
    int parent = -1;
  };
  struct Survey {
    Time seen{};     // the latest from any rank,
    int leader = 0;  // which was this one
    uint32_t number = 0;
    Time began{};
    std::vector<RankRecord> records;  // by rank, while this rank's own is running
    int unknown = 0;                  // ranks
    bool asked_directly = false;
  };

  Survey& of(Motive motive) { return surveys_.at(static_cast<size_t>(motive)); }
  const Survey& of(Motive motive) const { return surveys_.at(static_cast<size_t>(motive)); }
  std::vector<int> neighbours() const;
  RankState standing(int rank);
  RankRecord own_record();
  void send(int peer, Header header, RankRecord* record = nullptr);
  void on_query(int peer, Header header);
  static void enter(Survey& survey, RankRecord record);
  static void enter(Survey& survey, Absence absence);
  void ask_directly(Motive motive);

  const Roster& roster_;
  Mesh& mesh_;
  const std::function<RankRecord()> inspect_;
  std::array<Survey, kMotives.size()> surveys_;
  std::map<std::pair<int, Motive>, Route> routes_;  // by origin
};

}  // namespace tutti::core
