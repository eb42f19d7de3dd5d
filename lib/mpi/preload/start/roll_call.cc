// Each rank greets rank 0 by a synchronous send. Once that is received, it knows that a verdict will come, and promises
// to wait for it. Rank 0 says yes if it has every promise. So a rank that gives up has promised nothing, and only the
// greeting could reach a rank without the preload. Under Open MPI it has a negative tag, as the messages of collectives
// do, which no receive of a program matches. Elsewhere it is sent only once rank 0 has published a name.
#include "lib/mpi/preload/start/roll_call.h"

#include <link.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>
#include <vector>

#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/start/options.h"

namespace tutti::preload {
namespace {

using namespace std::chrono_literals;

constexpr int kHiddenGreeting = -2, kGreeting = 32749, kPromise = 32750, kVerdict = 32751;
constexpr const char* kPort = "tutti";
constexpr Seconds kLeastPatience{2};  // ranks do not leave MPI_Init at once
constexpr Seconds kGrace{0.5};        // from finding the name to greeting

Seconds roll_call_time() { return std::max(options.roll_call_time, kLeastPatience); }

// While it lasts, MPI returns its errors, and Open MPI does not check arguments.
class Unchecked {
 public:
  Unchecked() {
    if (checks_) checked_ = std::exchange(*checks_, false);
    for (auto& [comm, handler] : handlers_) {
      host.Comm_get_errhandler(comm, &handler);
      host.Comm_set_errhandler(comm, host.predefined("ompi_mpi_errors_return", 0x54000001));
    }
  }
  ~Unchecked() {
    for (auto& [comm, handler] : handlers_) {
      host.Comm_set_errhandler(comm, handler);
      host.Errhandler_free(&handler);
    }
    if (checks_) *checks_ = checked_;
  }
  Unchecked(const Unchecked&) = delete;

 private:
  bool* checks_ = reinterpret_cast<bool*>(host.predefined("ompi_mpi_param_check", 0));
  bool checked_ = false;
  std::array<std::pair<Handle, Handle>, 2> handlers_{{{host.world, 0}, {host.self, 0}}};
};

// Open MPI can be built to check tags always.
bool has_hidden_tags() {
  int found = 0;
  return host.front.open_mpi &&
         host.Iprobe(host.rank, kHiddenGreeting, host.world, &found, host.no_status()) == kSuccess;
}

// Slurm's pmi2 plugin has a name service, but MPICH's client of PMI 1 takes each of its answers for a failure. MPI is
// not using their connection now, so the preload asks on it by itself.
class SlurmNames {
 public:
  // Null unless MPI speaks PMI 1 to Slurm, and cannot publish.
  static const SlurmNames* where_needed() {
    static const SlurmNames names;
    return names.socket_ < 0 ? nullptr : &names;
  }

  bool ask(const std::string& command, const std::string& service) const {
    const std::string request = "cmd=" + command + " service=" + service + " port=" + kPort + "\n";
    if (send(socket_, request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request)) return false;
    std::string answer;
    for (char next = 0; next != '\n';) {
      const ssize_t got = recv(socket_, &next, 1, 0);
      if (got == 0 || (got < 0 && errno != EINTR)) return false;
      if (got > 0) answer += next;
    }
    return answer.find(" info=ok") != std::string::npos;
  }

 private:
  SlurmNames() {
    const char *socket = std::getenv("PMI_FD"), *job = std::getenv("PMI_JOBID");
    if (!socket || !job || !std::getenv("SLURM_STEP_ID") || may_speak_pmi2()) return;
    const std::string trial = "tutti-trial-" + std::to_string(host.rank) + "-" + job;
    if (host.Publish_name(trial.c_str(), host.null_info, kPort) == kSuccess)
      host.Unpublish_name(trial.c_str(), host.null_info, kPort);
    else
      socket_ = static_cast<int>(std::strtol(socket, nullptr, 10));
  }

  static bool may_speak_pmi2() {
    for (const char* variable : {"PMI_VERSION", "MPIR_CVAR_PMI_VERSION", "MPICH_PMI_VERSION"})
      if (const char* version = std::getenv(variable); version && *version != '1') return true;
    const auto is_pmi2 = [](dl_phdr_info* library, size_t /*size*/, void* /*context*/) -> int {
      return std::strstr(library->dlpi_name, "libpmi2") != nullptr;
    };
    return dl_iterate_phdr(is_pmi2, nullptr);
  }

  int socket_ = -1;
};

// A rank's entry in the launcher's name service, which may serve other jobs too.
class Name {
 public:
  explicit Name(int rank) : text_("tutti-" + std::to_string(rank) + "-of-" + std::to_string(host.size)) {
    for (const char* variable : {"PMIX_NAMESPACE", "PMI_JOBID"})
      if (const char* job = std::getenv(variable)) text_ += "-" + std::to_string(std::hash<std::string_view>{}(job));
  }
  bool publish() const {
    if (const auto* slurm = SlurmNames::where_needed()) return slurm->ask("publish_name", text_);
    return host.Publish_name(text_.c_str(), host.null_info, kPort) == kSuccess || found();
  }
  void unpublish() const {
    if (const auto* slurm = SlurmNames::where_needed()) return void(slurm->ask("unpublish_name", text_));
    host.Unpublish_name(text_.c_str(), host.null_info, kPort);
  }
  bool found() const {
    if (const auto* slurm = SlurmNames::where_needed()) return slurm->ask("lookup_name", text_);
    std::array<char, 2048> port{};
    return host.Lookup_name(text_.c_str(), host.null_info, port.data()) == kSuccess;
  }

