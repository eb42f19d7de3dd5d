#include "tests/faults/calls.h"

#include <unistd.h>

#include <array>
#include <map>
#include <utility>

#include "tests/support/reference.h"

namespace faults {
namespace {

using namespace support;

int index_of(const std::string& word, const char* (*name)(int)) {
  for (int index = 0; name(index); ++index)
    if (word == name(index)) return index;
  throw std::runtime_error("unknown word " + word);
}

const char* call_name(int index) {
  return std::array<const char*, 10>{"barrier",   "broadcast", "allreduce", "reduce", "reduce_scatter",
                                     "allgather", "alltoall",  "gather",    "scatter"}
      .at(index);
}

const char* memory_name(int index) {
  return std::array<const char*, 5>{"plain", "registered", "allocated", "mixed"}.at(index);
}

// The same call but for one thing that matters to it.
Case altered(Case what, int size, uint64_t choice) {
  const bool rooted = what.call == Call::broadcast || what.call == Call::reduce || what.call == Call::gather ||
                      what.call == Call::scatter;
  const tutti_op other_op = what.op == TUTTI_MAX ? TUTTI_MIN : TUTTI_MAX;
  if (what.call == Call::barrier)
    what.call = Call::allreduce;
  else if (choice % 5 == 0)
    what.call = static_cast<Call>((static_cast<int>(what.call) + 1 + choice / 5 % 8) % 9), what.varied = false;
  else if (choice % 5 == 1 && rooted)
    what.root = (what.root + 1) % size;
  else if (choice % 5 == 2 && reduces(what.call) && has_meaning(what.dtype, other_op))
    what.op = other_op;
  else if (choice % 5 == 3 && !what.varied)
    what.count = choice / 5 % 2 && what.count ? what.count / 2 : what.count * 2 + 1;
  else
    what.dtype = what.dtype == TUTTI_INT32 ? TUTTI_UINT32 : TUTTI_INT32, what.op = TUTTI_SUM;
  return what;
}

tutti_status finish(tutti_request* request, bool polled) {
  for (int done = 0; polled; usleep(1000))
    if (const tutti_status status = tutti_test(request, &done); done || status != TUTTI_OK) return status;
  return tutti_wait(request);
}

}  // namespace

tutti_status Calls::run(tutti_comm* comm, const Case& what, const std::string& form, long times) {
  auto trial = std::make_unique<Trial>(comm, what);
  tutti_status status = TUTTI_OK;
  for (long time = 0; time < times && status == TUTTI_OK; ++time) {
    status = trial->request() ? tutti_start(trial->request())
                              : trial->start(form == "blocking" ? Form::blocking : Form::nonblocking);
    if (status == TUTTI_OK && trial->request()) status = finish(trial->request(), form == "polled");
  }
  if (status == TUTTI_OK) {
    if (const std::string wrong = trial->verify(); !wrong.empty()) throw std::runtime_error(wrong);
    return status;
  }
  if (!trial->within_bounds()) throw std::runtime_error(what.describe() + " wrote outside its output");
  if (!failed_) {
    trial->overwrite();
    left_as_ = trial->snapshot();
    failed_ = std::move(trial);
  }
  return status;
}

tutti_status Calls::make(tutti_comm* comm, std::istream& words) {
  if (!comm) return TUTTI_ERR_ARGUMENT;
  std::map<std::string, std::string> given{{"count", "1"},      {"type", "float32"},  {"op", "sum"},  {"root", "0"},
                                           {"memory", "mixed"}, {"form", "blocking"}, {"times", "1"}, {"varied", "0"}};
  std::string call;
  words >> call;
  for (std::string name; std::getline(words >> std::ws, name, '=');) words >> given.at(name);
  const Case what{.call = static_cast<Call>(index_of(call, call_name)),
                  .count = std::stoul(given["count"]),
                  .dtype = index_of(given["type"], tutti_dtype_name),
                  .op = index_of(given["op"], tutti_op_name),
                  .root = std::stoi(given["root"]),
                  .varied = given["varied"] == "1",
                  .memory = static_cast<Memory>(index_of(given["memory"], memory_name))};
  return run(comm, what, given["form"], std::stol(given["times"]));
}

tutti_status Calls::make_random(tutti_comm* comm, uint64_t seed, int cases, size_t most_bytes, int misled,
                                int culprit) {
  if (!comm) return TUTTI_ERR_ARGUMENT;
  std::mt19937_64 random(seed);
  for (int index = 0; index < cases; ++index) {
    Case what = random_case(random, tutti_size(comm), most_bytes);
    const uint64_t choice = random();
    if (choice % 2) what.memory = Memory::allocated;
    // Repeats keep a rank inside the library, where a fault has the most to disturb.
    const long times = what.in_place || index == misled ? 1 : 1 + static_cast<long>(choice / 2 % 8);
    if (index == misled && tutti_rank(comm) == culprit) what = altered(what, tutti_size(comm), choice >> 8);
    const char* form = scramble(choice + tutti_rank(comm)) % 3 ? "blocking" : "waited";
    if (const tutti_status status = run(comm, what, form, times)) return status;
  }
  return TUTTI_OK;
}

void Calls::check_untouched() {
  const auto failed = std::move(failed_);
  if (failed && failed->snapshot() != std::exchange(left_as_, {}))
    throw std::runtime_error("a buffer was written after its call had failed");
}

}  // namespace faults
