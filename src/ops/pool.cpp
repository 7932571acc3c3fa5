#include "ops/window.h"

namespace tape {
namespace detail {
namespace {

template <PoolOp kernel>
struct PoolKernel {
  Window window;
  Shape shape;  // of the output

  void attributes(AttributeList& list) const { list(window)("shape", shape); }
  static Structure structure() { return {.gives_images = true}; }
  TensorSpec infer(Inputs in) const {
    return {shape, kernel == PoolOp::choose_maximum ? DType::int32 : in[0].dtype, in[0].device};
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.pool(kernel, window, in.views(), out);
  }
};

// The examples join the images.
template <class Op>
Tensor batch_pooling(Op op, Batch& inputs) {
  const std::int64_t images = op.shape[0];
  inputs.map_all();
  for (std::size_t i = 0; i < inputs.input_count(); ++i) inputs.replace(i, join_batch(inputs[i]));
  op.shape = with_extent(op.shape, 0, inputs[0].dim(0));
  return split_batch(inputs.run(op), inputs.size(), images);
}

// One of two linear kernels that are each other's transposes.
template <PoolOp kernel, PoolOp transposed>
struct LinearPool : PoolKernel<kernel> {
  static constexpr const char* name = kernel == PoolOp::average  ? "avg_pool2d"
                                      : kernel == PoolOp::spread ? "avg_pool2d_grad"
                                      : kernel == PoolOp::pick   ? "max_pool2d_pick"
                                                                 : "max_pool2d_grad";
  static constexpr RuleClass rule_class = RuleClass::linear;
  static constexpr Saves saves{.inputs = input_bit(1)};  // the choices, where there are any

  Tensor batch(Batch& inputs) const { return batch_pooling(*this, inputs); }
  void transpose(Pullback& pull) const {
    const LinearPool<transposed, kernel> op{{this->window, pull.input_spec(0).shape}};
    const Tensor g = pull.take_gradient();
    pull.add(0, pull.input_count() == 1 ? apply(op, g) : apply(op, g, pull.input(1)));
  }
};
using AvgPool = LinearPool<PoolOp::average, PoolOp::spread>;
using PickChoices = LinearPool<PoolOp::pick, PoolOp::unpick>;
using UnpickChoices = LinearPool<PoolOp::unpick, PoolOp::pick>;

struct ChooseMaximum : PoolKernel<PoolOp::choose_maximum> {
  static constexpr const char* name = "max_pool2d_choices";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;

  Tensor batch(Batch& images) const { return batch_pooling(*this, images); }
};

// The rules find the winners again, so that inference does not pay for them.
struct MaxPool : PoolKernel<PoolOp::maximum> {
  static constexpr const char* name = "max_pool2d";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  Tensor batch(Batch& images) const { return batch_pooling(*this, images); }
  Tensor choices(const SavedValues& v) const { return apply(ChooseMaximum{{window, shape}}, v.input(0)); }
  void vjp(Pullback& pull) const {
    pull.add(0,
             apply(UnpickChoices{{window, pull.input_spec(0).shape}}, pull.take_gradient(), choices(pull)));
  }
  Tensor jvp(const Tensor& tangent, const SavedValues& v) const {
    return apply(PickChoices{{window, shape}}, tangent, choices(v));
  }
};

// Three axes are pooled as two and then one. That picks the same winner, and gives the same average.
template <class Op>
Tensor pooled(const Tensor& x, const Placement& axes) {
  if (axes.size() == 1) return squeeze(pooled<Op>(expand_dims(x, 1), {PlacedAxis(), axes[0]}), 1);
  if (axes.size() == 2)
    return apply(Op{{{axes[0], axes[1]}, {x.dim(0), axes[0].result, axes[1].result, x.dim(3)}}}, x);
  const Tensor planes = pooled<Op>(join_batch(widened(x)), {axes[1], axes[2]});
  const Tensor columns = reshape(planes, {x.dim(0), x.dim(1), extent_product(planes.shape(), 1, 4)});
  const Shape shape = joined({x.dim(0), axes[0].result}, dims_from(planes.shape(), 1));
  return narrowed(reshape(pooled<Op>(columns, {axes[0]}), shape), x.dtype());
}

template <class Op>
Tensor call_pool(const char* name, int axes, Operand& images, const PoolNdOptions& options) {
  const Call call(name, images);
  const Tensor& x = tensor_of(images);
  require_images(spec_of(x), axes);
  const Dims window = sizes_for(axes, options.window, "window's extents");
  const SizeNd& strides = Access::sizes(options.strides).empty() ? options.window : options.strides;
  const Placement at = place_on_image(x.shape(), window, {strides, options.padding, 1, options.pads});
  std::int64_t pixels = 1;
  for (int i = 0; i < axes; ++i) {
    if (!options.pads.empty() && std::max(options.pads[i].first, options.pads[i].second) >= window[i]) {
      fail("the pads ({}, {}) must be less than the window's {}, or one would hold nothing but padding",
           options.pads[i].first, options.pads[i].second, window[i]);
    }
    pixels = checked_multiply(pixels, std::min(window[i], x.dim(i + 1)));
  }
  if (pixels > INT32_MAX) fail("a window of {} holds more than {} pixels", window, INT32_MAX);
  return call.result(pooled<Op>(x, at));
}

PoolNdOptions pool_options(const PoolOptions& options) {
  return {both_axes(options.window), options.strides.given() ? both_axes(options.strides) : SizeNd(),
          options.padding, options.pads};
}

}  // namespace
}  // namespace detail

Tensor max_pool1d(Operand nwc, const PoolNdOptions& options) {
  return detail::call_pool<detail::MaxPool>("max_pool1d", 1, nwc, options);
}
Tensor max_pool2d(Operand nhwc, PoolOptions options) {
  return detail::call_pool<detail::MaxPool>("max_pool2d", 2, nhwc, detail::pool_options(options));
}
Tensor max_pool3d(Operand ndhwc, const PoolNdOptions& options) {
  return detail::call_pool<detail::MaxPool>("max_pool3d", 3, ndhwc, options);
}
Tensor avg_pool1d(Operand nwc, const PoolNdOptions& options) {
  return detail::call_pool<detail::AvgPool>("avg_pool1d", 1, nwc, options);
}
Tensor avg_pool2d(Operand nhwc, PoolOptions options) {
  return detail::call_pool<detail::AvgPool>("avg_pool2d", 2, nhwc, detail::pool_options(options));
}
Tensor avg_pool3d(Operand ndhwc, const PoolNdOptions& options) {
  return detail::call_pool<detail::AvgPool>("avg_pool3d", 3, ndhwc, options);
}

}  // namespace tape
