// The core pools images without dilation. Everything else is pooled one axis at a time, by gathering windows.
#include <algorithm>

#include "tape/onnx/import/ops/sliding.h"

namespace tape::detail::importer {
namespace {

class PoolWindow {
 public:
  explicit PoolWindow(NodeReader& node) : window_(node), rounds_up_(node.flag("ceil_mode")) {
    node.required<Ints>("kernel_shape");
  }
  SlidingAxes over(const Tensor& x) const {
    return window_.placed(x.shape(), window_.kernel_shape(), rounds_up_);
  }

 private:
  SlidingWindow window_;
  bool rounds_up_;
};

bool core_can_pool(const Tensor& x, const SlidingAxes& axes) {
  return is_float(x.dtype()) && axes.size() <= 3 &&
         std::ranges::all_of(axes, [](const SlidingAxis& axis) { return axis.dilation == 1; });
}

// Of [batch, ..., channels].
Tensor pool_in_core(bool takes_maximum, const Tensor& x, const SlidingAxes& axes, const Paddings& pads) {
  const Dims taps = of_each(axes, &SlidingAxis::taps);
  const Dims strides = of_each(axes, &SlidingAxis::stride);
  if (axes.size() == 2)
    return (takes_maximum ? max_pool2d : avg_pool2d)(
        x, {{taps[0], taps[1]}, {strides[0], strides[1]}, Padding::valid, pads});
  const PoolNdOptions options{taps, strides, Padding::valid, pads};
  if (axes.size() == 1) return (takes_maximum ? max_pool1d : avg_pool1d)(x, options);
  return (takes_maximum ? max_pool3d : avg_pool3d)(x, options);
}

bool every_window_meets_input(const SlidingAxis& axis) {
  return axis.extent > 0 && std::max(axis.before, axis.overhang()) < axis.taps;
}

// tap_positions(), counted from the start of the input. A tap in the padding repeats the window's nearest one
// inside.
Tensor taps_inside(const SlidingAxis& axis) {
  const Tensor taps = tap_positions(axis) - axis.before;
  const Tensor first = min(where(taps >= 0, taps, axis.extent), 1, true);
  const Tensor last = max(where(taps < axis.extent, taps, -1), 1, true);
  if (any(first > last).item<bool>()) fail("the attribute 'pads' leaves a window with nothing but padding");
  return clip(taps, first, last);
}

// Each element's flat position, where the spatial axes may count in column-major order.
Tensor flat_positions(const Shape& shape, bool column_major) {
  Ints order(shape.size());
  Ints extents(shape.size());
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    order[axis] = column_major && axis >= 2 ? rank_of(shape) + 1 - axis : axis;
    extents[axis] = shape[order[axis]];
  }
  return transpose(reshape(arange(0, element_count(shape)), extents), order);
}

Kernel build_max_pool(NodeReader& node) {
  return [window = PoolWindow(node), column_major = node.flag("storage_order"),
          gives_positions = node.wants_outputs_from(1)](Arguments& in) {
    const SlidingAxes axes = window.over(in[0]);
    if (!gives_positions && core_can_pool(in[0], axes)) {
      const Tensor x = channels_last(in[0]);
      return Tensors{
          channels_second(std::ranges::all_of(axes, every_window_meets_input)
                              ? pool_in_core(true, x, axes, pads_for_windows(axes))
                              : pool_in_core(true, padded_for_windows(x, axes, -unbounded), axes, {}))};
    }
    Tensors outputs = {in[0]};
    if (gives_positions) outputs.push_back(flat_positions(in[0].shape(), column_major));
    // From the last axis, so that the first of equals in row-major order wins.
    for (int axis = in[0].rank() - 1; axis >= 2; --axis) {
      const Tensor taps = taps_inside(axes[axis - 2]);
      for (Tensor& output : outputs) output = gather(output, taps, axis);
      const Tensor winners = expand_dims(argmax(outputs[0], axis + 1), axis + 1);
      for (Tensor& output : outputs) output = squeeze(take_along_axis(output, winners, axis + 1), axis + 1);
    }
    return outputs;
  };
}

// Of [batch, ..., channels]. Every tap counts, and is 0 outside the input.
Tensor window_means(const Tensor& x, const SlidingAxes& axes) {
  Tensor y = padded_for_windows(x, axes, 0);
  if (core_can_pool(x, axes)) return pool_in_core(false, y, axes, {});
  for (std::size_t i = 0; i < axes.size(); ++i) y = mean(gather(y, tap_positions(axes[i]), i + 1), i + 2);
  return y;
}

// Stated padding may count towards the average, but what `ceil_mode` adds beyond it never does.
Kernel build_average_pool(NodeReader& node) {
  return [window = PoolWindow(node), counts_padding = node.flag("count_include_pad")](Arguments& in) {
    const SlidingAxes axes = window.over(in[0]);
    Tensor y = window_means(channels_last(in[0]), axes);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const SlidingAxis& axis = axes[i];
      const std::int64_t first = counts_padding ? 0 : axis.before;
      const std::int64_t counted_after = counts_padding ? axis.after : 0;
      if (first == 0 && axis.overhang() <= counted_after) continue;
      // ONNX's own test counts these taps, ONNX Runtime does not, and PyTorch has no dilation to settle it.
      if (counts_padding && axis.dilation > 1)
        fail(
            "'count_include_pad' has no agreed meaning where 'ceil_mode' takes a dilated window past the "
            "pads");
      const Tensor taps = tap_positions(axis);
      const Tensor counted = logical_and(taps >= first, taps < axis.before + axis.extent + counted_after);
      Ints extents(axes.size() - i + 1, 1);
      extents[0] = axis.windows;
      y /= reshape(mean(cast(counted, y.dtype()), 1), extents);
    }
    return channels_second(y);
  };
}

