#include "ops/reduce.h"

namespace tape {
namespace detail {
namespace {

template <Reduction reduction>
struct Reduce : ReducedAxes {
  bool widens = false;  // 16-bit floats give float32, which can join other terms before it is rounded

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): ops are called by their own type
  void attributes(AttributeList& list) const {
    ReducedAxes::attributes(list);
    list("widens", widens);
  }
  Structure structure() const { return {.kind = OpKind::reduce, .reduction = reduction, .axes = axes}; }
  TensorSpec infer(Inputs in) const {
    if (reduction == Reduction::mean) require_float(in[0].dtype);
    if (reduction == Reduction::sum || reduction == Reduction::product) require_number(in[0].dtype);
    TensorSpec spec = reduced(in[0]);
    if (widens) spec.dtype = compute_dtype(spec.dtype);
    return spec;
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.reduce(reduction, in[0], axes, out);
  }
};

struct Sum : Reduce<Reduction::sum> {
  static constexpr const char* name = "sum";
  static constexpr RuleClass rule_class = RuleClass::linear;

  Tensor batch(Batch& x) const { return batch_reduction(*this, x); }
  void transpose(Pullback& pull) const {
    const Shape& shape = pull.input_spec(0).shape;
    pull.add(0, broadcast_to(aligned(pull.take_unrounded_gradient(), shape), shape));
  }
};

struct Mean : Reduce<Reduction::mean> {
  static constexpr const char* name = "mean";
  static constexpr RuleClass rule_class = RuleClass::linear;

  Tensor batch(Batch& x) const { return batch_reduction(*this, x); }
  void transpose(Pullback& pull) const {
    const TensorSpec& x = pull.input_spec(0);
    const std::int64_t count = std::max<std::int64_t>(reduced_count(x.shape, axes), 1);
    pull.add(0, broadcast_to(aligned(widened(pull.take_unrounded_gradient()) / count, x.shape), x.shape));
  }
};

// Each element's partial is the product of the others: those before it times those after. Nothing is divided.
struct Prod : Reduce<Reduction::product> {
  static constexpr const char* name = "prod";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  Tensor batch(Batch& x) const { return batch_reduction(*this, x); }
  void vjp(Pullback& pull) const {
    if (axes.empty()) return pull.add(0, pull.take_gradient());
    const TensorSpec& x = pull.input_spec(0);
    if (element_count(x.shape) == 0) return pull.add(0, constant(0, x));
    const Tensor rows = flatten_to_end(widened(pull.input(0)), axes);
    const Tensor g = reshape(widened(pull.take_gradient()), with_extent(rows.shape(), rows.rank() - 1, 1));
    // The kernel runs in float64. That has room for g among the factors, unless it is float64 itself.
    const bool joins_last = x.dtype == DType::float64;
    Paddings ahead(rows.rank());
    ahead.back() = {rows.dim(-1) - 1, 0};
    Tensor partials = cumprod_gradient(rows, pad(joins_last ? constant(1, spec_of(g)) : g, ahead));
    if (joins_last) partials = chain(g, std::move(partials));
    const Dims order = moved_to_end(axes, x.rank());
    pull.add(0, tape::transpose(reshape(partials, impl_of(pull.input(0)).permuted(order).shape),
                                inverse_permutation(order)));
  }
};

// All that tie share the gradient.
template <Reduction reduction>
struct ReduceExtreme : Reduce<reduction> {
  static constexpr const char* name = reduction == Reduction::maximum ? "max" : "min";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_everything;

  Tensor batch(Batch& x) const { return batch_reduction(*this, x); }
  Tensor shares(const SavedValues& v) const {
    const Tensor wins =
        extreme_mask(v.input(0), this->aligned(stop_gradient(v.output()), v.input(0).shape()));
    return wins / apply(Sum{{{this->axes, true}}}, wins);
  }
  void vjp(Pullback& pull) const {
    const TensorSpec& x = pull.input_spec(0);
    pull.add(0,
             narrowed(chain(this->aligned(widened(pull.take_gradient()), x.shape), shares(pull)), x.dtype));
  }
  Tensor jvp(const Tensor& tangent, const SavedValues& v) const {
    return narrowed(apply(Sum{{*this}}, chain(widened(tangent), shares(v))), tangent.dtype());
  }
};

template <class Op>
Tensor call_reduce(Operand& x, const Axes& axes, bool keep_dims) {
  const Call call(Op::name, x);
  Op op{};
  op.axes = AxisSet(axes, tensor_of(x).shape());
  op.keep_dims = keep_dims;
  return call.result(apply(op, x));
}

template <Reduction reduction>
Tensor reduce_booleans(const char* name, Operand& x, const Axes& axes, bool keep_dims) {
  const Call call(name, x);
  require_boolean(tensor_or(x, DType::boolean, default_device()).dtype());
  return call_reduce<ReduceExtreme<reduction>>(x, axes, keep_dims);
}

}  // namespace

AxisSet broadcast_axes(const Shape& shape, const Shape& full) {
  const int added = rank_of(full) - rank_of(shape);
  AxisSet axes;
  for (int axis = 0; axis < rank_of(full); ++axis) {
    if (axis < added || shape[axis - added] != full[axis]) axes.insert(axis);
  }
  return axes;
}

Tensor sum_to_shape(Tensor x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int added = x.rank() - rank_of(shape);
  const AxisSet axes = broadcast_axes(shape, x.shape());
  const bool only_added = std::equal(shape.begin(), shape.end(), x.shape().begin() + added);
  if (only_added || added == 0) return apply(Sum{{{axes, !only_added}, true}}, x);
  return reshape(apply(Sum{{{axes, true}, true}}, x), shape);
}

}  // namespace detail

Tensor sum(Operand x, const Axes& axes, bool keep_dims) {
  return detail::call_reduce<detail::Sum>(x, axes, keep_dims);
}
Tensor mean(Operand x, const Axes& axes, bool keep_dims) {
  return detail::call_reduce<detail::Mean>(x, axes, keep_dims);
}
Tensor prod(Operand x, const Axes& axes, bool keep_dims) {
  return detail::call_reduce<detail::Prod>(x, axes, keep_dims);
}
Tensor max(Operand x, const Axes& axes, bool keep_dims) {
  return detail::call_reduce<detail::ReduceExtreme<detail::Reduction::maximum>>(x, axes, keep_dims);
}
Tensor min(Operand x, const Axes& axes, bool keep_dims) {
  return detail::call_reduce<detail::ReduceExtreme<detail::Reduction::minimum>>(x, axes, keep_dims);
}
Tensor any(Operand x, const Axes& axes, bool keep_dims) {
  return detail::reduce_booleans<detail::Reduction::maximum>("any", x, axes, keep_dims);
}
Tensor all(Operand x, const Axes& axes, bool keep_dims) {
  return detail::reduce_booleans<detail::Reduction::minimum>("all", x, axes, keep_dims);
}

}  // namespace tape
