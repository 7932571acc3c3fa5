// Ops that read an image at positions which are themselves tensors, and so have gradients.
#include "tape/onnx/import/ops/sliding.h"

namespace tape::detail::importer {
namespace {

// One of the pixels along an axis that a position is interpolated from.
struct Tap {
  Tensor index;     // it may lie outside the image, where there are zeros
  Tensor weight{};  // undefined for the nearest pixel
};
using Taps = std::vector<Tap>;

// So far out that no image reaches it, and near enough for exact integers.
Tensor within_reach(const Tensor& position) { return clip(position, -0x1p50, 0x1p50); }

Taps linear_taps(const Tensor& unclipped) {
  const Tensor position = within_reach(unclipped);
  const Tensor below = floor(position);
  const Tensor index = cast(below, DType::int64);
  const Tensor fraction = position - below;
  return {{index, 1 - fraction}, {index + 1, fraction}};
}

Taps cubic_taps(const Tensor& position) {
  constexpr double a = -0.75;
  const auto inner = [](const Tensor& d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const auto outer = [](const Tensor& d) { return a * (((d - 5) * d + 8) * d - 4); };
  const auto [above, fraction] = linear_taps(position)[1];
  return {{above - 2, outer(1 + fraction)},
          {above - 1, inner(fraction)},
          {above, inner(1 - fraction)},
          {above + 1, outer(2 - fraction)}};
}

// Reads images of [batch, channels, ...] at many points.
class Sampler {
 public:
  explicit Sampler(const Tensor& images) : extents_(dims_from(images.shape(), 2)) {
    const Shape& shape = images.shape();
    const std::int64_t count = checked_multiply(shape[0], element_count(extents_));
    // One more pixel, of zeros, stands for all outside.
    pixels_ = pad(reshape(channels_last(images), {count, shape[1]}), {{0, 1}, {0, 0}});
  }

  // `image` and every axis's taps broadcast to the shape of the points. The result adds an axis of channels.
  Tensor operator()(const Tensor& image, const std::vector<Taps>& axes,
                    Tensor (*combine)(Operand, Operand) = add) const {
    struct Corner {
      Tensor row, is_inside, weight;
    };
    std::vector<Corner> corners = {{image, ones({}, DType::boolean), Tensor()}};
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const std::int64_t extent = extents_[axis];
      for (const Corner& outer : std::exchange(corners, {})) {
        for (const auto& [index, weight] : axes[axis]) {
          corners.push_back({outer.row * extent + index, outer.is_inside & (index >= 0) & (index < extent),
                             outer.weight.defined() ? outer.weight * weight : weight});
        }
      }
    }
    Tensor result;
    for (const Corner& corner : corners) {
      Tensor term = gather(pixels_, where(corner.is_inside, corner.row, pixels_.dim(0) - 1));
      if (corner.weight.defined()) term *= expand_dims(narrowed(corner.weight, pixels_.dtype()), -1);
      result = result.defined() ? combine(std::move(result), term) : std::move(term);
    }
    return result;
  }

 private:
  Shape extents_;
  Tensor pixels_;
};

// 0, 1, ... along the first of `rank` axes.
Tensor image_numbers(std::int64_t count, int rank) {
  return reshape(arange(0, count), joined({count}, Dims(rank - 1, 1)));
}

// The corners of a pixel double with each axis.
void require_sampled_images(const Tensor& x) {
  if (x.rank() < 3 || x.rank() > 7)
    fail("needs [batch, channels] and 1 to 5 more axes, but got shape {}", x.shape());
}

class GridSampleOp {
 public:
  explicit GridSampleOp(NodeReader& node)
      : mode_(node.opset() < 20 ? node.choice("mode", {"bilinear", "nearest", "bicubic"})
                                : node.choice("mode", {"linear", "nearest", "cubic"})),
        padding_(node.choice("padding_mode", {"zeros", "border", "reflection"})),
        aligns_corners_(node.flag("align_corners")) {}

  Tensor operator()(const Arguments& in) const {
    const Tensor& x = in[0];
    require_sampled_images(x);
    const int spatial = x.rank() - 2;
    require_float(in[1].dtype());
    if (in[1].rank() != x.rank() || in[1].dim(0) != x.dim(0) || in[1].dim(-1) != spatial)
      fail("a grid of shape {} does not fit an input of shape {}", in[1].shape(), x.shape());
    const DType dtype = mode_ == "nearest"    ? x.dtype()
                        : is_float(x.dtype()) ? compute_dtype(x.dtype())
                                              : DType::float64;
    // The grid lists the last axis first.
    const Tensors coordinates =
        unstack(dtype == DType::float64 ? narrowed(in[1], dtype) : widened(in[1]), -1);
    std::vector<Taps> axes;
    axes.reserve(spatial);
    for (int axis = 0; axis < spatial; ++axis)
      axes.push_back(taps_at(coordinates[spatial - 1 - axis], x.dim(axis + 2)));
    const Tensor y = Sampler(narrowed(x, dtype))(image_numbers(x.dim(0), spatial + 1), axes);
    return channels_second(narrowed(y, x.dtype()));
  }

