#include "python/extension/store_bootstrap.h"

#include <random>
#include <thread>

#include "python/extension/errors.h"

namespace tutti::pytorch {
namespace {

using namespace std::chrono_literals;

template <class Record>
std::string bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

}  // namespace

uint64_t draw_nonce() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

StoreBootstrap::StoreBootstrap(c10d::Store& store, int rank, int size, Timeout timeout)
    : store_(store), rank_(rank), size_(size), timeout_(timeout), nonce_(draw_nonce()) {}

int StoreBootstrap::allgather(const void* mine, void* all, size_t bytes, void* bootstrap) {
  auto& self = *static_cast<StoreBootstrap*>(bootstrap);
  try {
    const std::string own = bytes_of(self.nonce_).append(static_cast<const char*>(mine), bytes);
    const std::string shares = self.rank_ == 0 ? self.gather(own) : self.contribute(own);
    const size_t share = sizeof(Stamp) + own.size();
    for (int rank = 0; rank < self.size_; ++rank)
      shares.copy(static_cast<char*>(all) + rank * bytes, bytes, (rank + 1) * share - bytes);
    return 0;
  } catch (...) {
    self.error_ = std::current_exception();
    return 1;
  }
}

void StoreBootstrap::throw_if_failed() const {
  if (error_) std::rethrow_exception(error_);
}

std::string StoreBootstrap::gather(const std::string& mine) {
  stamp_.host = nonce_;
  const std::string stamp = bytes_of(stamp_);
  if (stamp_.round == 0) write("host", stamp);
  std::string all = stamp + mine;
  for (int rank = 1; rank < size_; ++rank) {
    std::string share;
    while (!(share = read(std::to_string(rank))).starts_with(stamp)) pause(rank);
    TORCH_CHECK_WITH(DistBackendError, share.size() == stamp.size() + mine.size(), "tutti: rank ", rank,
                     " runs another version of Tutti");
    all += share;
    last_news_ = std::chrono::steady_clock::now();
  }
  write("all", all);
  ++stamp_.round;
  write("host", bytes_of(stamp_));
  return all;
}

std::string StoreBootstrap::contribute(const std::string& mine) {
  std::string seen, posted;
  for (;; pause()) {
    const std::string host = read("host");
    if (host.size() != sizeof(Stamp) || host == std::exchange(seen, host)) continue;
    last_news_ = std::chrono::steady_clock::now();
    if (!posted.empty()) {
      std::string all = read("all");
      if (all.size() == size_ * posted.size() && all.compare(rank_ * posted.size(), posted.size(), posted) == 0) {
        ++stamp_.round;
        return all;
      }
    }
    if (stamp_.round == 0) std::memcpy(&stamp_.host, host.data(), sizeof stamp_.host);
    posted = bytes_of(stamp_) + mine;
    write(std::to_string(rank_), posted);
  }
}

int StoreBootstrap::absent_rank() {
  if (read("host") != bytes_of(stamp_)) return 0;
  for (int rank = 1; rank < size_; ++rank)
    if (!read(std::to_string(rank)).starts_with(bytes_of(stamp_))) return rank;
  return 0;
}

// The store's own wait would be deaf to Ctrl-C, and would not say who is missing.
void StoreBootstrap::pause(int absent) {
  if (run_signal_handlers()) check(TUTTI_OK);
  const auto now = std::chrono::steady_clock::now();
  waited_ += std::min<std::chrono::nanoseconds>(now - std::exchange(looked_, now), 500ms);  // more is a suspension
  TORCH_CHECK_WITH(DistBackendError, timeout_ <= 0ms || std::chrono::floor<Timeout>(waited_) < timeout_, "tutti: rank ",
                   absent < 0 ? absent_rank() : absent, " did not join the group within the timeout of ",
                   timeout_.count(), " ms");
  std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>((now - last_news_) / 4, 200us, 50ms));
}

// A store that is written in Python may lack check(). Others log a complaint about every wait that times out.
std::string StoreBootstrap::read(const std::string& key) {
  const std::string name = "tutti/" + key;
  try {
    if (can_check_ && !store_.check({name})) return {};
  } catch (const c10::DistError&) {
    throw;
  } catch (const std::exception&) {
    can_check_ = false;
  }
  try {
    if (!can_check_) store_.wait({name}, 200ms);
  } catch (const std::exception&) {
    return {};
  }
  return store_.get_to_str(name);
}

void StoreBootstrap::write(const std::string& key, const std::string& value) { store_.set("tutti/" + key, value); }

}  // namespace tutti::pytorch
