#include "lib/bootstrap/bootstrap.h"

#include <unistd.h>

#include "lib/bootstrap/launcher.h"
#include "lib/bootstrap/rendezvous.h"
#include "lib/net/interfaces.h"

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
  const Launch launch = options.size && options.allgather ? Launch{} : read_launch();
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

  Meeting meeting{.rank = rank, .size = size, .hooks = hooks, .settings = settings};
  const std::string place = settings.rendezvous.empty() ? launch.rendezvous : settings.rendezvous;
  meeting.key = digest(text(launch.job, "\n", settings.secret));
  if (!place.empty()) {
    const Resolved found = resolve(place);
    for (const IpAddress& address : found.addresses) meeting.addresses.emplace_back(address);
    // A host's name for itself often resolves to an address that only it can reach.
    const uint16_t port = found.addresses[0].port;
    if (!found.literal) meeting.listen_at = {Address(IpAddress{AF_INET6, port}), Address(IpAddress{AF_INET, port})};
  } else if (launch.spans_hosts) {
    fail(TUTTI_ERR_SETTING, "the job spans hosts; set TUTTI_RENDEZVOUS to host:port of rank 0, or use tutti_init_mpi");
  } else {
    static std::atomic<int> inits{0};
    meeting.addresses.emplace_back(text("tutti-", geteuid(), "-", short_digest(launch.local_job), "-", inits++));
  }
  if (meeting.listen_at.empty()) meeting.listen_at = meeting.addresses;
  return rank == 0 ? host_rendezvous(meeting) : join_rendezvous(meeting);
}

}  // namespace tutti::core
