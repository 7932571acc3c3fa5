// Which elements of a source each element of a target can depend on, from the structure of the ops alone.
#pragma once

#include <vector>

#include "tape/autodiff/prepare_backprop.h"

namespace tape::detail {

// Flat positions of the source, from the first to the last. At first there are none.
struct Dependence {
  std::int64_t width() const { return last < first ? 0 : std::int64_t{last} - first + 1; }

  std::int32_t first = INT32_MAX, last = -1;
};

// One for each element of the target. It gives none if an op mixes its elements in ways that its structure
// does not tell, or once the ranges of a tensor are wider than `mean_width` on average.
std::vector<Dependence> dependences(const BackpropPlan& plan, const Slot& target, const Slot& source,
                                    std::int64_t mean_width);

}  // namespace tape::detail
