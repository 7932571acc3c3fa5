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
  explicit WeightMatrix(const View& weights) {
    const bool has_one_tap = extent_product(weights.shape, 0, weights.rank() - 2) == 1;
    const std::optional<MatrixOperand> in_place = has_one_tap ? as_matrix(weights) : std::nullopt;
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
    const WeightMatrix matrix(weights);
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

// With few results for each patch, or short runs in it, gathering it costs more than oneDNN's whole call.
bool host_layer_suits(const Window& window, const Shape& image, const Shape& filter) {
  const std::int64_t channels = image[3], columns = filter[3];
  const bool is_depthwise = filter[2] != channels;
  if (is_depthwise && (filter[2] != 1 || columns != channels)) return false;
  if (!cpu::onednn_in_use()) return true;
  const std::int64_t least = thresholds.least_layer_channels;
  if (is_depthwise || filter[0] * filter[1] == 1) return columns >= least;
  return columns >= 3 * least && (window.width.dilation == 1 ? filter[1] : 1) * channels >= least;
}

Tensor host_packed_weights(const View& weights, bool is_depthwise) {
  if (is_depthwise) return copy_of(weights, weights.dtype);
  const cpu::LayerLoops& loops = cpu::simd().layer_loops();
  const std::int64_t columns = weights.shape[-1], depth = weights.size / columns;
  Tensor packed = allocate(weights.with(Shape{loops.packed_size(depth, columns)}));
  loops.pack(cpu::WeightMatrix(weights).operand, depth, columns, impl_of(packed).as<float>());
  return packed;
}

std::unique_ptr<Kernel> host_layer_kernel(FusedLayer layer) {
  return std::make_unique<cpu::LayerKernel>(std::move(layer));
}

}  // namespace tape::detail
