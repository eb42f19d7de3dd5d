// Time, as deadlines and timers use it.
#pragma once

#include <chrono>

namespace tutti::core {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

// "No deadline": long enough never to come, and short enough to add to a time and to double.
inline constexpr Duration kForever = std::chrono::hours(24 * 365 * 50);

// The time without the stretches in which this process was suspended, as far as they are longer than kLongestNap. So it
// must be asked that often: every wait does, and the control thread.
Time awake_time();
inline constexpr Duration kLongestNap = 400ms;

// Of a timeout in the C interface, where a negative one is none.
inline Duration deadline_from(int64_t milliseconds) {
  return milliseconds < 0 || milliseconds > kForever / 1ms ? kForever : milliseconds * 1ms;
}

}  // namespace tutti::core
