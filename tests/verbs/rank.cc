// One rank of a job of real processes, for in_guest.sh. It joins as the environment says, and exits with 0 if all is
// well.
//
//   rank random CALLS     random calls on mixed buffers
//   rank allreduce MIB    one allreduce on registered buffers, once connected; prints what the counters gain
//   rank fork             allreduces while children come and go
//   rank pages ROUNDS     allreduces on ordinary memory whose pages keep changing
//   rank sleep            rank 0 is late, and the others must not spin
//   rank outages [COMMAND PATH]...
//                         amid allreduces rank 0 runs each command, after which its path to rank 1 must come to match
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <iostream>
#include <map>
#include <numeric>
#include <regex>
#include <thread>

#include "tests/support/trial.h"
#include "tests/verbs/page_changes.h"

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

void on_changing_pages(tutti_comm* comm, int rounds) {
  require(ChangingPages(comm, 1, [](const void*, size_t) {}).run(rounds) > rounds / 2, "the buffers were not pinned");
}

void behind_a_late_rank(tutti_comm* comm) {
  require(tutti_barrier(comm));
  const std::clock_t before = std::clock();
  if (tutti_rank(comm) == 0) std::this_thread::sleep_for(2s);
  require(tutti_barrier(comm));
  require(std::clock() - before < CLOCKS_PER_SEC / 2, "a rank used the processor for a quarter of its wait");
}

// The shell's commands take the network from under calls that are in flight.
void through_outages(tutti_comm* comm, std::span<char*> stages) {
  using Clock = std::chrono::steady_clock;
  for (uint64_t seed = 0; stages.size() >= 2; stages = stages.subspan(2)) {
    const bool leads = tutti_rank(comm) == 0;
    auto command = std::async(std::launch::async, [&] { return leads ? std::system(stages[0]) : 0; });
    const auto began = Clock::now();
    std::chrono::duration<double> longest{};
    std::array<char, 4096> path{};
    for (int8_t reached = 0; !reached;) {
      const auto before = Clock::now();
      run(comm, {.count = 30000, .in_place = seed % 2 == 0, .seed = seed, .rough = true});
      ++seed;
      require(tutti_path(comm, !tutti_rank(comm), path.data(), path.size(), nullptr));
      reached =
          command.wait_for(0s) == std::future_status::ready && std::regex_search(path.data(), std::regex(stages[1]));
      require(tutti_broadcast(comm, &reached, 1, TUTTI_INT8, 0));
      longest = std::max<decltype(longest)>(longest, Clock::now() - before);
      require(Clock::now() - began < 60s, std::string("the path has stayed ") + path.data());
    }
    const std::chrono::duration<double> took = Clock::now() - began;
    std::cout << took.count() << " s after \"" << stages[0] << "\", with a longest pause of " << longest.count()
              << " s: " << path.data() << "\n";
    require(command.get() == 0, "the command failed");
    require(took < 15s, "that is more than 15 s");
  }
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string mode = count > 1 ? arguments[1] : "";
  const int amount = count == 3 ? std::stoi(arguments[2]) : 1;
  const std::map<std::string, std::function<void(tutti_comm*)>> modes{
      {"random", [&](tutti_comm* comm) { random_calls(comm, amount); }},
      {"allreduce", [&](tutti_comm* comm) { counted_allreduce(comm, static_cast<size_t>(amount) << 20); }},
      {"outages", [&](tutti_comm* comm) { through_outages(comm, std::span(arguments, count).subspan(2)); }},
      {"pages", [&](tutti_comm* comm) { on_changing_pages(comm, amount); }},
      {"fork", with_children},
      {"sleep", behind_a_late_rank}};
  require(modes.contains(mode),
          "usage: rank random CALLS | allreduce MIB | pages ROUNDS | fork | sleep | outages [COMMAND PATH]...");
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
