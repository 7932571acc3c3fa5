// Ops that put the contents of windows back into an image.
#include "tape/onnx/import/ops/sliding.h"

namespace tape::detail::importer {
namespace {

Kernel build_col2im(NodeReader& node) {
  return [window = SlidingWindow(node)](Arguments& in) {
    const Tensor& x = in[0];
    const Ints block = in.integers(2);
    const Dims extents = Integers(in.integers(1)).values;
    const std::int64_t pixels = element_count(extents);
    const SlidingAxes axes = window.placed(joined({1, 1}, extents), block);
    const std::int64_t taps = element_count(block);
    const std::int64_t windows = element_count(of_each(axes, &SlidingAxis::windows));
    if (x.rank() != 3 || x.dim(1) % taps != 0 || x.dim(2) != windows)
      fail("shape {} does not hold {} blocks of {}", x.shape(), windows, Shape(block));

    // What lands in the padding goes to one more pixel, which is dropped.
    Tensor targets = zeros({}, DType::int64);
    Tensor is_inside = ones({}, DType::boolean);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Tensor coordinates = window_coordinates(axes, i) - axes[i].before;
      targets = targets * axes[i].extent + coordinates;
      is_inside = is_inside & (coordinates >= 0) & (coordinates < axes[i].extent);
    }
    const Dims planes = {x.dim(0), x.dim(1) / taps};
    const Tensor rows = transpose(reshape(x, {planes[0] * planes[1], taps * windows}));
    const Tensor sums = segment_sum(rows, reshape(where(is_inside, targets, pixels), {-1}), pixels + 1);
    return reshape(transpose(slice(sums, 0, 0, pixels)), joined(planes, extents));
  };
}

Kernel build_max_unpool(NodeReader& node) {
  node.required<Ints>("kernel_shape");
  return [window = SlidingWindow(node)](Arguments& in) {
    const Tensor& x = in[0];
    require_same_shape(in[1].shape(), x.shape());
    const SlidingAxes axes = window.stated(x.shape(), window.kernel_shape());
    Dims extents = dims_of(x.shape(), 0, 2);
    for (const SlidingAxis& axis : axes)
      extents.push_back(checked_add(checked_multiply(axis.extent - 1, axis.stride), axis.span()) -
                        axis.before - axis.after);
    const Shape shape = in.has(2) ? Shape(in.integers(2)) : Shape(extents);
    if (rank_of(shape) != x.rank()) fail("an output of shape {} does not fit shape {}", shape, x.shape());
    return reshape(scatter_update(zeros({element_count(shape)}, x.dtype()), in[1], x), shape);
  };
}

}  // namespace

std::span<const OpSpec> unfolded_ops() {
  static constexpr OpSpec table[] = {
      {"Col2Im", "xss", OpKind::composite, build_col2im},
      {"MaxUnpool", "xx|s", OpKind::selection, build_max_unpool},
  };
  return table;
}

}  // namespace tape::detail::importer
