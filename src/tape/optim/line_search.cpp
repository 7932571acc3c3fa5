#include "tape/optim/line_search.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace tape::detail {
namespace {

constexpr double wolfe_decrease = 1e-4;
constexpr double wolfe_curvature = 0.9;
constexpr int wolfe_trials = 50;

// The minimum of the cubic through both points, as a fraction of the way from a to b; NaN if it has none.
double cubic_minimum(const LinePoint& a, const LinePoint& b) {
  const double width = b.step - a.step;
  const double d1 = a.slope + b.slope - 3 * (b.value - a.value) / width;
  const double d2 = std::copysign(std::sqrt(d1 * d1 - a.slope * b.slope), width);
  return 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2);
}

double step_towards(const LinePoint& a, const LinePoint& b, double least, double most, double otherwise) {
  const double fraction = cubic_minimum(a, b);
  return a.step + (b.step - a.step) * (fraction > 0 ? std::clamp(fraction, least, most) : otherwise);
}

}  // namespace

LinePoint wolfe_search(const std::function<LinePoint(double step)>& evaluate, const LinePoint& start,
                       double first_step) {
  LinePoint best = start;
  std::optional<LinePoint> bound;  // once there is one, an acceptable step lies between it and `best`
  double step = first_step;
  for (int trial = 0; trial < wolfe_trials; ++trial) {
    const LinePoint point = evaluate(step);
    const LinePoint previous = best;
    const bool lower = std::isfinite(point.value) && std::isfinite(point.slope) &&
                       point.value <= best.value &&
                       point.value <= start.value + wolfe_decrease * step * start.slope;
    if (lower && std::abs(point.slope) <= -wolfe_curvature * start.slope) return point;
    // An equal value before any bound is a step too short to show through the rounding.
    if (!lower || (bound && point.value == best.value)) {
      bound = point;
    } else {
      if (point.slope * (point.step - best.step) >= 0) bound = best;
      best = point;
    }
    step = bound ? step_towards(best, *bound, 0.1, 0.9, 0.25) : step_towards(previous, best, 2, 10, 10);
    if (!std::isfinite(step) || step == best.step || (bound && step == bound->step)) break;
  }
  return best.value < start.value ? best : start;
}

}  // namespace tape::detail
