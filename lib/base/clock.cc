#include "lib/base/clock.h"

#include <atomic>

namespace tutti::core {

// One word and no lock, so that a forked child finds it whole. Its halves are in ticks of 10 ms, and may wrap.
Time awake_time() {
  constexpr Duration kTick = 10ms;
  constexpr auto kSlack = static_cast<uint32_t>(kLongestNap / kTick);
  struct alignas(8) Marks {
    uint32_t asked, suspended;
  };
  static const Time start = Clock::now();
  static std::atomic<Marks> marks{};
  for (Marks last = marks.load();;) {
    const Time now = Clock::now();
    const auto ticks = static_cast<uint32_t>((now - start) / kTick), gap = ticks - last.asked;
    const Marks next{ticks, last.suspended + (gap > kSlack ? gap - kSlack : 0)};
    if (gap == 0 || marks.compare_exchange_weak(last, next)) return now - next.suspended * kTick;
  }
}

}  // namespace tutti::core
