#include "tape/onnx/import/ops/sliding.h"

#include <algorithm>

namespace tape::detail::importer {

Ints bounded_integers(NodeReader& node, std::string_view name, std::int64_t least) {
  Ints values = node.integers(name);
  for (const std::int64_t value : values) {
    if (value < least || value > INT32_MAX)
      fail("the attribute '{}' holds {}, which is out of range", name, value);
  }
  return values;
}

SlidingWindow::SlidingWindow(NodeReader& node)
    : kernel_shape_(bounded_integers(node, "kernel_shape", 1)),
      strides_(bounded_integers(node, "strides", 1)),
      dilations_(bounded_integers(node, "dilations", 1)),
      pads_(bounded_integers(node, "pads", 0)),
      auto_pad_(node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})) {
  if (auto_pad_ != "NOTSET" && pads_ != Ints(pads_.size(), 0))
    fail("the attributes 'pads' and 'auto_pad' cannot be used together");
}

SlidingAxes SlidingWindow::stated(const Shape& input, const Ints& taps) const {
  const std::size_t rank = taps.size();
  if (rank == 0 || input.size() != rank + 2 || std::ranges::min(taps) < 1)
    fail("a window of {} does not fit an input of shape {}", Integers(taps).values, input);
  if (!kernel_shape_.empty() && kernel_shape_ != taps) {
    fail("the attribute 'kernel_shape' is {}, but the weights have {}", Integers(kernel_shape_).values,
         Integers(taps).values);
  }
  const auto filled_in = [](const char* name, const Ints& values, std::size_t count, std::int64_t fallback) {
    if (values.empty()) return Ints(count, fallback);
    if (values.size() != count)
      fail("the attribute '{}' has {} values, but needs {}", name, values.size(), count);
    return values;
  };
  const Ints strides = filled_in("strides", strides_, rank, 1);
  const Ints dilations = filled_in("dilations", dilations_, rank, 1);
  const Ints pads = filled_in("pads", pads_, 2 * rank, 0);
  SlidingAxes axes;
  for (std::size_t i = 0; i < rank; ++i)
    axes.push_back({taps[i], strides[i], dilations[i], pads[i], pads[i + rank], input[i + 2]});
  return axes;
}

SlidingAxes SlidingWindow::placed(const Shape& input, const Ints& taps, bool rounds_up) const {
  SlidingAxes axes = stated(input, taps);
  for (SlidingAxis& axis : axes) {
    if (auto_pad_.starts_with("SAME")) {
      axis.windows = divide_up(axis.extent, axis.stride);
      const std::int64_t total = std::max<std::int64_t>(axis.overhang(), 0);
      axis.before = auto_pad_ == "SAME_UPPER" ? total / 2 : total - total / 2;
      axis.after = total - axis.before;
      continue;
    }
    const bool adds_partial = rounds_up && auto_pad_ == "NOTSET";
    const std::int64_t room =
        axis.extent + axis.before + axis.after - axis.span() + (adds_partial ? axis.stride - 1 : 0);
    if (room < 0) fail("a window that spans {} does not fit an input of shape {}", axis.span(), input);
    axis.windows = room / axis.stride + 1;
    // Rounding up never adds a window that starts after the input.
    if (adds_partial && (axis.windows - 1) * axis.stride >= axis.extent + axis.before) --axis.windows;
  }
  return axes;
}

Tensor channels_last(const Tensor& x) {
  Ints order = {0};
  for (int axis = 2; axis < x.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  return transpose(x, order);
}

Tensor channels_second(const Tensor& x) {
  Ints order = {0, x.rank() - 1};
  for (int axis = 1; axis < x.rank() - 1; ++axis) order.push_back(axis);
  return transpose(x, order);
}

Dims of_each(const SlidingAxes& axes, std::int64_t SlidingAxis::* member) {
  Dims values;
  for (const SlidingAxis& axis : axes) values.push_back(axis.*member);
  return values;
}

Tensor tap_positions(const SlidingAxis& axis) {
  return expand_dims(arange(0, axis.windows) * axis.stride, 1) + arange(0, axis.taps) * axis.dilation;
}

Tensor window_coordinates(const SlidingAxes& axes, std::size_t axis) {
  const Dims taps = of_each(axes, &SlidingAxis::taps);
  const Dims windows = of_each(axes, &SlidingAxis::windows);
  Dims extents(2 * axes.size(), 1);
  extents[axis] = taps[axis];
  extents[axes.size() + axis] = windows[axis];
  return reshape(broadcast_to(reshape(transpose(tap_positions(axes[axis])), extents), joined(taps, windows)),
                 {element_count(taps), element_count(windows)});
}

Paddings pads_for_windows(const SlidingAxes& axes) {
  Paddings pads;
  for (const SlidingAxis& axis : axes)
    pads.emplace_back(axis.before, std::max<std::int64_t>(axis.overhang(), 0));
  return pads;
}

Tensor padded_for_windows(const Tensor& x, const SlidingAxes& axes, double fill) {
  Paddings widths(x.rank());
  std::ranges::copy(pads_for_windows(axes), widths.begin() + 1);
  return widths == Paddings(x.rank()) ? x : pad(x, widths, fill);
}

}  // namespace tape::detail::importer
