#include <cmath>

#include "ops/support.h"
#include "tape/api/optim.h"

namespace tape {

// The norm is held as `scale` times a number between 1 and the root of the count of elements, so nothing
// overflows or vanishes, even where the norm itself would.
Tensors optim::clip_by_global_norm(const Tensors& gradients, double limit, detail::Location where) {
  using namespace detail;
  const Call call("clip_by_global_norm", where);
  if (std::isnan(limit) || limit <= 0) fail("the limit is {}, but must be above 0", limit);
  DType dtype = DType::float32;
  Tensors extremes;
  for (const Tensor& gradient : gradients) {
    if (!gradient.defined()) continue;
    require_float(gradient.dtype());
    dtype = std::max(dtype, gradient.dtype());
    extremes.push_back(narrowed(max(abs(stop_gradient(gradient))), DType::float64));
  }
  if (extremes.empty()) return gradients;
  const Tensor largest = max(stack(extremes));
  const Tensor all_zero = largest <= 0;
  const Tensor scale = tape::where(all_zero, 1, largest);

  const Tensor unit = narrowed(scale, dtype);
  Tensors squares;
  for (const Tensor& gradient : gradients) {
    if (gradient.defined())
      squares.push_back(narrowed(sum(square(narrowed(gradient, dtype) / unit)), DType::float64));
  }
  const Tensor length = sqrt(tape::where(all_zero, 1, add_n(squares)));
  const Tensor within = all_zero | (length <= limit / scale);
  const Tensor divisor = tape::where(within, 1, unit);
  const Tensor factor = narrowed(tape::where(within, 1, limit / length), dtype);

  Tensors clipped = gradients;
  for (Tensor& gradient : clipped) {
    if (gradient.defined())
      gradient = narrowed(narrowed(gradient, dtype) / divisor * factor, gradient.dtype());
  }
  return clipped;
}

}  // namespace tape
