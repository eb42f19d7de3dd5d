#include "lib/bootstrap/bootstrap.h"

#include "lib/bootstrap/place.h"
#include "lib/bootstrap/rendezvous_client.h"
#include "lib/bootstrap/rendezvous_server.h"

namespace tutti::core {
namespace {

class Callback : public Bootstrap {
 public:
  Callback(int rank, int size, const tutti_options& options)
      : Bootstrap(rank, size), gather_(options.allgather), context_(options.allgather_context) {}

  std::string allgather(std::string_view mine) override {
    if (size() == 1) return std::string(mine);
    std::string all(mine.size() * size(), 0);
    if (const int result = gather_(mine.data(), all.data(), mine.size(), context_))
      fail(TUTTI_ERR_PEER, "the allgather callback returned ", result);
    return all;
  }

 private:
  decltype(tutti_options::allgather) gather_;
  void* context_;
};

}  // namespace

std::unique_ptr<Bootstrap> make_bootstrap(const tutti_options& options, const Settings& settings, const Hooks& hooks) {
  InitDeadline deadline{hooks, settings.timeout, settings.stall_warning, {settings.log}};
  const bool placed = options.size || (settings.size && (settings.rank || settings.size == 1));
  const Launch launch = options.size && options.allgather ? Launch{} : read_launch(placed, deadline);
  const auto given_rank = options.size ? options.rank : settings.rank ? settings.rank : launch.rank;
  const auto given_size = options.size ? options.size : settings.size ? settings.size : launch.size;
  const int rank = given_rank.value_or(0), size = given_size.value_or(1);
  if (options.allgather && size == -1)
    fail(TUTTI_ERR_ARGUMENT, "the size is -1; tutti_init_mpi needs MPI to be running, and an intracommunicator");
  if (size > 1 && !given_rank) fail(TUTTI_ERR_SETTING, "TUTTI_SIZE is ", size, ", but TUTTI_RANK is not set");
  if (size < 1 || size > kMostRanks || rank < 0 || rank >= size)
    fail(options.size ? TUTTI_ERR_ARGUMENT : TUTTI_ERR_SETTING, "there is no rank ", rank, " in a job of size ", size,
         options.size ? "" : "; check TUTTI_RANK and TUTTI_SIZE");
  if (options.allgather || size == 1) return std::make_unique<Callback>(rank, size, options);

  deadline.log.rank = rank;
  RendezvousConfig config{rank, size, deadline, settings};
  choose_place(config, launch);
  return meet(std::move(config));
}

std::unique_ptr<Bootstrap> meet(RendezvousConfig config) {
  if (config.rank == 0) return make_rendezvous_root(std::move(config));
  RendezvousDialler dialler(std::move(config));
  Channel channel = dialler.connect();
  const RendezvousConfig& met = dialler.config();
  return std::make_unique<RendezvousClient>(std::move(channel), Assignment{met.rank, met.size}, met.deadline);
}

}  // namespace tutti::core
