// One rank of a job of real processes, for in_guest.sh. It joins as the environment says, and exits with 0 if all is
// well.
//
//   rank random CALLS     random calls on mixed buffers
//   rank allreduce MIB    one allreduce on registered buffers, once connected; prints what the counters gain
//   rank fork             allreduces while children come and go
//   rank sleep            rank 0 is late, and the others must not spin
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <iostream>
#include <map>
#include <numeric>
#include <thread>

#include "tests/support/trial.h"
#include "tests/support/world.h"

using namespace support;
using namespace std::chrono_literals;

namespace {

void require(bool holds, const std::string& complaint) {
  if (!holds) throw std::runtime_error(complaint);
}
void require(tutti_status status) { require(status == TUTTI_OK, tutti_last_error()); }
void run(tutti_comm* comm, const Case& what) {
  const std::string error = Trial(comm, what).run();
  require(error.empty(), error);
}

void random_calls(tutti_comm* comm, int calls) {
  std::mt19937_64 random(1);
  for (int call = 0; call < calls; ++call) run(comm, random_case(random, tutti_size(comm), 1 << 17));
  run(comm, {.count = 1 << 18, .memory = Memory::registered});
}

// Sums `data` in place over all ranks, and checks the result.
void allreduce(tutti_comm* comm, std::vector<uint32_t>& data) {
  const uint32_t ranks = tutti_size(comm);
  std::iota(data.begin(), data.end(), tutti_rank(comm));
  require(tutti_allreduce(comm, data.data(), data.data(), data.size(), TUTTI_UINT32, TUTTI_SUM));
  for (uint32_t index = 0; index < data.size(); ++index)
    if (data[index] != index * ranks + ranks * (ranks - 1) / 2) throw std::runtime_error("a sum is wrong");
}

void counted_allreduce(tutti_comm* comm, size_t bytes) {
  std::vector<uint32_t> data(bytes / 4);
  tutti_region* region = nullptr;
  require(tutti_register(data.data(), bytes, &region));
  run(comm, {.count = 1 << 18, .memory = Memory::plain});
  std::map<std::string, uint64_t> before;
  for (int index = 0; const char* name = tutti_counter_name(index); ++index) before[name] = counter(comm, name);
  allreduce(comm, data);
  for (const auto& [name, value] : before) std::cout << name << " " << counter(comm, name.c_str()) - value << "\n";
  require(tutti_deregister(region));
}

// The child writes to its copy of a pinned buffer, deregisters it and exits. None of that may reach the parent.
void with_children(tutti_comm* comm) {
  std::vector<uint32_t> data(1 << 16);
  tutti_region* region = nullptr;
  require(tutti_register(data.data(), 4 * data.size(), &region));
  allreduce(comm, data);
  for (int round = 0; round < 3; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      std::this_thread::sleep_for(50ms);
      data.assign(data.size(), 0);
      _exit(tutti_deregister(region));
    }
    allreduce(comm, data);
    int status = 1;
    require(waitpid(child, &status, 0) == child && status == 0, "the child failed");
    allreduce(comm, data);
  }
  require(tutti_deregister(region));
}

void behind_a_late_rank(tutti_comm* comm) {
  require(tutti_barrier(comm));
  const std::clock_t before = std::clock();
  if (tutti_rank(comm) == 0) std::this_thread::sleep_for(2s);
  require(tutti_barrier(comm));
  require(std::clock() - before < CLOCKS_PER_SEC / 2, "a rank used the processor for a quarter of its wait");
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string mode = count > 1 ? arguments[1] : "";
  const int amount = count > 2 ? std::stoi(arguments[2]) : 1;
  const std::map<std::string, std::function<void(tutti_comm*)>> modes{
      {"random", [&](tutti_comm* comm) { random_calls(comm, amount); }},
      {"allreduce", [&](tutti_comm* comm) { counted_allreduce(comm, static_cast<size_t>(amount) << 20); }},
      {"fork", with_children},
      {"sleep", behind_a_late_rank}};
  require(modes.contains(mode), "usage: rank random CALLS | allreduce MIB | fork | sleep");
  tutti_comm* comm = nullptr;
  const tutti_status status = tutti_init(nullptr, &comm);
  require(status);
  const std::unique_ptr<tutti_comm, tutti_status (*)(tutti_comm*)> owner(comm, tutti_destroy);
  modes.at(mode)(comm);
  for (int peer = 0; peer < tutti_size(comm); ++peer) std::cout << "transport " << tutti_transport(comm, peer) << "\n";
} catch (const std::exception& error) {
  std::cerr << "rank: " << error.what() << "\n";
  return 1;
}
