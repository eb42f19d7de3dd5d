// What this rank and one neighbour have said, numbered, so that a connection that is reset loses and repeats nothing.
// A frame is a message after two numbers: its own, and that of the last one heard from the other side.
#pragma once

#include <cstring>
#include <list>
#include <string>
#include <string_view>

#include "lib/net/crypto.h"

namespace tutti::core {

class RetransmitLog {
 public:
  // Gives the frame, and keeps it until the neighbour has confirmed it.
  const std::string& say(std::string_view message) {
    const std::string& frame = unconfirmed_.emplace_back(wrap(said_ + 1, message));
    ++said_;
    return frame;
  }
  const std::list<std::string>& unconfirmed() const { return unconfirmed_; }
  // The frame for a message that may be lost or repeated. With none, it only confirms.
  std::string remark(std::string_view message = {}) { return wrap(0, message); }

  // The message in a frame, or nothing if it has been heard before.
  std::string_view hear(std::string_view frame) {
    Numbers numbers{};
    if (frame.size() < sizeof numbers) return {};
    std::memcpy(&numbers, frame.data(), sizeof numbers);
    while (!unconfirmed_.empty() && said_ - unconfirmed_.size() < numbers.heard) unconfirmed_.pop_front();
    if (numbers.own != 0 && numbers.own <= heard_) return {};
    if (numbers.own != 0) heard_ = numbers.own, owed_bytes_ += frame.size();
    return frame.substr(sizeof numbers);
  }
  bool confirmation_due() const { return owed_bytes_ > 1024; }

 private:
  struct Numbers {
    uint64_t own, heard;
  };

  std::string wrap(uint64_t number, std::string_view message) {
    owed_bytes_ = 0;
    return std::string(bytes_of(Numbers{number, heard_})).append(message);
  }

  std::list<std::string> unconfirmed_;
  uint64_t said_ = 0, heard_ = 0;
  size_t owed_bytes_ = 0;
};

}  // namespace tutti::core
