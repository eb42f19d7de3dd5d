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

// Of a timeout in the C interface, where a negative one is none.
inline Duration deadline_from(int64_t milliseconds) {
  return milliseconds < 0 || milliseconds > kForever / 1ms ? kForever : milliseconds * 1ms;
}

}  // namespace tutti::core
