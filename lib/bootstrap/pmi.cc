// The PMI-1 wire protocol, which Hydra, Flux and srun --mpi=pmi2 all speak: a line of key=value words, and one in
// reply. Their client libraries differ, and each would finalize a connection that an MPI still needs.
#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "lib/base/parse.h"
#include "lib/bootstrap/store.h"
#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

constexpr size_t kLongestLine = 4096;
constexpr Duration kTimeToReply = 30s, kTimeToPart = 2s;

class Pmi final : public Store {
 public:
  explicit Pmi(InitDeadline& deadline) : shared_(std::getenv("PMI_FD") != nullptr) {
    if (shared_)
      borrow_socket();
    else
      call_port(deadline);
    ask("init pmi_version=1 pmi_subversion=1", "response_to_init", deadline);
    space_ = ask("get_my_kvsname", "my_kvsname", deadline)["kvsname"];
  }

  std::string broadcast(const std::string& value, InitDeadline& deadline) override {
    if (!std::exchange(in_barrier_, true)) {
      if (rank_ == 0) ask(text("put kvsname=", space_, " key=", kKey, " value=", value), "put_result", deadline);
      send("barrier_in");
    }
    while (!line_arrives(deadline.hooks.nap())) keep_waiting(deadline);
    take_reply("barrier_out");
    std::string root = ask(text("get kvsname=", space_, " key=", kKey), "get_result", deadline)["value"];
    // Hydra lets an MPI start on the same connection later. Slurm would leave it waiting, where this makes it fail.
    if (!shared_ || (std::getenv("PMI_JOBID") && !std::getenv("MPI_LOCALNRANKS"))) part();
    return root;
  }

  // Hydra ends a job if a rank that has spoken to it exits without this, and closes the connection after it.
  void part() noexcept try {
    if (!socket_ || born_ != fork_depth || (shared_ && mpi_has_started())) return;
    InitDeadline deadline{{}, kTimeToPart, kForever};
    ask("finalize", "finalize_ack", deadline);
    socket_ = {};
  } catch (const std::exception&) {  // the launcher has gone first
  }

 private:
  using Words = std::map<std::string, std::string>;

  template <class... Pieces>
  [[noreturn]] static void refuse(const Pieces&... why) {
    fail(TUTTI_ERR_SETTING, "cannot meet through the launcher's PMI: ", text(why...),
         "; use tutti_init_mpi, or set TUTTI_RENDEZVOUS to host:port of rank 0");
  }

  static int number(const char* what, std::string_view value) {
    const auto parsed = parse_integer(value, 0, INT32_MAX);
    if (!parsed) refuse(what, " is \"", value, "\", which is not a number");
    return static_cast<int>(*parsed);
  }
  static int variable(const char* name) {
    const char* value = std::getenv(name);
    return number(name, value ? value : "");
  }

  // The number may have come to mean something else, if a wrapper or MPI_Finalize has closed it.
  void borrow_socket() {
    const int inherited = variable("PMI_FD");
    rank_ = variable("PMI_RANK");
    size_ = variable("PMI_SIZE");
    int family = 0;
    socklen_t size = sizeof family;
    if (getsockopt(inherited, SOL_SOCKET, SO_DOMAIN, &family, &size) != 0 || family != AF_UNIX)
      refuse("PMI_FD is ", inherited, ", which MPI_Finalize or a wrapper has closed");
    socket_ = Descriptor("copy the launcher's socket", [&] { return fcntl(inherited, F_DUPFD_CLOEXEC, 0); });
  }

  void call_port(InitDeadline& deadline) {
    if (mpi_has_started()) refuse("under mpiexec -pmi-port it has one connection for each rank, and MPI holds that");
    const char* port = std::getenv("PMI_PORT");
    const Endpoint launcher = parse_endpoint("PMI_PORT", port ? port : "");
    std::string why;
    std::vector<IpAddress> addresses = look_up(launcher.host, why);
    for (IpAddress& address : addresses) address.port = launcher.port;
    socket_ = first_to_answer(addresses, kTimeToReply);
    if (!socket_) refuse("nothing answers at PMI_PORT=", port);
    ask(text("initack pmiid=", variable("PMI_ID")), "initack", deadline);
    Words facts;
    for (int line = 0; line < 3; ++line) facts.merge(reply("set", deadline));
    rank_ = number("its rank", facts["rank"]);
    size_ = number("its size", facts["size"]);
  }

  void send(const std::string& command) const {
    const std::string line = "cmd=" + command + "\n";
    if (::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) closed();
  }

  [[noreturn]] static void closed() {
    refuse("it has closed the connection, as it does once MPI or an earlier program of this task has finished with it");
  }

  // Reads no further than the line's end, and leaves the socket's flags alone: it may be an MPI's too.
  bool line_arrives(Duration longest) {
    pollfd readable{socket_.get(), POLLIN};
    wait_for({&readable, 1}, longest);
    for (char letter = 0; line_.size() < kLongestLine; line_ += letter) {
      const ssize_t got = recv(socket_.get(), &letter, 1, MSG_DONTWAIT);
      if (got < 0 && errno == EAGAIN) return false;
      if (got <= 0) closed();
      if (letter == '\n') return true;
    }
    refuse("its reply has no end");
  }

  Words take_reply(std::string_view expected) {
    const std::string line = std::exchange(line_, {});
    Words words;
    for (const std::string_view word : split(line, ' '))
      if (const size_t equals = word.find('='); equals != std::string_view::npos)
        words.emplace(word.substr(0, equals), word.substr(equals + 1));
    if (words["cmd"] != expected || (words.contains("rc") && words["rc"] != "0"))
      refuse("it said \"", line.substr(0, 100), "\" where ", expected, " was due");
    return words;
  }

  // Not to be interrupted, as the reply would be left for the next to ask.
  Words reply(std::string_view expected, const InitDeadline& deadline) {
    const Duration limit = std::clamp(deadline.timeout, kTimeToPart, kTimeToReply);
    for (const Time end = awake_time() + limit; !line_arrives(deadline.hooks.nap());)
      if (awake_time() > end) refuse("no ", expected, " came within ", duration_text(limit));
    return take_reply(expected);
  }

  Words ask(const std::string& command, std::string_view expected, const InitDeadline& deadline) {
    send(command);
    return reply(expected, deadline);
  }

  const bool shared_;
  const unsigned born_ = fork_depth;
  Descriptor socket_;
  std::string space_, line_;
  bool in_barrier_ = false;
};

}  // namespace

Store& pmi_store(InitDeadline& deadline) {
  static Pmi* const store = new Pmi(deadline);
  [[maybe_unused]] static const int registered = std::atexit([] { store->part(); });
  return *store;
}

}  // namespace tutti::core
