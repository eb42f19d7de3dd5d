// A rank that does what each line of its input says, and answers each with a line:
//   STATUS BEGAN ENDED CPU TEXT
// The times are seconds on the monotonic clock. The status is Tutti's, or -1 where a check has failed. job.py drives
// it.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <thread>
#include <utility>

#include "tests/faults/calls.h"
#include "tests/faults/process.h"
#include "tests/faults/wire.h"

// The linker routes the library's own use of tutti::core::version here, so that a rank can play another release.
extern "C" const char* real_version() asm("__real__ZN5tutti4core7versionEv");
extern "C" const char* played_version() asm("__wrap__ZN5tutti4core7versionEv");
const char* played_version() {
  const char* played = std::getenv("PLAYED_VERSION");
  return played ? played : real_version();
}

namespace faults {
namespace {

double seconds(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// Reads again after a signal.
bool read_line(std::string& line) {
  line.clear();
  for (char letter = 0; letter != '\n';) {
    const ssize_t got = read(STDIN_FILENO, &letter, 1);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got == 1 && letter != '\n') line += letter;
  }
  return true;
}

struct FileStore {
  std::string folder;
  int rank, size, round = 0;

  static int allgather(const void* mine, void* all, size_t bytes, void* context) {
    auto& store = *static_cast<FileStore*>(context);
    const std::string stem = store.folder + "/" + std::to_string(store.round++) + ".";
    const auto length = static_cast<std::streamsize>(bytes);
    std::ofstream(stem + std::to_string(store.rank)).write(static_cast<const char*>(mine), length);
    for (int peer = 0; peer < store.size; ++peer)
      while (!std::ifstream(stem + std::to_string(peer)).read(static_cast<char*>(all) + peer * bytes, length))
        usleep(2000);
    return 0;
  }
};

class Rank {
 public:
  Rank() { tutti_cancel_create(&cancel_); }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() {
    destroy();
    tutti_cancel_destroy(cancel_);
  }

  std::string obey(const std::string& line) {
    words_ = std::istringstream(line);
    said_.clear();
    const double began = seconds(CLOCK_MONOTONIC), cpu = seconds(CLOCK_PROCESS_CPUTIME_ID);
    tutti_status status = -1;
    try {
      status = commands_.at(next<std::string>())();
      if (status != TUTTI_OK) said_ = tutti_last_error();
    } catch (const std::exception& error) {
      said_ = error.what();
    }
    return std::to_string(status) + " " + std::to_string(began) + " " + std::to_string(seconds(CLOCK_MONOTONIC)) + " " +
           std::to_string(seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu) + " " + said_ + "\n";
  }

 private:
  template <class Word = int>
  Word next() {
    Word word{};
    words_ >> word;
    return word;
  }

  tutti_status say(std::string what) {
    said_ = std::move(what);
    return TUTTI_OK;
  }

  tutti_status start(decltype(&tutti_init) how) {
    tutti_options options = TUTTI_OPTIONS_INIT;
    options.cancel = cancel_;
    return how(&options, &comm_);
  }

  // Through a callback that uses files in a folder, so that no connection shows the ranks a route.
  tutti_status init_by_files() {
    FileStore store{next<std::string>(), std::atoi(std::getenv("TUTTI_RANK")), std::atoi(std::getenv("TUTTI_SIZE"))};
    tutti_options options = TUTTI_OPTIONS_INIT;
    options.allgather = FileStore::allgather;
    options.allgather_context = &store;
    return tutti_init(&options, &comm_);
  }

  tutti_status destroy() {
    if (other_thread_.joinable()) other_thread_.join();
    tutti_destroy(std::exchange(parent_, nullptr));
    return tutti_destroy(std::exchange(comm_, nullptr));
  }

  tutti_status later(int milliseconds, std::function<void()> action) {
    if (other_thread_.joinable()) other_thread_.join();
    other_thread_ = std::thread([milliseconds, action = std::move(action)] {
      std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
      action();
    });
    return TUTTI_OK;
  }

  tutti_status random() {
    const auto seed = next<uint64_t>();
    const int cases = next(), most_bytes = next(), misled = next(), culprit = next();
    return calls_.make_random(comm_, seed, cases, most_bytes, misled, culprit);
  }

  tutti_status message(bool sends) {
    const int peer = next();
    std::vector<char> data(next(), sends ? 'x' : 0);
    const tutti_status status = sends ? tutti_send(comm_, data.data(), data.size(), TUTTI_INT8, peer, 0)
                                      : tutti_recv(comm_, data.data(), data.size(), TUTTI_INT8, peer, 0);
    if (status == TUTTI_OK && data != std::vector<char>(data.size(), 'x')) throw std::runtime_error("a wrong message");
    return status;
  }

  tutti_status shrink() {
    tutti_comm* survivors = nullptr;
    if (const tutti_status status = tutti_shrink(comm_, &survivors)) return status;
    if (other_thread_.joinable()) other_thread_.join();
    tutti_destroy(std::exchange(comm_, survivors));
    return say(std::to_string(tutti_size(comm_)));
  }

  // Says the new size, or 0 if nobody came.
  tutti_status grow() {
    const int most = next(), wait_ms = next();
    tutti_comm* grown = nullptr;
    if (const tutti_status status = tutti_grow(comm_, nullptr, most, wait_ms, &grown)) return status;
    if (grown) tutti_destroy(std::exchange(comm_, grown));
    return say(std::to_string(grown ? tutti_size(grown) : 0));
  }

