// Convolutions, pooling and resizing. Each stands between Transposes, most of which tidy.cpp cancels.
#include "kernels/common/interpolation.h"
#include "tape/core/tensor_impl.h"
#include "tape/onnx/export/mapping.h"

namespace tape::detail::exporter {
namespace {

Window window_of(const OpUse& op) {
  const Dims taps = op.attributes.dims("taps"), strides = op.attributes.dims("strides");
  const Dims dilations = op.attributes.dims("dilations"), pads = op.attributes.dims("pads");
  return {{taps[0], strides[0], dilations[0], pads[0], pads[1]},
          {taps[1], strides[1], dilations[1], pads[2], pads[3]}};
}

Attributes window_attributes(const Window& window) {
  const auto& [down, across] = window;
  return {{"kernel_shape", Dims{down.taps, across.taps}},
          {"strides", Dims{down.stride, across.stride}},
          {"dilations", Dims{down.dilation, across.dilation}},
          {"pads", Dims{down.before, across.before, down.after, across.after}}};
}

// Runtimes refuse images with no pixels or channels.
template <Value (*write)(const OpUse&)>
Value unless_empty(const OpUse& op) {
  const auto is_empty = [](const Shape& shape) { return extent_product(shape, 1, rank_of(shape)) == 0; };
  const bool empty = is_empty(op.result.shape) ||
                     std::ranges::any_of(op.inputs, [&](Value x) { return is_empty(x.shape()); });
  return empty ? filled(op.graph, 0, op.result.dtype, op.result.shape) : write(op);
}

// Of NCHW images, for an NHWC result of that shape.
Value slide(std::string_view type, const Values& inputs, const Shape& result, Attributes attributes) {
  return channels_last(
      node_of(type, inputs, {result[0], result[3], result[1], result[2]}, std::move(attributes)));
}

Value convolve(ConvPart wanted, const Window& window, Value x, Value filter, const Shape& result) {
  // A vmap puts axes before both. Its examples become groups.
  if (x.rank() > 4) {
    const std::int64_t examples = extent_product(x.shape(), 0, x.rank() - 4);
    const auto joined_shape = [&](const Shape& shape) {
      return Shape{shape[-4], shape[-3], shape[-2], examples * shape[-1]};
    };
    const auto join = [&](Value y) {
      return reshape(move_axes(y, 0, 3, y.rank() - 4), joined_shape(y.shape()));
    };
    const int leading = x.rank() - 4;
    const Value all = convolve(wanted, window, join(x), join(filter), joined_shape(result));
    const Dims split = joined(joined(dims_of(all.shape(), 0, 3), dims_of(result, 0, leading)), {result[-1]});
    return move_axes(reshape(all, split), 3, 0, leading);
  }
  Attributes attributes = window_attributes(window);
  attributes.emplace_back("group", (wanted == ConvPart::result ? x.dim(3) : result[3]) / filter.dim(2));
  if (wanted == ConvPart::image) {
    const auto unreached = [&](const WindowAxis& axis, int i) {
      return result[i] - (axis.start(x.dim(i) - 1) + (axis.taps - 1) * axis.dilation + 1 - axis.after);
    };
    attributes.emplace_back("output_padding", Dims{unreached(window.height, 1), unreached(window.width, 2)});
  }
  return slide(wanted == ConvPart::result ? "Conv" : "ConvTranspose",
               {channels_first(x), transpose(filter, {3, 2, 0, 1})}, result, std::move(attributes));
}

// A product with the image's patches. As a Conv its kernel would be the gradient, and its groups could not
// follow the batch.
Value write_filter_grad(const OpUse& op) {
  const auto [down, across] = window_of(op);
  const int leading = op[0].rank() - 4;
  const std::int64_t examples = extent_product(op[0].shape(), 0, leading);
  const Value g = op[1];
  const auto places = [&](const WindowAxis& axis, std::int64_t results) {
    return expand_dims(range(op.graph, axis.taps) * axis.dilation, 1) +
           range(op.graph, results) * axis.stride;
  };
  const Value image = pad(reshape(op[0], joined({examples}, dims_from(op[0].shape(), leading))),
                          {0, 0, down.before, across.before, 0}, {0, 0, down.after, across.after, 0});
  // [examples, images, taps, rows, taps, columns, channels]
  const Value patches = gather(gather(image, places(across, g.dim(-2)), 3), places(down, g.dim(-3)), 2);
  const std::int64_t taps = down.taps * across.taps, pixels = g.dim(-4) * g.dim(-3) * g.dim(-2);
  const std::int64_t inputs = op.result.shape[-2], groups = image.dim(-1) / inputs;
  const Value by_tap =
      reshape(transpose(patches, {0, 2, 4, 6, 1, 3, 5}), {examples, taps, groups, inputs, pixels});
  const Value by_group = move_axes(reshape(g, {examples, 1, pixels, groups, g.dim(-1) / groups}), 3, 2);
  return reshape(move_axes(matmul(by_tap, by_group), 2, 3), op.result.shape);
}

Value write_conv(const OpUse& op) {
  return convolve(ConvPart::result, window_of(op), op[0], op[1], op.result.shape);
}
Value write_conv_transpose(const OpUse& op) {
  return convolve(ConvPart::image, window_of(op), op[1], op[0], op.result.shape);
}

Value write_max_pool(const OpUse& op) {
  return slide("MaxPool", {channels_first(op[0])}, op.result.shape, window_attributes(window_of(op)));
}
Value write_avg_pool(const OpUse& op) {
  return slide("AveragePool", {channels_first(op[0])}, op.result.shape, window_attributes(window_of(op)));
}

// A choice counts through the pixels of its window, and ONNX counts through those of the image.
class WindowCorners {
 public:
  WindowCorners(const OpUse& op, const Shape& image, const Shape& pooled) : image_width_(image[2]) {
    const auto [down, across] = window_of(op);
    const Value lefts = expand_dims(range(op.graph, pooled[2]) * across.stride - across.before, 1);
    const Value tops = reshape(range(op.graph, pooled[1]) * down.stride - down.before, {pooled[1], 1, 1});
    corners_ = maximum(tops, 0) * image_width_ + maximum(lefts, 0);
    widths_ = minimum(lefts + across.taps, image_width_) - maximum(lefts, 0);
  }

