// What a rank costs: starts processes on this machine that run barrier, broadcast and allreduce at sizes up to a
// limit, and on shared memory an alltoall. Prints the worst rank's start-up time, descriptors, links, private memory
// apart from the caller's buffer, and share of the shared pages.
//
//   [TUTTI_TRANSPORT=tcp] footprint RANKS MIB
#include <algorithm>
#include <array>
#include <filesystem>
#include <tutti/tutti.hpp>
#include <vector>

#include "bench/forked.h"

namespace {

using bench::status_mib;

void run_rank(size_t count, std::chrono::steady_clock::time_point start) {
  const double bare = status_mib("RssAnon:");
  tutti::Communicator comm;
  comm.barrier();
  const double started = bench::seconds_since(start);
  std::vector<float> data(count);
  for (size_t length = count; length > 0; length /= 16) {
    const auto part = std::span(data).first(length);
    std::ranges::fill(part, comm.rank());
    comm.broadcast(part, 1);
    comm.allreduce(part);
    if (std::ranges::count(part, comm.size()) != std::ssize(part)) throw std::runtime_error("a result is wrong");
  }
  if (std::string_view(tutti_transport(comm.get(), comm.rank() ? 0 : 1)) == "shm") {
    const auto parts = std::span(data).first(count / comm.size() * comm.size());
    comm.alltoall(parts, parts);
  }
  comm.barrier();
  const auto descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}) - 4;
  const double shared = status_mib("Pss_Shmem:", "smaps_rollup");
  std::array worst{started, static_cast<double>(descriptors), static_cast<double>(comm.counter("links")),
                   status_mib("RssAnon:") - bare - static_cast<double>(count * sizeof(float)) / (1 << 20), shared};
  comm.allreduce(worst, TUTTI_MAX);
  if (comm.rank() == 0)
    std::printf("%d ranks over %s: start-up %.3f s, %.0f descriptors, %.0f links, %.1f MiB private, %.1f MiB shared\n",
                comm.size(), tutti_transport(comm.get(), 1), worst[0], worst[1], worst[2], worst[3], worst[4]);
}

}  // namespace

int main(int argc, char** argv) try {
  const int ranks = argc == 3 ? std::stoi(argv[1]) : 0;
  if (ranks < 2) throw std::runtime_error("usage: footprint RANKS MIB, with 2 ranks or more");
  const size_t count = (std::stoul(argv[2]) << 20) / sizeof(float);
  const auto start = std::chrono::steady_clock::now();
  return bench::run_ranks(ranks, [&] { run_rank(count, start); }) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "footprint: %s\n", error.what());
  return 1;
}