  tutti_status path(int peer) {
    std::array<char, 4096> text{};
    const tutti_status status = tutti_path(comm_, peer, text.data(), text.size(), nullptr);
    said_ = text.data();
    return status;
  }

  tutti_status counter(const std::string& name) {
    uint64_t value = 0;
    const tutti_status status = tutti_counter(comm_, name.c_str(), &value);
    said_ = std::to_string(value);
    return status;
  }

  // Their ranks at the start.
  tutti_status members() {
    const int32_t mine = std::atoi(std::getenv("TUTTI_RANK"));
    std::vector<int32_t> all(std::max(tutti_size(comm_), 1));
    const tutti_status status = tutti_allgather(comm_, &mine, all.data(), 1, TUTTI_INT32);
    for (const int32_t member : all) said_ += std::to_string(member) + " ";
    return status;
  }

  // Makes, uses and destroys communicators. With `aborts`, each is destroyed after a failure in the middle of a call.
  tutti_status churn(int times, bool aborts) {
    for (int time = 0; time < times; ++time) {
      tutti_comm* made = nullptr;
      if (const tutti_status status = tutti_split(comm_, time % 2 && tutti_rank(comm_) == 2, -time, &made))
        return status;
      const std::unique_ptr<tutti_comm, decltype(&tutti_destroy)> owner(made, tutti_destroy);
      if (aborts && tutti_rank(made) == 0) tutti_abort(made);
      const tutti_status status = Calls().make_random(made, time % 64, 1, 20000, -1, -1);
      if (status != TUTTI_OK && !(aborts && status == TUTTI_ERR_ABORTED)) return status;
    }
    return tutti_barrier(comm_);
  }

  // The child finds the communicator unusable, and destroys it. Another child then stays, doing nothing.
  tutti_status fork_children() {
    const pid_t child = fork();
    if (child == 0) _exit(tutti_barrier(comm_) == TUTTI_ERR_ARGUMENT && tutti_destroy(comm_) == TUTTI_OK ? 0 : 1);
    int status = 1;
    waitpid(child, &status, 0);
    if (status != 0) throw std::runtime_error("the child could use the communicator, or not destroy it");
    const pid_t stays = fork();
    if (stays == 0) sleep(120), _exit(0);
    return say(std::to_string(stays));
  }

  // Starts a program, without running fork handlers, or becomes it.
  tutti_status start_sleep(bool in_place) {
    std::string program = "sleep", time = "120";
    const std::array<char*, 3> arguments{program.data(), time.data(), nullptr};
    if (in_place) execvp(program.c_str(), arguments.data());
    pid_t child = 0;
    if (posix_spawnp(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ) != 0)
      throw std::runtime_error("cannot start sleep");
    return say(std::to_string(child));
  }

  tutti_comm *comm_ = nullptr, *parent_ = nullptr;
  tutti_cancel* cancel_ = nullptr;
  Calls calls_;
  std::thread other_thread_;
  std::istringstream words_;
  std::string said_;

  const std::map<std::string, std::function<tutti_status()>> commands_{
      {"init", [this] { return start(tutti_init); }},
      {"init-by-files", [this] { return init_by_files(); }},
      {"join", [this] { return start(tutti_join); }},
      {"grow", [this] { return grow(); }},
      {"destroy", [this] { return destroy(); }},
      {"call", [this] { return calls_.make(comm_, words_); }},
      {"random", [this] { return random(); }},
      {"send", [this] { return message(true); }},
      {"recv", [this] { return message(false); }},
      {"untouched", [this] { return calls_.check_untouched(), TUTTI_OK; }},
      {"split", [this] { return tutti_split(parent_ = comm_, next(), 0, &comm_); }},
      {"shrink", [this] { return shrink(); }},
      {"members", [this] { return members(); }},
      {"churn", [this] { return churn(next(), false); }},
      {"churn-aborted", [this] { return churn(next(), true); }},
      {"timeout", [this] { return tutti_set_timeout(comm_, next()); }},
      {"transport", [this] { return say(comm_ ? tutti_transport(comm_, next()) : ""); }},
      {"path", [this] { return path(next()); }},
      {"counter", [this] { return counter(next<std::string>()); }},
      {"abort-in", [this] { return later(next(), [comm = comm_] { tutti_abort(comm); }); }},
      {"break-in", [this] { return later(next(), [] { break_queue_pair(getpid()); }); }},
      {"cancel-in", [this] { return later(next(), [this] { tutti_cancel_trigger(cancel_); }); }},
      {"exit", []() -> tutti_status { std::exit(0); }},
      {"exec", [this] { return start_sleep(true); }},
      {"spawn", [this] { return start_sleep(false); }},
      {"fork", [this] { return fork_children(); }},
      {"close-stderr", [] { return close(STDERR_FILENO); }},
      {"deny", [this] { return deny(next<std::string>()), TUTTI_OK; }},
      {"signals", [this] { return start_signals(), say(std::to_string(signals_taken())); }},
      {"flip", [this] { return flip_bit_after(next()), TUTTI_OK; }},
      {"overheard", [this] { return say(overheard() ? "yes" : "no"); }},
      {"census", [this] { return say(census()); }},
  };
};

}  // namespace
}  // namespace faults

int main() {  // NOLINT(bugprone-exception-escape)
  faults::Rank rank;
  for (std::string line; faults::read_line(line);) std::cout << rank.obey(line) << std::flush;
}
