#include "lib/mpi/preload/start/links.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "lib/base/parse.h"
#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/start/options.h"

namespace tutti::preload {
namespace {

constexpr int kMostLinkedAtOnce = 16;

template <class Record>
std::vector<Record> gather_records(const Record& mine) {
  std::vector<Record> all(host.size);
  host.Allgather(&mine, int{sizeof mine}, host.byte, all.data(), int{sizeof mine}, host.byte, host.world);
  return all;
}

template <class Work>
double seconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return Seconds(std::chrono::steady_clock::now() - start).count();
}

// Times of the same work by both libraries, which every rank has alike. Tutti's best is held against a typical time of
// MPI's, so noise can only keep the job with Tutti.
class Race {
 public:
  // `run(by_tutti, status)` gives seconds. A rank on which Tutti has failed must still make all of MPI's calls.
  template <class Run>
  void add(Run run) {
    struct Trial {
      std::array<double, 2> seconds;
      tutti_status status;
    } mine{{}, TUTTI_OK};
    // On a shaped port, the first has the burst.
    for (const size_t side : {theirs_.size() % 2, 1 - theirs_.size() % 2})
      mine.seconds.at(side) = run(side, mine.status);
    const std::vector<Trial> all = gather_records(mine);
    require(mine.status);
    std::array<double, 2> slowest{};
    for (const Trial& heat : all) {
      if (heat.status != TUTTI_OK) throw TuttiFailure{heat.status, "a call at the start failed on another rank"};
      slowest = {std::max(slowest[0], heat.seconds[0]), std::max(slowest[1], heat.seconds[1])};
    }
    theirs_.insert(std::ranges::upper_bound(theirs_, slowest[0]), slowest[0]);
    ours_ = std::min(ours_, slowest[1]);
    spent_ += slowest[0] + slowest[1];
  }

  // Goes on for as long as Tutti is slower by this factor, and is true if it stays so.
  template <class Run>
  bool lost_by(double factor, Run run) {
    constexpr size_t kLeastHeats = 2, kMostHeats = 7;
    constexpr double kMostSeconds = 0.25;
    while (theirs_.size() < kLeastHeats) add(run);
    while (ours_ > factor * theirs() && theirs_.size() < kMostHeats && spent_ < kMostSeconds) add(run);
    return ours_ > factor * theirs();
  }

  double slower() const { return std::max(ours_, theirs()); }
  std::string text() const {
    const auto microseconds = [](double seconds) { return std::to_string(std::lround(std::ceil(seconds * 1e6))); };
    return " takes " + microseconds(ours_) + " us against MPI's " + microseconds(theirs());
  }

 private:
  double theirs() const { return theirs_[(theirs_.size() - 1) / 3]; }

