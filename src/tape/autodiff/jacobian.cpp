#include "tape/autodiff/jacobian.h"

#include "ops/support.h"

namespace tape {

Tensor detail::jacobian_by_rows(Recorder& tape, const Tensor& target, const Source& source, bool batched,
                                Unconnected unconnected) {
  const TensorSpec& x = spec_of(source);
  const int batch_axes = batched ? 1 : 0;
  if (batched && (target.rank() == 0 || x.rank() == 0 || target.dim(0) != x.shape[0])) {
    fail("shapes {} and {} must start with the same count of examples", target.shape(), x.shape);
  }
  const Shape shape = joined(dims_of(target.shape()), dims_from(x.shape, batch_axes));
  const Shape example = dims_from(target.shape(), batch_axes);
  const std::int64_t count = element_count(shape) == 0 ? 0 : element_count(example);
  const Source end(target);
  GradientRequest request{.targets = {&end, 1}, .sources = {&source, 1}, .unconnected = unconnected};
  if (count == 0) {
    tape.gradients(request);
    return filled(x.with(shape), 0);
  }

  const Tensor positions = reshape(counting(count, target.device()), example);
  const Shape flat =
      batched ? Shape{x.shape[0], -1} : Shape{-1};  // so that stacking cannot pass the highest rank
  Tensors rows;
  for (std::int64_t i = 0; i < count; ++i) {
    const Tensor seed = broadcast_to(cast(equal(positions, i), target.dtype()), target.shape());
    request.seeds = {&seed, 1};
    request.more_follow = i + 1 < count;
    rows.push_back(reshape(tape.gradients(request)[0], flat));
  }
  return reshape(stack(rows, batch_axes), shape);
}

Tensor GradientTape::jacobian(const Tensor& target, const detail::Source& source) {
  const detail::Call call("jacobian");
  return detail::jacobian_by_rows(detail::recorder_of(*this), target, source, false, Unconnected::error);
}

Tensor GradientTape::batch_jacobian(const Tensor& target, const detail::Source& source) {
  const detail::Call call("batch_jacobian");
  return detail::jacobian_by_rows(detail::recorder_of(*this), target, source, true, Unconnected::error);
}

}  // namespace tape