  Value choices_of(Value pixels) const {
    const Value offsets = pixels - corners_;
    return offsets - offsets / image_width_ * (image_width_ - widths_);
  }
  Value pixels_of(Value choices) const {
    const Value wide = cast(choices, DType::int64);
    return corners_ + wide + wide / widths_ * (image_width_ - widths_);
  }

 private:
  std::int64_t image_width_;
  Value corners_, widths_;
};

Value write_choices(const OpUse& op) {
  const Shape& shape = op.result.shape;
  const Value among_all =
      positions_of("MaxPool", 1, {channels_first(order_key(op[0]))}, {shape[0], shape[3], shape[1], shape[2]},
                   window_attributes(window_of(op)));
  const Value pixels = channels_last(pointwise("Mod", {among_all, op[0].dim(1) * op[0].dim(2)}));
  return WindowCorners(op, op[0].shape(), shape).choices_of(pixels);
}

Value planes_of(Value images) {
  return reshape(channels_first(images), {images.dim(0), images.dim(3), images.dim(1) * images.dim(2)});
}
Value images_of(Value planes, const Shape& shape) {
  return channels_last(reshape(planes, {shape[0], shape[3], shape[1], shape[2]}));
}

Value write_pick(const OpUse& op) {
  const Value pixels = WindowCorners(op, op[0].shape(), op[1].shape()).pixels_of(op[1]);
  return images_of(gather_elements(planes_of(op[0]), planes_of(pixels), 2), op.result.shape);
}

Value write_unpick(const OpUse& op) {
  const Shape& shape = op.result.shape;
  const Value zeros = filled(op.graph, 0, op[0].dtype(), {shape[0], shape[3], shape[1] * shape[2]});
  const Value pixels = WindowCorners(op, shape, op[1].shape()).pixels_of(op[1]);
  return images_of(scatter_elements(zeros, planes_of(pixels), planes_of(op[0]), 2, "add"), shape);
}

// A sparse matrix that acts along one axis of an image.
class LineMap {
 public:
  void add(std::int64_t from, std::int64_t to, double weight) {
    sources_.push_back(from);
    targets_.push_back(to);
    weights_.push_back(weight);
  }

