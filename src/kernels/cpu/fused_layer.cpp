#include "tape/core/fused_layer.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "tape/core/dense_input.h"

namespace tape::detail {
namespace cpu {
namespace {

// A matrix or an HWIO filter as [depth, columns], in place if it can be.
class WeightMatrix : Pinned {
 public:
  WeightMatrix(const View& weights, bool is_depthwise) {
    const bool is_matrix = !is_depthwise && extent_product(weights.shape, 0, weights.rank() - 2) == 1;
    const std::optional<MatrixOperand> in_place = is_matrix ? as_matrix(weights) : std::nullopt;
    operand = in_place ? *in_place : MatrixOperand{dense_.emplace(weights)->data, weights.shape[-1], false};
  }

  MatrixOperand operand{};

 private:
  std::optional<DenseInput> dense_;
};

// Threads that share the rows out each read all the weights, and those that share the columns all of x. This
// gives the count of column parts with which the slowest is done first.
std::int64_t best_column_parts(const LayerArguments& layer, std::int64_t rows, std::int64_t parts) {
  constexpr std::int64_t products_per_load = 12;
  const std::int64_t width = simd().layer_loops().panel_width;
  const std::int64_t panels = divide_up(layer.columns, width);
  const auto cost = [&](std::int64_t column_parts) {
    const std::int64_t own_rows = divide_up(rows, parts / column_parts);
    const std::int64_t own_columns = std::min(divide_up(panels, column_parts) * width, layer.columns);
    return own_rows * own_columns + products_per_load * (own_rows + own_columns);
  };
  std::int64_t best = 1;
  for (std::int64_t count = 2; count <= std::min(parts, panels); ++count) {
    if (parts % count == 0 && cost(count) < cost(best)) best = count;
  }
  return best;
}

void multiply_layer(const LayerArguments& layer, std::int64_t rows) {
  const LayerLoops& loops = simd().layer_loops();
  const std::int64_t work = product_work(rows * layer.columns, layer.depth);
  const std::int64_t panels = divide_up(layer.columns, loops.panel_width);
  const std::int64_t parts = parallel_parts(rows * panels, work);
  const std::int64_t column_parts = best_column_parts(layer, rows, parts);
  const std::int64_t room = layer.packed == nullptr ? loops.workspace_size(layer) : 0;
  const Scratch<float> workspace(parts * room);
  const auto share = [](std::int64_t count, std::int64_t shares, std::int64_t i) {
    return Span{part_start(count, shares, i), part_start(count, shares, i + 1)};
  };
  parallel_for(parts, work, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t part = first; part < last; ++part) {
      const Span own = share(panels, column_parts, part % column_parts);
      loops.multiply(layer, share(rows, parts / column_parts, part / column_parts),
                     {own.first * loops.panel_width, std::min(own.last * loops.panel_width, layer.columns)},
                     workspace.data() + part * room);
    }
  });
}

// Of all the windows' taps along one axis.
double share_inside(const WindowAxis& axis, std::int64_t extent, std::int64_t results) {
  std::int64_t inside = 0;
  for (std::int64_t tap = 0; tap < axis.taps; ++tap) {
    const std::int64_t first = tap * axis.dilation - axis.before;
    const auto results_before = [&](std::int64_t position) {
      return std::min(divide_up(std::max<std::int64_t>(position - first, 0), axis.stride), results);
    };
    inside += results_before(extent) - results_before(0);
  }
  return static_cast<double>(inside) / static_cast<double>(axis.taps * results);
}

class LayerKernel final : public Kernel {
 public:
  explicit LayerKernel(FusedLayer layer) : layer_(std::move(layer)) {
    const View &x = layer_.x.view, &out = layer_.out.view;
    const bool convolves = layer_.window.has_value();
    const Shape image = convolves ? x.shape : Shape{1, 1, x.shape[0], x.shape[1]};
    sizes_.window = layer_.window.value_or(Window{});
    sizes_.height = image[1];
    sizes_.width = image[2];
    sizes_.channels = image[3];
    sizes_.pixel_step = convolves ? image[3] : x.strides[0];
    sizes_.result_height = convolves ? out.shape[1] : 1;
    sizes_.result_width = out.shape[-2];
    sizes_.columns = out.shape[-1];
    sizes_.depth = layer_.weights.view.size / sizes_.columns;
    sizes_.ending_count = layer_.endings.size();
  }

