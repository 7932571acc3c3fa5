// The strong Wolfe line search: Nocedal and Wright, Numerical Optimization, algorithms 3.5 and 3.6.
#pragma once

#include <functional>

namespace tape::detail {

// A function of the step's length, and its derivative.
struct LinePoint {
  double step, value, slope;
};

// Returns a step that meets both conditions, or else the best one that lowers the value enough, or else
// `start`. The slope at `start` must be negative. NaN and inf count as too far.
LinePoint wolfe_search(const std::function<LinePoint(double step)>& evaluate, const LinePoint& start,
                       double first_step);

}  // namespace tape::detail
