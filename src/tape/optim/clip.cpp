#include <cmath>

#include "ops/support.h"
#include "tape/api/gradient_tape.h"
#include "tape/api/optim.h"

namespace tape {
namespace detail {
namespace {

// NaN if any element is.
double largest_magnitude(const Tensors& gradients) {
  const NoRecording unrecorded;
  double largest = 0;
  for (const Tensor& gradient : gradients) {
    if (!gradient.defined()) continue;
    require_float(gradient.dtype());
    const auto own = max(abs(gradient)).item<double>();
    if (std::isnan(own) || own > largest) largest = own;
  }
  return largest;
}

}  // namespace
}  // namespace detail

// The norm is held as `largest` times a number between 1 and the root of the count of elements, so nothing
// overflows or vanishes, even where the norm itself would.
Tensors optim::clip_by_global_norm(const Tensors& gradients, double limit, detail::Location where) {
  using namespace detail;
  const Call call("clip_by_global_norm", where);
  if (std::isnan(limit) || limit <= 0) fail("the limit is {}, but must be above 0", limit);
  const double largest = largest_magnitude(gradients);
  const auto relative = [&](const Tensor& gradient) { return cast(gradient, DType::float64) / largest; };

  Tensor factor;  // undefined if the norm is within the limit
  if (largest != 0) {
    Tensors squares;
    for (const Tensor& gradient : gradients) {
      if (gradient.defined()) squares.push_back(sum(square(relative(gradient))));
    }
    const Tensor length = sqrt(add_n(squares));
    if (const auto value = length.item<double>(); std::isnan(value) || value > limit / largest)
      factor = limit / length;
  }

  Tensors clipped = gradients;
  for (Tensor& gradient : clipped) {
    if (!gradient.defined()) continue;
    gradient = factor.defined() ? cast(relative(gradient) * factor, gradient.dtype()) : identity(gradient);
  }
  return clipped;
}

}  // namespace tape