 private:
  Taps taps_at(const Tensor& coordinate, std::int64_t extent) const {
    const Tensor position =
        aligns_corners_ ? (coordinate + 1) / 2 * (extent - 1) : ((coordinate + 1) * extent - 1) / 2;
    Taps taps = mode_ == "nearest"         ? Taps{{cast(round(within_reach(position)), DType::int64)}}
                : mode_.ends_with("cubic") ? cubic_taps(position)
                                           : linear_taps(position);
    if (padding_ == "zeros" || extent == 0) return taps;
    for (Tap& tap : taps)
      tap.index = padding_ == "border" ? clip(tap.index, 0, extent - 1) : reflected(tap.index, extent);
    return taps;
  }

  // The mirrors stand at the centres of the outer pixels, or at their edges.
  Tensor reflected(const Tensor& index, std::int64_t extent) const {
    const std::int64_t period = aligns_corners_ ? std::max<std::int64_t>(2 * extent - 2, 1) : 2 * extent;
    const Tensor place = mod(index, period);
    return minimum(place, period - (aligns_corners_ ? 0 : 1) - place);
  }

  std::string_view mode_, padding_;
  bool aligns_corners_;
};

Kernel build_grid_sample(NodeReader& node) { return GridSampleOp(node); }

Kernel build_affine_grid(NodeReader& node) {
  return [aligns_corners = node.flag("align_corners")](Arguments& in) {
    const Tensor& matrices = in[0];
    const Shape size = in.integers(1);
    const int spatial = rank_of(size) - 2;
    require_float(matrices.dtype());
    if ((spatial != 2 && spatial != 3) || matrices.shape() != Shape{size[0], spatial, spatial + 1})
      fail("matrices of shape {} do not fit images of shape {}", matrices.shape(), size);
    element_count(size);
    const Shape column_shape = joined(joined({size[0]}, Dims(spatial, 1)), {spatial});
    const Tensors columns = unstack(matrices, -1);
    Tensor grid = reshape(columns.back(), column_shape);
    for (int i = 0; i < spatial; ++i) {
      const std::int64_t extent = size[-1 - i];
      const Tensor twice = arange(0, extent, 1, DType::float64) * 2;
      const Tensor steps =
          aligns_corners ? twice / std::max<std::int64_t>(extent - 1, 1) : (twice + 1) / extent;
      const Tensor coordinates =
          reshape(narrowed(steps - 1, matrices.dtype()), joined({extent}, Dims(i + 1, 1)));
      grid = coordinates * reshape(columns[i], column_shape) + grid;
    }
    return grid;
  };
}

class RoiAlignOp {
 public:
  explicit RoiAlignOp(NodeReader& node)
      : takes_maximum_(node.choice("mode", {"avg", "max"}) == "max"),
        is_centred_(node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                                      {"half_pixel", "output_half_pixel"}) == "half_pixel"),
        bins_{node.integer("output_height", 1), node.integer("output_width", 1)},
        samples_(node.integer("sampling_ratio", 0)),
        scale_(node.real("spatial_scale", 1)) {
    check_count("the attribute 'output_height'", bins_[0]);
    check_count("the attribute 'output_width'", bins_[1]);
    samples_ = std::max<std::int64_t>(samples_, 0);  // PyTorch writes -1 for 0
  }

  Tensor operator()(const Arguments& in) const {
    const Tensor& x = in[0];
    if (x.rank() != 4 || in[2].rank() != 1 || in[1].shape() != Shape{in[2].dim(0), 4})
      fail("an input {}, regions {} and indices {} do not fit", x.shape(), in[1].shape(), in[2].shape());
    require_float(x.dtype());
    const Tensor images = gather(arange(0, x.dim(0)), in[2]);  // which checks their range
    const Tensor corners = flip(reshape(in[1] * scale_ - (is_centred_ ? 0.5 : 0), {images.size(), 2, 2}), 2);
    const Tensors ends = unstack(corners, 1);
    const Tensor sizes = is_centred_ ? ends[1] - ends[0] : maximum(ends[1] - ends[0], 1);
    const Sampler sampler(x);
    const Shape& shape = x.shape();
    if (samples_ > 0 || images.size() == 0)
      return pooled(sampler, shape, images, ends[0], sizes, {samples_, samples_});

    // Each region has as many samples as pixels.
    const auto lengths = sizes.to_vector<double>();
    Tensors regions;
    for (std::int64_t i = 0; i < images.size(); ++i) {
      const auto samples = [&](int axis) {
        const double count = std::ceil(lengths[2 * i + axis] / static_cast<double>(bins_[axis]));
        if (!(count < 1 << 16))
          fail("region {} has a size of {}, which is out of range", i, lengths[2 * i + axis]);
        return static_cast<std::int64_t>(std::max(count, 0.0));
      };
      const auto own = [&](const Tensor& all) { return slice(all, 0, i, i + 1); };
      regions.push_back(
          pooled(sampler, shape, own(images), own(ends[0]), own(sizes), {samples(0), samples(1)}));
    }
    return concat(regions, 0);
  }

