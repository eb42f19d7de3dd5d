// What a program can have many of, at 1, 10 and 100 times the usual number. Each row is a new job, and gives the worse
// of two ranks: the time to make and use one of the things, the time of an 8-byte allreduce while they all exist, the
// memory that they hold, and what is left after them. Times are medians of five rounds.
//
//   [TUTTI_TRANSPORT=tcp] scaling [THING]
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <deque>
#include <tutti/tutti.hpp>
#include <vector>

#include "bench/forked.h"

namespace {

using tutti::Communicator;
using Pause = std::function<void()>;  // called while all the things exist

constexpr std::array kPair{0, 1};

void wait_for_all(std::vector<tutti::Request>& requests) {
  for (tutti::Request& request : requests) request.wait();
}

void unreceived_messages(Communicator& comm, int count, const Pause& pause) {
  std::array<int64_t, 1> sent{}, got{};
  std::vector<tutti::Request> sends(count);
  for (int tag = 0; tag < count; ++tag) sends[tag] = comm.start_send(sent, 1 - comm.rank(), tag);
  pause();
  for (int tag = count - 1; tag >= 0; --tag) comm.recv(got, 1 - comm.rank(), tag);
  wait_for_all(sends);
}

void pending_receives(Communicator& comm, int count, const Pause& pause) {
  std::vector<std::array<int64_t, 1>> words(count + 1);
  std::vector<tutti::Request> receives(count);
  for (int tag = 0; tag < count; ++tag) receives[tag] = comm.start_recv(words[tag], 1 - comm.rank(), tag);
  pause();
  for (int tag = count - 1; tag >= 0; --tag) comm.send(words.back(), 1 - comm.rank(), tag);
  wait_for_all(receives);
}

void used_tags(Communicator& comm, int count, const Pause& pause) {
  std::array<int64_t, 1> word{};
  for (int tag = 0; tag < count; ++tag) {
    comm.send(word, 1 - comm.rank(), tag);
    comm.recv(word, 1 - comm.rank(), tag);
  }
  pause();
}

void running_collectives(Communicator& comm, int count, const Pause& pause) {
  std::vector<std::array<float, 1>> words(count);
  std::vector<tutti::Request> calls(count);
  for (int index = 0; index < count; ++index) calls[index] = comm.start_allreduce(words[index]);
  pause();
  wait_for_all(calls);
}

void persistent_requests(Communicator& comm, int count, const Pause& pause) {
  std::array<float, 1> word{};
  std::vector<tutti::Request> calls(count);
  for (tutti::Request& call : calls) (call = comm.plan_allreduce(word)).start(), call.wait();
  pause();
}

// Each is used a hundred times, in turn, and the calls are as short as so many sizes allow.
void call_sizes(Communicator& comm, int count, const Pause& pause) {
  std::vector<uint8_t> data(count);
  for (int call = 0; call < 100 * count; ++call) comm.allreduce(std::span(data).first(1 + call % count));
  pause();
}

void subsets(Communicator& comm, int count, const Pause& pause) {
  std::deque<Communicator> made;
  while (std::ssize(made) < count) made.push_back(comm.subset(kPair));
  pause();
}

void used_communicators(Communicator& comm, int count, const Pause& pause) {
  std::deque<Communicator> made;
  while (std::ssize(made) < count) made.emplace_back(comm.dup()).barrier();
  pause();
}

void registered_regions(Communicator& comm, int count, const Pause& pause) {
  constexpr size_t kBytes = 32 << 10;
  std::vector<uint8_t> data(kBytes + count);
  std::deque<tutti::Registration> regions;
  for (int index = 0; index < count; ++index) {
    const auto part = std::span(data).subspan(index, kBytes);
    regions.emplace_back(part);
    comm.allreduce(part);
  }
  pause();
}

void allocated_buffers(Communicator& comm, int count, const Pause& pause) {
  std::deque<tutti::Buffer<uint8_t>> buffers;
  while (std::ssize(buffers) < count) comm.allreduce(buffers.emplace_back(32 << 10));
  pause();
}

// The other ranks have each exchanged a message with the two, and are asleep.
void idle_links(Communicator& /*comm*/, int /*count*/, const Pause& pause) { pause(); }

struct Thing {
  const char* name;
  int usual;
  void (*have)(Communicator&, int, const Pause&);
};
constexpr std::array kThings{Thing{"unreceived-messages", 1000, unreceived_messages},
                             Thing{"pending-receives", 1000, pending_receives},
                             Thing{"used-tags", 2000, used_tags},
                             Thing{"running-collectives", 1000, running_collectives},
                             Thing{"persistent-requests", 100, persistent_requests},
                             Thing{"call-sizes", 20, call_sizes},
                             Thing{"subsets", 100, subsets},
                             Thing{"used-communicators", 100, used_communicators},
                             Thing{"registered-regions", 100, registered_regions},
                             Thing{"allocated-buffers", 100, allocated_buffers},
                             Thing{"idle-links", 2, idle_links}};

template <class Work>
double median_seconds(Work work) {
  std::array<double, 5> rounds{};
  std::ranges::generate(rounds, work);
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

double allreduce_seconds(Communicator& comm) {
  constexpr int kCalls = 2000;
  std::array<double, 1> word{};
  comm.allreduce(word);
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kCalls; ++call) comm.allreduce(word);
  return bench::seconds_since(start) / kCalls;
}

double memory_mib() {
  malloc_trim(0);
  return bench::status_mib("VmRSS:");
}

void measure(Communicator& comm, const Thing& thing, int count) {
  allreduce_seconds(comm);
  const double before = memory_mib();
  double beside = 0, held = 0;
  thing.have(comm, count, [&] {
    held = memory_mib() - before;
    beside = median_seconds([&] { return allreduce_seconds(comm); });
  });
  const double each = median_seconds([&] {
    comm.barrier();
    const auto start = std::chrono::steady_clock::now();
    thing.have(comm, count, [] {});
    return bench::seconds_since(start) / count;
  });
  std::array worst{each * 1e6, beside * 1e6, held, memory_mib() - before};
  comm.allreduce(worst, TUTTI_MAX);
  if (comm.rank() == 0)
    std::printf("%-20s %7d %9.2f %13.2f %9.1f %9.1f\n", thing.name, count, worst[0], worst[1], worst[2], worst[3]);
}

void run_rank(const Thing& thing, int count) {
  Communicator job;
  std::array<int, 1> word{};
  if (job.rank() >= 2) {
    for (const int rank : kPair) job.send(word, rank);
    return job.recv(word, 0);
  }
  for (int rank = 2; rank < job.size(); ++rank) job.recv(word, rank);
  bench::bind_to_core(job.rank());
  Communicator pair = job.subset(kPair);
  usleep(job.size() * 5000);  // until the others sleep
  measure(pair, thing, count);
  for (int rank = 2; job.rank() == 0 && rank < job.size(); ++rank) job.send(word, rank);
}

}  // namespace

int main(int argc, char** argv) {
  const rlimit cap{size_t{2} << 30, size_t{2} << 30};
  setrlimit(RLIMIT_DATA, &cap);
  const std::string_view only = argc > 1 ? argv[1] : "";
  if (argc > 2 || (argc == 2 && !std::ranges::count(kThings, only, &Thing::name))) {
    std::fputs("usage: scaling [THING], where a THING is one of:\n", stderr);
    for (const Thing& thing : kThings) std::fprintf(stderr, "  %s\n", thing.name);
    return 2;
  }
  std::printf("%-20s %7s %9s %13s %9s %9s\n", "thing", "number", "us each", "us allreduce", "MiB held", "MiB left");
  for (const Thing& thing : kThings) {
    for (const int factor : {1, 10, 100}) {
      const int count = factor * thing.usual, ranks = thing.have == idle_links ? 2 + count : 2;
      if ((only.empty() || only == thing.name) && !bench::run_ranks(ranks, [&] { run_rank(thing, count); })) return 1;
    }
  }
}
