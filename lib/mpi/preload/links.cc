#include "lib/mpi/preload/links.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/options.h"

namespace tutti::preload {
namespace {

constexpr int kMostLinkedAtOnce = 16;
constexpr int kRaces = 5, kBarriers = 8;
constexpr double kMostSlowdown = 3;  // two libraries on TCP are closer than this, and TCP is further from any fabric

template <class Barrier>
double microseconds_for(Barrier barrier) {
  barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int turn = 0; turn < kBarriers; ++turn) barrier();
  return Seconds(std::chrono::steady_clock::now() - start).count() * 1e6 / kBarriers;
}

bool uses_tcp(const tutti_comm* context) {
  for (int peer = 0; peer < host.size; ++peer)
    if (tutti_transport(context, peer) == std::string_view("tcp")) return true;
  return false;
}

}  // namespace

std::string reserve_descriptors() {
  const rlim_t needed = 16 + 3 * static_cast<rlim_t>(host.size);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (needed <= limit.rlim_cur / 4) return "";
  limit.rlim_cur += needed;
  if (setrlimit(RLIMIT_NOFILE, &limit) == 0) return "";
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
  const char fell_to_tcp = !options.asks_for_tcp && uses_tcp(context);
  std::vector<char> all(host.size);
  host.Allgather(&fell_to_tcp, 1, host.byte, all.data(), 1, host.byte, host.world);
  if (std::ranges::count(all, 1) == 0) return "";

  // A rank whose barrier fails must still make all of MPI's.
  tutti_status status = TUTTI_OK;
  double ours = HUGE_VAL, theirs = HUGE_VAL;
  for (int race = 0; race < kRaces; ++race) {
    ours = std::min(ours, microseconds_for([&] { status = tutti_barrier(context); }));
    theirs = std::min(theirs, microseconds_for([] { host.Barrier(host.world); }));
  }
  require(status);
  if (host.rank != 0 || ours <= kMostSlowdown * theirs) return "";
  return "Tutti has only TCP between some ranks, and a barrier takes " + std::to_string(std::lround(ours)) +
         " us against MPI's " + std::to_string(std::lround(std::ceil(theirs))) +
         "; see tutti-info, or set TUTTI_TRANSPORT=tcp to go on";
}

}  // namespace tutti::preload
