// Finds out why a call makes no progress, and holds it to its deadline.
//
// A stalled rank asks the peer that it is waiting for, whose control thread answers even if the program is elsewhere.
// The answer is a mismatch, or a culprit: the peer itself if it is late, or, if it is stalled too, whomever it blames.
// A peer that does not answer is the culprit. Changes of blame are passed back at once, so a chain of any length soon
// agrees on the rank at its end.
#pragma once

#include <map>

#include "lib/engine/communicator.h"

namespace tutti::core {

class Inquiry {
 public:
  explicit Inquiry(Engine& engine) : engine_(engine) {}

  // For a call that somebody is waiting for or testing.
  void watch(Run& run, Time now);

  void on(int peer, const message::Inquiry& inquiry);
  void on(int peer, const message::Answer& answer);

 private:
  void forget_old_askers();
  void blame(Run& run, int culprit, std::string what);
  void answer(int peer, const message::Inquiry& inquiry);
  const Stall* fresh_blame(const Run& run) const;

  Engine& engine_;
  std::map<std::pair<int, uint64_t>, std::pair<Time, message::Inquiry>> askers_;  // by peer and stream
};

}  // namespace tutti::core
