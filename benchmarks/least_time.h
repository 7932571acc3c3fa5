#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>

namespace bench {

template <class Step>
double least_microseconds(const Step& step, double seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr int least_runs = 4;
  double least = HUGE_VAL, spent = 0;
  for (int run = 0; run < least_runs || spent < 1e6 * seconds; ++run) {
    const auto start = Clock::now();
    step();
    const double taken = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    least = std::min(least, taken);
    spent += taken;
  }
  return least;
}

}  // namespace bench
