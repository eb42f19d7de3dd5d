// Rounds of the bootstrap in which a failure of one rank becomes a failure of all.
#pragma once

#include <cstring>

#include "lib/bootstrap/bootstrap.h"
#include "lib/net/crypto.h"

namespace tutti::core {

template <size_t kSize>
std::array<char, kSize> fixed(std::string_view value) {
  std::array<char, kSize> result{};
  value.copy(result.data(), kSize - 1);
  return result;
}

template <size_t kSize>
std::string unfixed(const std::array<char, kSize>& value) {
  return {value.data(), strnlen(value.data(), kSize)};
}

class Rounds {
 public:
  Rounds(Bootstrap& bootstrap, std::optional<Error> trouble) : bootstrap_(bootstrap), trouble_(std::move(trouble)) {}

  template <class Work>
  void attempt(Work work) {
    try {
      if (!trouble_) work();
    } catch (const std::exception&) {
      trouble_ = current_error();
    }
  }

  template <class Record>
  std::vector<Record> gather(const Record& mine) {
    std::vector<Record> all(bootstrap_.size());
    try {
      bootstrap_.allgather(bytes_of(mine)).copy(reinterpret_cast<char*>(all.data()), all.size() * sizeof mine);
    } catch (const Error&) {
      if (trouble_) throw Error(*trouble_);
      throw;
    }
    return all;
  }

  std::string text_of(int rank, const std::string& mine) { return unfixed(gather(fixed<1024>(mine))[rank]); }

  template <class Record>
  std::vector<Record> gather_status(Record mine) {
    mine.status = trouble_ ? trouble_->status() : TUTTI_OK;
    return gather(mine);
  }

  template <class Record>
  std::vector<Record> unless_failed(std::vector<Record> all) {
    const auto first = std::ranges::find_if(all, [](const Record& one) { return one.status != TUTTI_OK; });
    if (first == all.end()) return all;
    const auto rank = static_cast<int>(first - all.begin());
    const std::string why = text_of(rank, trouble_ ? trouble_->what() : "");
    if (trouble_) throw Error(*trouble_);
    fail(first->status, "rank ", rank, " cannot start: ", why);
  }

 private:
  Bootstrap& bootstrap_;
  std::optional<Error> trouble_;
};

// The first round. `piped` says that the tuning file is a pipe, which only rank 0 has read.
void compare_versions_and_settings(Rounds& rounds, const Settings& settings, const plan::Costs& costs, bool piped);

}  // namespace tutti::core
