// Where the elements of linspace and of a resized line lie.
#pragma once

#include <algorithm>
#include <cmath>

#include "tape/core/kernel_options.h"

namespace tape::detail {

class EvenSteps {
 public:
  // Ends whose difference overflows are halved first.
  EvenSteps(double first, double last, std::int64_t count)
      : intervals_(static_cast<double>(std::max<std::int64_t>(count - 1, 1))),
        scale_(std::isfinite(last - first) ? 1 : 2),
        first_(first / scale_),
        last_(last),
        step_((last / scale_ - first_) / intervals_) {}

  // The ends are exact, even beside an infinite step.
  constexpr double at(double position) const {
    return position == intervals_ ? last_ : position == 0 ? first_ * scale_ : between_ends(position);
  }
  constexpr double between_ends(double position) const { return (first_ + position * step_) * scale_; }

 private:
  double intervals_, scale_, first_, last_, step_;
};

// Resized pixel i lies at (slope i + offset) / denominator on the given line, or else at its nearer end.
// Whole numbers keep ties exact.
struct ResizedLine {
  constexpr explicit ResizedLine(const Resampling& of)
      : resampling(of),
        denominator(2 * (of.align_corners ? std::max<std::int64_t>(of.to - 1, 1) : of.to)),
        slope(2 * (of.align_corners ? of.from - 1 : of.from)),
        offset(of.align_corners ? 0 : of.from - of.to),
        end((of.from - 1) * denominator) {}

  struct Taps {
    std::int64_t first, count;
  };
  // The elements that the kernel sums for one of its results. None has a weight of 0.
  constexpr Taps taps_of(std::int64_t result) const {
    if (!resampling.transposed)
      return {place(result) / denominator, place(result) % denominator == 0 ? 1 : 2};
    const std::int64_t first = result == 0 ? 0 : count_before((result - 1) * denominator + 1);
    const std::int64_t last =
        result + 1 == resampling.from ? resampling.to : count_before((result + 1) * denominator);
    return {first, last - first};
  }
  constexpr double weight(std::int64_t result, std::int64_t tap) const {
    const std::int64_t distance =
        resampling.transposed ? place(tap) - result * denominator : place(result) - tap * denominator;
    return static_cast<double>(denominator - std::max(distance, -distance)) /
           static_cast<double>(denominator);
  }

  Resampling resampling;
  std::int64_t denominator, slope, offset, end;

 private:
  constexpr std::int64_t place(std::int64_t pixel) const {
    return std::min(std::max<std::int64_t>(slope * pixel + offset, 0), end);
  }
  constexpr std::int64_t count_before(std::int64_t bound) const {
    return std::min(std::max<std::int64_t>(bound - offset + slope - 1, 0) / slope, resampling.to);
  }
};

}  // namespace tape::detail
