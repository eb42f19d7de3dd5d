#include "tests/control/scenario.h"

#include <array>

#include "lib/base/error.h"

namespace simulation {
namespace {

Cut draw_cut(const Scenario& scenario, Random& random) {
  const Time begins = Scenario::kStart + random.between(0s, scenario.limit);
  const std::array lengths{random.between(0s, scenario.limit), random.between(scenario.limit, 2 * scenario.limit),
                           random.between(2 * scenario.limit, 4 * scenario.limit), kForever};
  Cut cut{begins, begins + lengths.at(random.below(lengths.size())), {}, random.one_in(5)};
  const bool partial = random.one_in(4), single = random.one_in(3);
  for (int host = 0; host < scenario.hosts; ++host)
    cut.sides.push_back(partial ? random.below(3) : single ? 2 : 1 + random.below(2));
  cut.sides[random.below(scenario.hosts)] = 1;
  return cut;
}

double seconds(Time time) { return std::chrono::duration<double>(time - Scenario::kStart).count(); }

}  // namespace

Scenario Scenario::draw(uint64_t seed, int ranks) {
  Random random(seed);
  if (ranks == 0) ranks = random.one_in(200) ? 33 + random.below(32) : 2 + random.below(random.one_in(8) ? 15 : 5);
  Scenario scenario{seed, 2 + random.below(ranks - 1)};
  const int layout = random.below(3);
  for (int rank = 0; rank < ranks; ++rank)
    scenario.host_of.push_back(layout == 0                            ? rank * scenario.hosts / ranks
                               : layout == 1 || rank < scenario.hosts ? rank % scenario.hosts
                                                                      : random.below(scenario.hosts));
  scenario.limit = random.one_in(4) ? 60s : random.between(4s, 20s);
  scenario.timeout = random.between(scenario.limit / 4, 2 * scenario.limit);
  scenario.delay = random.one_in(8) ? scenario.limit / 40 : 2ms;
  for (int cuts = random.one_in(2) ? 1 : random.below(4); cuts > 0; --cuts)
    scenario.cuts.push_back(draw_cut(scenario, random));
  for (int incidents = random.one_in(4) ? 0 : random.below(5); incidents > 0; --incidents)
    scenario.incidents.push_back({static_cast<Incident::Kind>(random.below(Incident::grow + 1)),
                                  kStart + random.between(0s, 3 * scenario.limit), random.below(ranks),
                                  random.below(ranks), random.between(0s, 3 * scenario.limit)});
  return scenario;
}

std::string Scenario::describe() const {
  constexpr std::array kNames{"crash", "leave", "pause", "suspend", "reset", "abort", "timeout", "hang", "grow"};
  std::string all = text("seed ", seed, ": limit ", duration_text(limit), ", timeout ", duration_text(timeout),
                         ", delay ", duration_text(delay), ", hosts");
  for (const int host : host_of) all += text(" ", host);
  for (const Cut& cut : cuts) {
    all += text("\n  ", seconds(cut.begins), " to ", seconds(cut.ends), " s: ", cut.one_way ? "one-way " : "", "cut ");
    for (const int side : cut.sides) all += text(side);
  }
  for (const Incident& incident : incidents)
    all += text("\n  ", seconds(incident.at), " s: ", kNames.at(incident.kind), " at rank ", incident.rank, ", with ",
                incident.other, ", for ", duration_text(incident.lasts));
  return all;
}

}  // namespace simulation