  void run(BufferTable buffers) const override {
    const auto floats_at = [&](const BufferView& x) { return reinterpret_cast<float*>(x.address(buffers)); };
    SmallVector<LayerEnding, 8> endings;
    for (const auto& [op, operands] : layer_.endings) {
      LayerEnding ending{op, {}, -1};
      for (std::size_t i = 0; i < operands.size(); ++i) ending.operands[i] = floats_at(operands[i]);
      if (!operands.empty() && operands[0].view.size > 1)
        ending.row_step = operands[0].view.size > sizes_.columns ? sizes_.columns : 0;
      endings.push_back(ending);
    }
    LayerArguments layer = sizes_;
    layer.x = floats_at(layer_.x);
    layer.out = floats_at(layer_.out);
    layer.endings = endings.data();
    layer.packed = layer_.packed ? reinterpret_cast<const float*>(buffers[*layer_.packed]) : nullptr;
    if (layer.packed != nullptr) {
      layer.weights.data = buffers[*layer_.packed];
      return run(layer);
    }
    const View weights = layer_.weights.at(buffers);
    const WeightMatrix matrix(weights, layer_.is_depthwise());
    layer.weights = matrix.operand;
    run(layer);
  }

 private:
  void run(const LayerArguments& layer) const {
    const std::int64_t results = layer_.out.view.size;
    if (!layer_.is_depthwise()) return multiply_layer(layer, results / layer.columns);
    parallel_for(results / (layer.result_width * layer.columns), results * layer.depth / 4,
                 [&](std::int64_t first, std::int64_t last) {
                   simd().layer_loops().convolve_depthwise(layer, {first, last});
                 });
  }

  FusedLayer layer_;
  LayerArguments sizes_{};
};

}  // namespace
}  // namespace cpu

bool host_layer_suits(const Window& window, const Shape& image, const Shape& filter, const Shape& result) {
  const std::int64_t channels = image[3], columns = filter[3], taps = filter[0] * filter[1];
  const bool is_depthwise = filter[2] != channels;
  if (is_depthwise && (filter[2] != 1 || columns != channels)) return false;
  const std::int64_t least = thresholds.least_layer_channels;
  if (!cpu::onednn_in_use() || least == 1) return true;
  constexpr std::int64_t most_depthwise_taps = 81;
  if (is_depthwise) return columns >= least && taps <= most_depthwise_taps;
  if (taps == 1) return std::min(channels, columns) >= least;
  // oneDNN skips all the padding, which only few pixels make up for.
  constexpr std::int64_t few_pixels = 64;
  const double inside = cpu::share_inside(window.height, image[1], result[1]) *
                        cpu::share_inside(window.width, image[2], result[2]);
  return columns >= 3 * least && channels >= least &&
         (inside > 0.7 || extent_product(result, 0, 3) <= few_pixels);
}

Tensor host_packed_weights(const View& weights, bool is_depthwise) {
  if (is_depthwise) return copy_of(weights, weights.dtype);
  const cpu::LayerLoops& loops = cpu::simd().layer_loops();
  const std::int64_t columns = weights.shape[-1], depth = weights.size / columns;
  Tensor packed = allocate(weights.with(Shape{loops.packed_size(depth, columns)}));
  loops.pack(cpu::WeightMatrix(weights, false).operand, depth, columns, impl_of(packed).as<float>());
  return packed;
}

std::unique_ptr<Kernel> host_layer_kernel(FusedLayer layer) {
  return std::make_unique<cpu::LayerKernel>(std::move(layer));
}

}  // namespace tape::detail