  Value applied(Value x, int axis, std::int64_t extent) const {
    OnnxGraph& graph = *x.graph;
    const Shape along = with_extent(Dims(x.rank() - axis, 1), 0, std::ssize(weights_));
    const Value weights = constant_of(graph, upload(weights_.data(), {along, DType::float64}));
    const Value terms = gather(x, integers(graph, sources_), axis) * cast(weights, x.dtype());
    const Value targets = broadcast_to(reshape(integers(graph, targets_), along), terms.shape());
    return scatter_elements(filled(graph, 0, x.dtype(), with_extent(x.shape(), axis, extent)), targets, terms,
                            axis, "add");
  }

 private:
  Dims sources_, targets_;
  std::vector<double> weights_;
};

Value write_spread(const OpUse& op) {
  const Window window = window_of(op);
  Value g = op[0];
  for (const int axis : {1, 2}) {
    const WindowAxis& line = axis == 1 ? window.height : window.width;
    LineMap map;
    for (std::int64_t i = 0; i < g.dim(axis); ++i) {
      const std::int64_t first = std::max<std::int64_t>(line.start(i), 0);
      const std::int64_t end = std::min(line.start(i) + line.taps, op.result.shape[axis]);
      for (std::int64_t pixel = first; pixel < end; ++pixel)
        map.add(i, pixel, 1 / static_cast<double>(end - first));
    }
    g = map.applied(g, axis, op.result.shape[axis]);
  }
  return g;
}

Value write_resample(const OpUse& op) {
  const AttributeList& given = op.attributes;
  const ResizedLine line({given.integer("from"), given.integer("to"), given.integer("align_corners") != 0,
                          given.integer("transposed") != 0});
  const auto axis = static_cast<int>(given.integer("axis"));
  const Shape& shape = op.result.shape;
  if (!line.resampling.transposed && op[0].rank() == 4 && op[0].dtype() == DType::float32) {
    const Value sizes = integers(op.graph, {shape[0], shape[3], shape[1], shape[2]});
    const char* const mode = line.resampling.align_corners ? "align_corners" : "half_pixel";
    return slide("Resize", {channels_first(op[0]), {}, {}, sizes}, shape,
                 {{"mode", "linear"}, {"coordinate_transformation_mode", mode}});
  }
  LineMap map;
  for (std::int64_t i = 0; i < shape[axis]; ++i) {
    const auto [first, count] = line.taps_of(i);
    for (std::int64_t tap = first; tap < first + count; ++tap) map.add(tap, i, line.weight(i, tap));
  }
  return map.applied(op[0], axis, shape[axis]);
}

}  // namespace

std::span<const Mapping> window_mappings() {
  static constexpr Mapping table[] = {
      {"conv2d", unless_empty<write_conv>},
      {"conv2d_transpose", unless_empty<write_conv_transpose>},
      {"conv2d_filter_grad", unless_empty<write_filter_grad>},
      {"max_pool2d", unless_empty<write_max_pool>},
      {"max_pool2d_choices", unless_empty<write_choices>},
      {"max_pool2d_pick", unless_empty<write_pick>},
      {"max_pool2d_grad", unless_empty<write_unpick>},
      {"avg_pool2d", unless_empty<write_avg_pool>},
      {"avg_pool2d_grad", unless_empty<write_spread>},
      {"resample", write_resample},
  };
  return table;
}

}  // namespace tape::detail::exporter