 private:
  using HeightAndWidth = std::array<std::int64_t, 2>;

  Tensor pooled(const Sampler& sampler, const Shape& shape, const Tensor& images, const Tensor& starts,
                const Tensor& sizes, HeightAndWidth samples) const {
    const std::int64_t regions = images.size();
    if (std::min(samples[0], samples[1]) == 0)
      return zeros({regions, shape[1], bins_[0], bins_[1]}, sizes.dtype());
    std::vector<Taps> axes;
    for (const int axis : {0, 1}) {
      const std::int64_t extent = shape[axis + 2];
      const std::int64_t count = checked_multiply(bins_[axis], samples[axis]);
      const auto column = [&](const Tensor& both) { return slice(both, 1, axis, axis + 1); };
      const Tensor along =
          column(starts) + (arange(0, count, 1, sizes.dtype()) + 0.5) * (column(sizes) / count);
      const Tensor position = expand_dims(along, 2 - axis);
      // Up to a pixel outside, the edge continues.
      axes.push_back(
          linear_taps(where((position < -1) | (position > extent), -2, clip(position, 0, extent - 1))));
    }
    // ONNX's maximum is that of the weighted pixels, not of their sums.
    const Tensor points = sampler(reshape(images, {regions, 1, 1}), axes, takes_maximum_ ? maximum : add);
    const Tensor by_bin = reshape(points, {regions, bins_[0], samples[0], bins_[1], samples[1], shape[1]});
    return channels_second(takes_maximum_ ? max(by_bin, {2, 4}) : mean(by_bin, {2, 4}));
  }

  bool takes_maximum_, is_centred_;
  HeightAndWidth bins_;
  std::int64_t samples_;
  double scale_;
};

Kernel build_roi_align(NodeReader& node) { return RoiAlignOp(node); }

Kernel build_deformable_conv(NodeReader& node) {
  const std::int64_t groups = node.integer("group", 1);
  const std::int64_t offset_groups = node.integer("offset_group", 1);
  check_count("the attribute 'group'", groups);
  check_count("the attribute 'offset_group'", offset_groups);
  return [window = SlidingWindow(node), groups, offset_groups](Arguments& in) {
    const Tensor& x = in[0];
    const Tensor& weights = in[1];
    require_sampled_images(x);
    require_float(x.dtype());
    if (weights.rank() != x.rank() || x.dim(1) != checked_multiply(weights.dim(1), groups) ||
        weights.dim(0) % groups != 0 || x.dim(1) % offset_groups != 0)
      fail("an input of shape {} does not fit weights of shape {} and its groups", x.shape(),
           weights.shape());
    const SlidingAxes axes =
        window.placed(x.shape(), Ints(weights.shape().begin() + 2, weights.shape().end()));
    const std::int64_t taps = element_count(of_each(axes, &SlidingAxis::taps));
    const std::int64_t windows = element_count(of_each(axes, &SlidingAxis::windows));
    const auto output_shape = [&](std::int64_t channels) {
      return Shape(joined({x.dim(0), channels}, of_each(axes, &SlidingAxis::windows)));
    };
    require_same_shape(in[2].shape(), output_shape(checked_multiply(
                                          offset_groups, checked_multiply(taps, std::ssize(axes)))));
    if (in.has(3)) require_same_shape(in[3].shape(), {weights.dim(0)});
    if (in.has(4)) require_same_shape(in[4].shape(), output_shape(offset_groups * taps));

    // Each group of offsets has an image of its own.
    const std::int64_t images = x.dim(0) * offset_groups;
    const Tensors offsets = unstack(reshape(in[2], {images, taps, axes.size(), windows}), 2);
    std::vector<Taps> positions;
    positions.reserve(axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i)
      positions.push_back(
          linear_taps(offsets[i] + cast(window_coordinates(axes, i) - axes[i].before, x.dtype())));
    const Sampler sampler(reshape(x, joined({images, x.dim(1) / offset_groups}, dims_from(x.shape(), 2))));
    Tensor columns = sampler(image_numbers(images, 3), positions);
    if (in.has(4)) columns *= reshape(in[4], {images, taps, windows, 1});
    const std::int64_t terms = weights.dim(1) * taps;
    const Tensor y = reshape(matmul(reshape(weights, {groups, weights.dim(0) / groups, terms}),
                                    reshape(channels_second(columns), {x.dim(0), groups, terms, windows})),
                             output_shape(weights.dim(0)));
    return in.has(3) ? y + reshape(in[3], joined({weights.dim(0)}, Dims(axes.size(), 1))) : y;
  };
}

}  // namespace

std::span<const OpSpec> sampling_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"AffineGrid", "xs", composite, build_affine_grid},
      {"DeformConv", "xxx|xx", composite, build_deformable_conv},
      {"GridSample", "xf", arithmetic, build_grid_sample},
      {"RoiAlign", "xfs", composite, build_roi_align},
  };
  return table;
}

}  // namespace tape::detail::importer