 private:
  std::string text_;
};

class Deadline {
 public:
  explicit Deadline(Seconds longest) : longest_(longest) {}

  // False if the request is still pending when nothing has completed for too long.
  bool await(Handle& request) {
    for (int done = 0;; std::this_thread::yield()) {
      host.Test(&request, &done, host.no_status());
      const auto now = std::chrono::steady_clock::now();
      passed_ = passed_ || (!done && now - last_ > longest_);
      if (done) last_ = now;
      if (done || passed_) return done;
    }
  }

 private:
  Seconds longest_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  bool passed_ = false;
};

void name_missing(const std::vector<int>& ranks) {
  constexpr size_t kMostNamed = 8;
  std::string names;
  for (size_t index = 0; index < std::min(ranks.size(), kMostNamed); ++index)
    names += (index ? ", rank " : "rank ") + std::to_string(ranks[index]);
  if (ranks.size() > kMostNamed) names += " and " + std::to_string(ranks.size() - kMostNamed) + " more";
  warn("leaving this job to MPI: " + names + " did not answer after MPI_Init; every rank needs the preload");
}

// A lookup that fails does not say why, so after a while this rank tries whether names can be published at all.
bool find_rank_0() {
  constexpr auto kLongestPause = 128ms;
  const Name wanted(0), own(host.rank);
  const auto start = std::chrono::steady_clock::now();
  for (std::chrono::microseconds pause = 250us; !wanted.found(); std::this_thread::sleep_for(pause)) {
    if (std::chrono::steady_clock::now() - start > roll_call_time()) return name_missing({0}), false;
    if (pause == kLongestPause || (pause *= 2) < kLongestPause) continue;
    if (!own.publish()) return false;
    own.unpublish();
  }
  return true;
}

bool answer_rank_0(bool hidden) {
  if (!hidden && !find_rank_0()) return false;
  Handle greeting = 0;
  host.Issend(nullptr, 0, host.byte, 0, hidden ? kHiddenGreeting : kGreeting, host.world, &greeting);
  if (!Deadline(roll_call_time()).await(greeting)) {
    host.Request_free(&greeting);
    name_missing({0});
    return false;
  }
  char verdict = 0;
  host.Send(nullptr, 0, host.byte, 0, kPromise, host.world);
  host.Recv(&verdict, 1, host.byte, 0, kVerdict, host.world, host.no_status());
  return verdict;
}

// Gives the ranks among these whose message came.
std::vector<int> hear(const std::vector<int>& ranks, int tag, Seconds longest) {
  std::vector<Handle> requests(ranks.size());
  for (size_t index = 0; index < ranks.size(); ++index)
    host.Irecv(nullptr, 0, host.byte, ranks[index], tag, host.world, &requests[index]);
  std::vector<int> heard;
  Deadline deadline(longest);
  for (size_t index = 0; index < ranks.size(); ++index) {
    std::array<Word, 4> status{};
    int cancelled = 0;
    if (!deadline.await(requests[index])) {
      host.Cancel(&requests[index]);
      host.Wait(&requests[index], status.data());
      host.Test_cancelled(status.data(), &cancelled);
    }
    if (!cancelled) heard.push_back(ranks[index]);
  }
  return heard;
}

// Gives the ranks that greet, after which no other will.
std::vector<int> hear_by_name(const std::vector<int>& ranks, const Name& name) {
  std::vector<int> greeted = hear(ranks, kGreeting, roll_call_time()), late;
  name.unpublish();
  std::ranges::set_difference(ranks, greeted, std::back_inserter(late));
  std::ranges::copy(hear(late, kGreeting, kGrace), std::back_inserter(greeted));
  std::ranges::sort(greeted);
  return greeted;
}

bool call_the_roll(bool hidden) {
  const Name name(0);
  if (!hidden && !name.publish()) {
    warn("leaving this job to MPI: its launcher has no name service, by which ranks learn that all have the preload");
    return false;
  }
  std::vector<int> others, missing;
  for (int rank = 1; rank < host.size; ++rank) others.push_back(rank);
  const std::vector<int> greeted =
      hidden ? hear(others, kHiddenGreeting, roll_call_time()) : hear_by_name(others, name);
  const std::vector<int> promised = hear(greeted, kPromise, roll_call_time());
  std::ranges::set_difference(others, promised, std::back_inserter(missing));
  const char verdict = missing.empty();
  if (!verdict) name_missing(missing);
  for (const int rank : greeted) host.Send(&verdict, 1, host.byte, rank, kVerdict, host.world);
  return verdict;
}

}  // namespace

bool all_ranks_answer() {
  if (host.size == 1) return true;
  const Unchecked unchecked;
  return host.rank == 0 ? call_the_roll(has_hidden_tags()) : answer_rank_0(has_hidden_tags());
}

}  // namespace tutti::preload
