// What convolution and pooling share: a window that slides over [batch, channels, ...].
#pragma once

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

struct SlidingAxis {
  std::int64_t taps = 1, stride = 1, dilation = 1;
  std::int64_t before = 0, after = 0;  // padding
  std::int64_t extent = 1;             // of the input
  std::int64_t windows = 1;

  std::int64_t span() const { return checked_add(checked_multiply(taps - 1, dilation), 1); }
  // How far the last window reaches past the input. It may be negative.
  std::int64_t overhang() const { return (windows - 1) * stride + span() - before - extent; }
};
using SlidingAxes = std::vector<SlidingAxis>;

class SlidingWindow {
 public:
  explicit SlidingWindow(NodeReader& node);

  const Ints& kernel_shape() const { return kernel_shape_; }
  std::string_view auto_pad() const { return auto_pad_; }
  // The attributes for each spatial axis, as they are stated.
  SlidingAxes stated(const Shape& input, const Ints& taps) const;
  // The same with automatic padding worked out, and the windows counted.
  SlidingAxes placed(const Shape& input, const Ints& taps, bool rounds_up = false) const;

 private:
  Ints kernel_shape_, strides_, dilations_, pads_;
  std::string_view auto_pad_;
};

// An attribute's values, each from `least` up to what keeps their products within 64 bits.
Ints bounded_integers(NodeReader& node, std::string_view name, std::int64_t least);

// Between ONNX's [batch, channels, ...] and the core's [batch, ..., channels]. Both are views.
Tensor channels_last(const Tensor& x);
Tensor channels_second(const Tensor& x);
Dims of_each(const SlidingAxes& axes, std::int64_t SlidingAxis::* member);
// [windows, taps], counted from the start of the padding.
Tensor tap_positions(const SlidingAxis& axis);
// The same along one of several axes, as [taps of all axes, windows of all axes].
Tensor window_coordinates(const SlidingAxes& axes, std::size_t axis);
// For each spatial axis, what every window needs to fit.
Paddings pads_for_windows(const SlidingAxes& axes);
// Pads the spatial axes of [batch, ..., channels] so that every window fits.
Tensor padded_for_windows(const Tensor& x, const SlidingAxes& axes, double fill);

}  // namespace tape::detail::importer
