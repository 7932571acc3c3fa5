// Order. Sorted values are gathered by their positions, which makes them differentiable.
#include "ops/support.h"

namespace tape {
namespace detail {
namespace {

// The positions of the first `count` elements along the last axis.
struct RankElements {
  static constexpr const char* name = "argsort";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  Ordering ordering;
  std::int64_t count;

  void attributes(AttributeList& list) const {
    list.choice("ordering", ordering, {"ascending", "descending", "ascending_nan_first"})("count", count);
  }
  TensorSpec infer(Inputs in) const {
    return {with_extent(in[0].shape, in[0].rank() - 1, count), DType::int64, in[0].device};
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.rank_elements(ordering, in[0], out);
  }
  static constexpr auto batch = batch_as_leading_axis;
};

Tensor rank_along(const Tensor& x, int axis, const RankElements& op) {
  return swap_axes(apply(op, swap_axes(stop_gradient(x), axis, -1)), axis, -1);
}

Tensor first_position(const char* name, Ordering ordering, Operand& x, std::int64_t axis) {
  const Call call(name, x);
  const Tensor& input = tensor_of(x);
  const int along = resolve_axis(axis, input.shape());
  if (input.dim(along) == 0) fail("axis {} of shape {} is empty", axis, input.shape());
  return squeeze(rank_along(input, along, {ordering, 1}), along);
}

}  // namespace
}  // namespace detail

Tensor argmax(Operand x, detail::Integer axis) {
  return detail::first_position("argmax", detail::Ordering::descending, x, axis);
}
Tensor argmin(Operand x, detail::Integer axis) {
  return detail::first_position("argmin", detail::Ordering::ascending_nan_first, x, axis);
}

Tensor argsort(Operand x, detail::Integer axis) {
  using namespace detail;
  const Call call(RankElements::name, x);
  const Tensor& input = tensor_of(x);
  return rank_along(input, resolve_axis(axis, input.shape()), {Ordering::ascending, input.dim(axis)});
}

Tensor sort(Operand x, detail::Integer axis) {
  const detail::Call call("sort", x);
  return take_along_axis(x, argsort(x, axis), axis);
}

TopK top_k(Operand x, detail::Integer k) {
  using namespace detail;
  const Call call("top_k", x);
  const Tensor& input = tensor_of(x);
  if (k < 0 || k > input.dim(-1))
    fail("k is {}, but the last axis of shape {} allows 0 to {}", k, input.shape(), input.dim(-1));
  Tensor indices = apply(RankElements{Ordering::descending, k}, input);
  return {take_along_axis(input, indices, -1), std::move(indices)};
}

}  // namespace tape
