#include "tape/onnx/import/ops/convolution.h"

#include <algorithm>

#include "ops/conv.h"
#include "tape/onnx/import/ops/sliding.h"

namespace tape::detail::importer {
namespace {

Ints filter_taps(const Tensor& weights) {
  if (weights.rank() < 3) fail("weights of shape {} have no spatial axis", weights.shape());
  return {weights.shape().begin() + 2, weights.shape().end()};
}

// From [a, b, taps...] to [taps..., b, a], which is the core's order for both kinds of convolution.
Tensor taps_first(const Tensor& weights) {
  Ints order;
  for (int axis = 2; axis < weights.rank(); ++axis) order.push_back(axis);
  order.insert(order.end(), {1, 0});
  return transpose(weights, order);
}

std::int64_t group_count(NodeReader& node) {
  const std::int64_t groups = node.integer("group", 1);
  if (groups < 1) fail("the attribute 'group' is {}, but must be at least 1", groups);
  return groups;
}

Tensor with_bias_and_channels_second(Tensor y, const Arguments& in) {
  const DType dtype = in[0].dtype();
  if (!in.has(2)) return channels_second(narrowed(std::move(y), dtype));
  if (in[2].shape() != Shape{y.dim(-1)})
    fail("a bias of shape {} does not fit {} channels", in[2].shape(), y.dim(-1));
  if (is_half(y.dtype())) y = widened(y);
  return channels_second(narrowed(std::move(y) + widened(in[2]), dtype));
}

ConvNdOptions unpadded_options(const SlidingAxes& axes) {
  return {of_each(axes, &SlidingAxis::stride), Padding::valid, of_each(axes, &SlidingAxis::dilation)};
}

Tensor convolve_transposed(const Tensor& x, const Tensor& filter, const SlidingAxes& axes) {
  if (axes.size() != 2)
    return (axes.size() == 1 ? conv1d_transpose : conv3d_transpose)(x, filter, unpadded_options(axes));
  return conv2d_transpose(
      x, filter,
      {.strides = {axes[0].stride, axes[1].stride}, .dilations = {axes[0].dilation, axes[1].dilation}});
}

class TransposedConv {
 public:
  explicit TransposedConv(NodeReader& node)
      : window_(node),
        groups_(group_count(node)),
        output_padding_(bounded_integers(node, "output_padding", 0)),
        output_shape_(bounded_integers(node, "output_shape", 1)) {
    check_rank(window_.kernel_shape().size());
  }

  Tensor operator()(const Arguments& in) const {
    const SlidingAxes axes = window_.stated(in[0].shape(), filter_taps(in[1]));
    check_rank(axes.size());
    if (in[0].dim(1) != in[1].dim(0) || in[0].dim(1) % groups_ != 0) {
      fail("an input of shape {} does not fit weights of shape {} when 'group' is {}", in[0].shape(),
           in[1].shape(), groups_);
    }
    if (!output_padding_.empty() && output_padding_.size() != axes.size())
      fail("the attribute 'output_padding' needs {} values", axes.size());
    // Some exporters include the batch and the channels.
    if (!output_shape_.empty() && output_shape_.size() != axes.size() &&
        output_shape_.size() != axes.size() + 2)
      fail("the attribute 'output_shape' needs {} values", axes.size());

    const Tensors inputs = split(channels_last(in[0]), groups_, -1);
    const Tensors filters = split(taps_first(in[1]), groups_, -1);
    Tensors parts;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      parts.push_back(convolve_transposed(inputs[i], filters[i], axes));
    Tensor y = groups_ == 1 ? std::move(parts[0]) : concat(parts, -1);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const auto [start, stop] = kept_range(axes, i);
      Paddings widths(y.rank());
      widths[i + 1].second = stop - y.dim(i + 1);
      if (widths[i + 1].second > 0) y = pad(y, widths);
      y = slice(std::move(y), i + 1, start, stop);
    }
    return with_bias_and_channels_second(std::move(y), in);
  }

 private:
  static void check_rank(std::size_t rank) {
    if (rank > 3) fail("a 'kernel_shape' of {} spatial axes is not handled, only up to 3-D", rank);
  }

  // The part of the unpadded result that is the output. Beyond that result's end there are zeros.
  std::pair<std::int64_t, std::int64_t> kept_range(const SlidingAxes& axes, std::size_t i) const {
    const SlidingAxis& axis = axes[i];
    const std::int64_t whole = checked_add(checked_multiply(axis.extent - 1, axis.stride), axis.span()) +
                               (output_padding_.empty() ? 0 : output_padding_[i]);
    if (output_shape_.empty() && !window_.auto_pad().starts_with("SAME")) {
      if (axis.before + axis.after > whole)
        fail("the attribute 'pads' removes more than the extent of {}", whole);
      return {axis.before, whole - axis.after};
    }
    const std::int64_t wanted = output_shape_.empty() ? axis.extent * axis.stride
                                                      : output_shape_[output_shape_.size() - axes.size() + i];
    const std::int64_t excess = std::max<std::int64_t>(whole - wanted, 0);
    const std::int64_t start = window_.auto_pad() == "SAME_UPPER" ? excess / 2 : excess - excess / 2;
    return {start, start + wanted};
  }

  SlidingWindow window_;
  std::int64_t groups_;
  Ints output_padding_, output_shape_;
};

Kernel build_conv_transpose(NodeReader& node) { return TransposedConv(node); }

}  // namespace

Kernel build_conv(NodeReader& node) {
  return [window = SlidingWindow(node), groups = group_count(node)](Arguments& in) {
    const SlidingAxes axes = window.placed(in[0].shape(), filter_taps(in[1]));
    if (in[0].dim(1) != checked_multiply(in[1].dim(1), groups)) {
      fail("an input of shape {} does not fit weights of shape {} when 'group' is {}", in[0].shape(),
           in[1].shape(), groups);
    }
    ConvNdOptions options = unpadded_options(axes);
    options.pads = pads_for_windows(axes);
    // 16-bit floats are rounded once, after the bias.
    Tensor y =
        wide_convolution(static_cast<int>(axes.size()), channels_last(in[0]), taps_first(in[1]), options);
    return with_bias_and_channels_second(std::move(y), in);
  };
}

std::span<const OpSpec> convolution_ops() {
  static constexpr OpSpec table[] = {
      {"Conv", "xx|x", OpKind::arithmetic, build_conv},
      {"ConvTranspose", "xx|x", OpKind::arithmetic, build_conv_transpose},
  };
  return table;
}

}  // namespace tape::detail::importer
