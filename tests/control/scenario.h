// A job and what befalls it, drawn from a seed.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "lib/base/clock.h"

namespace simulation {

using namespace tutti::core;

// The same on every platform, which the standard's distributions are not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}
  int below(int bound) { return static_cast<int>(engine_() % bound); }
  bool one_in(int times) { return below(times) == 0; }
  Duration between(Duration least, Duration most) { return least + Duration(engine_() % ((most - least).count() + 1)); }

 private:
  std::mt19937_64 engine_;
};

// No packet passes from a host on side 1 to one on side 2, nor back unless it is one-way. Side 0 reaches both.
struct Cut {
  Time begins, ends;
  std::vector<uint8_t> sides;  // by host
  bool one_way;

  bool blocks(int from, int to) const { return sides[from] + sides[to] == 3 && (!one_way || sides[from] == 1); }
};

struct Incident {
  enum Kind : uint8_t {
    crash,
    leave,    // in order
    pause,    // the process is stopped
    suspend,  // every process is
    reset,    // the rank's connections
    abort,    // the rank fails its communicator
    timeout,  // it does so, and accuses another
    hang,     // its program makes no further call
    grow,     // all members vote on newcomers; with `other` even, the rank vetoes
  };
  Kind kind;
  Time at;
  int rank, other;
  Duration lasts;
};

struct Scenario {
  static constexpr Time kStart{1h};

  // `ranks` is drawn too if it is 0.
  static Scenario draw(uint64_t seed, int ranks = 0);
  std::string describe() const;
  int size() const { return static_cast<int>(host_of.size()); }

  uint64_t seed;
  int hosts = 0;
  std::vector<int> host_of{};
  Duration limit{}, timeout{}, delay{};
  std::vector<Cut> cuts{};
  std::vector<Incident> incidents{};
  bool minority = false;
};

}  // namespace simulation
