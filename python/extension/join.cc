#include "python/extension/join.h"

#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "python/extension/errors.h"

namespace tutti::pytorch {
namespace {

struct Meeting {
  c10d::Store& store;
  int rank, size;
  std::chrono::milliseconds timeout;
  int rounds = 0;
  std::exception_ptr error{};

  // The store's own wait would be deaf to Ctrl-C, and would not say who is missing.
  void await(const std::vector<std::string>& keys) const {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    for (auto pause = 200us; !store.check(keys); pause = std::min<decltype(pause)>(2 * pause, 50ms)) {
      if (run_signal_handlers()) check(TUTTI_OK);
      if (timeout > 0ms && std::chrono::ceil<decltype(timeout)>(std::chrono::steady_clock::now() - start) > timeout)
        for (int peer = 0; peer < size; ++peer)
          TORCH_CHECK_WITH(DistBackendError, store.check({keys[peer]}), "tutti: rank ", peer,
                           " did not join the group within ", timeout.count(), " ms");
      std::this_thread::sleep_for(pause);
    }
  }

  void allgather(const uint8_t* mine, uint8_t* all, size_t bytes) {
    const std::string round = c10::str("tutti/", rounds++, "/");
    std::vector<std::string> keys(size);
    for (int peer = 0; peer < size; ++peer) keys[peer] = c10::str(round, peer);
    store.set(keys[rank], std::vector(mine, mine + bytes));
    await(keys);
    for (const auto& part : store.multiGet(keys)) {
      TORCH_CHECK_WITH(DistBackendError, part.size() == bytes, "tutti: the store holds the keys of another job");
      all = std::copy(part.begin(), part.end(), all);
    }
    // The last reader tidies up, because a group that is made after this one is destroyed gets the same keys.
    keys.push_back(round + "readers");
    if (store.add(keys.back(), 1) == size)
      for (const std::string& key : keys) store.deleteKey(key);
  }
};

int allgather(const void* mine, void* all, size_t bytes, void* context) {
  auto& meeting = *static_cast<Meeting*>(context);
  try {
    meeting.allgather(static_cast<const uint8_t*>(mine), static_cast<uint8_t*>(all), bytes);
    return 0;
  } catch (...) {
    meeting.error = std::current_exception();
    return 1;
  }
}

}  // namespace

Comm join(c10d::Store& store, int rank, int size, std::chrono::milliseconds timeout) {
  Meeting meeting{store, rank, size, timeout};
  tutti_options options = TUTTI_OPTIONS_INIT;
  options.rank = rank;
  options.size = size;
  options.allgather = allgather;
  options.allgather_context = &meeting;
  // PyTorch always gives a timeout. Its default is Tutti's too, and yields to TUTTI_TIMEOUT.
  if (timeout != kBackendDefaultTimeout) options.timeout_ms = timeout.count() > 0 ? timeout.count() : TUTTI_NO_TIMEOUT;
  options.settings = "TUTTI_PROGRESS_THREAD=1";
  options.idle = run_signal_handlers;
  CtrlC::listen();

  tutti_comm* made = nullptr;
  const tutti_status status = tutti_init(&options, &made);
  Comm comm(made, tutti_destroy);
  if (meeting.error) std::rethrow_exception(meeting.error);
  check(status);
  return comm;
}

}  // namespace tutti::pytorch