  std::vector<double> theirs_;  // in order
  double ours_ = HUGE_VAL, spent_ = 0;
};

std::string race_small_calls(tutti_comm* context) {
  constexpr double kMostSlowdown = 3;  // two libraries on TCP are closer than this, and TCP is further from any fabric
  constexpr int kBarriers = 3;
  const auto run = [&](bool by_tutti, tutti_status& status) {
    const auto barrier = [&] { by_tutti ? status = tutti_barrier(context) : host.Barrier(host.world); };
    barrier();
    return seconds_for([&] {
             for (int turn = 0; turn < kBarriers; ++turn) barrier();
           }) /
           kBarriers;
  };
  Race race;
  return race.lost_by(kMostSlowdown, run) ? "a barrier" + race.text() : "";
}

// A few ranks of one host send to as many of another. That leaves algorithms out of it, and one core may not fill a
// fast port. The size grows until the time shows the rate, so a slow network gets few bytes.
std::string race_large_calls(tutti_comm* context, const std::vector<int>& senders, const std::vector<int>& receivers) {
  constexpr double kMostSlowdown = 2, kLongEnough = 2e-3;
  constexpr size_t kMostPairs = 4, kFirstBytes = 4 << 10, kPastAnyBurst = 64 << 10, kMostBytes = 4 << 20;
  const size_t pairs = std::min({senders.size(), receivers.size(), kMostPairs});
  int to = -1, from = -1;
  for (size_t pair = 0; pair < pairs; ++pair) {
    if (senders[pair] == host.rank) to = receivers[pair];
    if (receivers[pair] == host.rank) from = senders[pair];
  }
  std::vector<char> data;
  const auto run = [&](bool by_tutti, tutti_status& status) {
    const auto move = [&](bool sends, size_t bytes) {
      const int peer = std::max(to, from), count = static_cast<int>(bytes);
      if (by_tutti && status == TUTTI_OK)
        status = sends ? tutti_send(context, data.data(), bytes, TUTTI_UINT8, peer, 0)
                       : tutti_recv(context, data.data(), bytes, TUTTI_UINT8, peer, 0);
      else if (!by_tutti)
        sends ? host.Send(data.data(), count, host.byte, peer, 0, host.world)
              : host.Recv(data.data(), count, host.byte, peer, 0, host.world, host.no_status());
    };
    // The sender says that it is there, and the receiver's clock starts as it asks for the data.
    if (to >= 0) move(true, 0), move(false, 0), move(true, data.size());
    if (from < 0) return 0.0;
    move(false, 0);
    return seconds_for([&] { move(true, 0), move(false, data.size()); });
  };
  for (size_t bytes = kFirstBytes;; bytes *= bytes < kPastAnyBurst ? 2 : 4) {
    if (to >= 0 || from >= 0) data.resize(bytes / pairs);
    Race race;
    race.add(run);
    if (race.slower() >= kLongEnough) race.add(run);
    if (race.slower() < kLongEnough && bytes < kMostBytes) continue;
    return race.lost_by(kMostSlowdown, run) ? "sending " + std::to_string(bytes >> 10) + " KiB" + race.text() : "";
  }
}

// By name, or by making one machine play several.
bool transport_was_chosen() {
  const std::string transport = core::lower(setting("TUTTI_TRANSPORT"));
  return transport == "tcp" || transport == "verbs" || !setting("TUTTI_HOST_ID").empty();
}

int first_of_this_host(const tutti_comm* context) {
  int rank = 0;
  while (rank < host.rank && tutti_transport(context, rank) != std::string_view("shm")) ++rank;
  return rank;
}

}  // namespace

std::string reserve_descriptors() {
  const rlim_t needed = 16 + 3 * static_cast<rlim_t>(host.size);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (needed <= limit.rlim_cur / 4) return "";
  limit.rlim_cur += needed;
  // Links over several networks take more, and make do with fewer networks where they cannot.
  const rlimit for_rails{limit.rlim_cur + 3 * static_cast<rlim_t>(host.size), limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &for_rails) == 0 || setrlimit(RLIMIT_NOFILE, &limit) == 0) return "";
  return "Tutti may need " + std::to_string(needed) + " descriptors of the " + std::to_string(limit.rlim_cur - needed) +
         " allowed; raise the limit with ulimit -n";
}

std::string make_links(tutti_comm* context) {
  std::array<char, kMostLinkedAtOnce> nothing{};
  require(host.size <= kMostLinkedAtOnce ? tutti_alltoall(context, nothing.data(), nothing.data(), 1, TUTTI_UINT8)
                                         : tutti_barrier(context));
  return "";
}

std::string race_with_mpi(tutti_comm* context) {
  struct Place {
    int host, chosen;
  };
  const std::vector<Place> places = gather_records(Place{first_of_this_host(context), transport_was_chosen()});
  const int second = std::ranges::find_if(places, &Place::host) - places.begin();
  if (second == host.size) return "";
  std::string loss;
  if (!std::ranges::all_of(places, &Place::chosen)) {
    std::vector<int> senders, receivers;
    for (int rank = 0; rank < host.size; ++rank) {
      if (places[rank].host == 0) senders.push_back(rank);
      if (places[rank].host == second) receivers.push_back(rank);
    }
    loss = race_small_calls(context);
    if (loss.empty()) loss = race_large_calls(context, senders, receivers);
  }
  if (host.rank != 0 || loss.empty()) return "";
  const std::string transport = tutti_transport(context, second);
  return "Tutti has only " + (transport == "tcp" ? "TCP" : transport) + " between some ranks, and " + loss +
         "; see tutti-info and TUTTI_INTERFACE, or set TUTTI_TRANSPORT=" + transport + " to go on";
}

}  // namespace tutti::preload