std::int64_t norm_order(NodeReader& node) {
  const std::int64_t order = node.integer("p", 2);
  if (order < 1) fail("the attribute 'p' is {}, but must be at least 1", order);
  return order;
}

Kernel build_lp_pool(NodeReader& node) {
  return [window = PoolWindow(node), order = norm_order(node)](Arguments& in) {
    const SlidingAxes axes = window.over(in[0]);
    Tensor sums = window_means(pow(abs(channels_last(with_room_for_powers(in[0]))), order), axes);
    for (const SlidingAxis& axis : axes) sums *= axis.taps;
    return narrowed(channels_second(pow(std::move(sums), 1 / static_cast<double>(order))), in[0].dtype());
  };
}

Ints spatial_axes(const Tensor& x) {
  if (x.rank() < 2) fail("needs [batch, channels, ...], but got shape {}", x.shape());
  Ints axes;
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Results run_global_average_pool(Arguments& in) { return mean(in[0], spatial_axes(in[0]), true); }
Results run_global_max_pool(Arguments& in) { return max(in[0], spatial_axes(in[0]), true); }

Kernel build_global_lp_pool(NodeReader& node) {
  return [order = norm_order(node)](Arguments& in) {
    const Tensor total = sum(pow(abs(with_room_for_powers(in[0])), order), spatial_axes(in[0]), true);
    return narrowed(pow(total, 1 / static_cast<double>(order)), in[0].dtype());
  };
}

}  // namespace

std::span<const OpSpec> pooling_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"AveragePool", "x", composite, build_average_pool},
      {"GlobalAveragePool", "x", arithmetic, plain<run_global_average_pool>},
      {"GlobalLpPool", "x", composite, build_global_lp_pool},
      {"GlobalMaxPool", "x", arithmetic, plain<run_global_max_pool>},
      {"LpPool", "x", composite, build_lp_pool},
      {"MaxPool", "x", selection, build_max_pool, 2},
  };
  return table;
}

}  // namespace tape::detail::importer
