#include "tests/support/world.h"

#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <thread>

namespace support {
namespace {

struct Table {
  struct Round {
    std::string shares;
    int given = 0;
  };
  int size;
  bool deserted = false;  // by a rank that could not start
  std::mutex mutex{};
  std::condition_variable changed{};
  std::map<int, Round> rounds{};
};

struct Member {
  Table& table;
  int rank, round = 0;
};

int allgather(const void* mine, void* all, size_t bytes, void* context) {
  Member& member = *static_cast<Member*>(context);
  Table& table = member.table;
  std::unique_lock lock(table.mutex);
  Table::Round& round = table.rounds[member.round++];
  round.shares.resize(bytes * table.size);
  std::memcpy(round.shares.data() + member.rank * bytes, mine, bytes);
  if (++round.given == table.size) table.changed.notify_all();
  table.changed.wait_for(lock, std::chrono::seconds(120), [&] { return round.given == table.size || table.deserted; });
  if (round.given != table.size) return 1;
  round.shares.copy(static_cast<char*>(all), round.shares.size());
  return 0;
}

}  // namespace

void in_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

World::World(int size, const std::string& settings, const Configure& configure, decltype(tutti_init)* init)
    : comms_(size), errors_(size) {
  Table table{size};
  in_threads(size, [&](int rank) {
    Member member{table, rank};
    tutti_options options = TUTTI_OPTIONS_INIT;
    options.rank = rank;
    options.size = size;
    options.allgather = allgather;
    options.allgather_context = &member;
    std::string mine = "TUTTI_TIMEOUT=30s;" + settings;
    if (configure) configure(rank, options, mine);
    options.settings = mine.c_str();
    if (init(&options, &comms_[rank]) == TUTTI_OK) return;
    errors_[rank] = tutti_last_error();
    const std::lock_guard lock(table.mutex);
    table.deserted = true;
    table.changed.notify_all();
  });
}

World::~World() {
  for (tutti_comm* comm : comms_) tutti_destroy(comm);
}

void World::run(const std::function<void(tutti_comm*, int)>& body) {
  for (const std::string& error : errors_)
    if (!error.empty()) throw std::runtime_error(error);
  in_threads(size(), [&](int rank) { body(comms_[rank], rank); });
}

World::Configure on_hosts(const std::string& hosts) {
  return [hosts](int rank, tutti_options& /*options*/, std::string& settings) {
    settings += ";TUTTI_HOST_ID=" + hosts.substr(rank, 1);
  };
}

uint64_t counter(tutti_comm* comm, const char* name) {
  uint64_t value = 0;
  if (tutti_counter(comm, name, &value) != TUTTI_OK) throw std::runtime_error(tutti_last_error());
  return value;
}

}  // namespace support
