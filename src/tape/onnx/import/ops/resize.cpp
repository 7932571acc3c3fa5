// Resize works one axis at a time: the host finds each output's taps and weights, and gathers apply them.
#include <algorithm>
#include <cmath>

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {
namespace {

struct ResizedAxis {
  int axis;
  std::int64_t from, to = 0;
  double length = 0;  // `to` before it is rounded
  double scale = 0;   // as the model states it; 0 if it states a size
  double crop_start = 0, crop_end = 1;

  double factor() const { return length / static_cast<double>(from); }
  // A stated scale has only float32's precision, so 1 / (1 / 3.0f) must count as 3.
  double unscaled(double position) const {
    if (scale == 0) return position * static_cast<double>(from) / length;
    const double quotient = position / scale;
    const double half_step = std::round(2 * quotient) / 2;
    return static_cast<float>(quotient) == half_step ? half_step : quotient;
  }
};

class Resize {
 public:
  // Upsample, and Resize in opset 10, take only scales and have only a mode.
  Resize(NodeReader& node, bool is_old) : scales_input_(is_old ? 1 : 2) {
    if (is_old) {
      mode_ = node.choice("mode", {"nearest", "linear"});
      if (node.opset() < 9) stated_scales_ = node.required<std::vector<float>>("scales");
      node.refuse_inputs_from(node.opset() < 9 ? 1 : 2);
      return;
    }
    mode_ = node.choice("mode", {"nearest", "linear", "cubic"});
    rounding_ = node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    transform_ = node.choice("coordinate_transformation_mode",
                             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                              "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    aspect_ = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    axes_ = node.integers("axes");
    cubic_coefficient_ = node.real("cubic_coeff_a", -0.75F);
    outside_value_ = node.real("extrapolation_value", 0);
    excludes_outside_ = node.flag("exclude_outside");
    antialiases_ = node.flag("antialias");
    if (mode_ != "nearest") node.set_kind(OpKind::composite);
  }

  Tensor operator()(const Arguments& in) const {
    if (mode_ != "nearest") require_float(in[0].dtype());
    const std::vector<ResizedAxis> axes = resized_axes(in);
    Tensor x = in[0];
    for (const ResizedAxis& axis : axes) {
      const std::vector<double> sources = source_positions(axis);
      bool unchanged = axis.to == axis.from;
      for (std::size_t i = 0; unchanged && i < sources.size(); ++i)
        unchanged = sources[i] == static_cast<double>(i);
      if (!unchanged) x = mode_ == "nearest" ? nearest(x, axis, sources) : interpolated(x, axis, sources);
    }
    if (!crops()) return x;
    for (const ResizedAxis& axis : axes) {
      const Tensor sources = along(axis, x, source_positions(axis));
      x = where(logical_or(sources<0, sources> axis.from - 1), cast(outside_value_, x.dtype()), x);
    }
    return x;
  }

 private:
  bool crops() const { return transform_ == "tf_crop_and_resize"; }

  std::vector<ResizedAxis> resized_axes(const Arguments& in) const {
    const Shape& shape = in[0].shape();
    std::vector<ResizedAxis> axes;
    for (const std::int64_t axis : resolve_axes(axes_.empty() ? Axes::all() : Axes(axes_), shape))
      axes.push_back({static_cast<int>(axis), shape[axis]});
    const std::size_t count = axes.size();
    const std::vector<double> scales =
        stated_scales_.empty() ? in.reals(scales_input_)
                               : std::vector<double>(stated_scales_.begin(), stated_scales_.end());
    const Ints sizes = in.integers(3);
    if (std::max(scales.size(), sizes.size()) != count || (!scales.empty() && !sizes.empty()))
      fail("{} axes need as many scales or sizes, but got {} and {}", count, scales.size(), sizes.size());
    const std::vector<double> crop = crops() ? in.reals(1) : std::vector<double>();
    if (crops() && crop.size() != 2 * count)
      fail("the roi needs {} values, but has {}", 2 * count, crop.size());

    for (std::size_t i = 0; i < count; ++i) {
      ResizedAxis& axis = axes[i];
      if (crops()) std::tie(axis.crop_start, axis.crop_end) = std::pair(crop[i], crop[i + count]);
      if (!std::isfinite(axis.crop_end - axis.crop_start)) fail("the roi is not finite");
      if (scales.empty()) {
        axis.length = static_cast<double>(sizes[i]);
      } else {
        axis.scale = scales[i];
        if (!(axis.scale > 0)) fail("the scale {} must be above 0", axis.scale);
        axis.length = static_cast<double>(axis.from) * (axis.crop_end - axis.crop_start) * axis.scale;
        if (static_cast<float>(axis.length) == std::round(axis.length)) axis.length = std::round(axis.length);
      }
    }
    const bool keeps_aspect = scales.empty() && aspect_ != "stretch" && count > 0;
    if (keeps_aspect) {
      const auto [least, most] = std::ranges::minmax(axes, {}, &ResizedAxis::factor);
      const ResizedAxis& limit = aspect_ == "not_larger" ? least : most;
      for (ResizedAxis& axis : axes)
        axis.length = limit.length * static_cast<double>(axis.from) / static_cast<double>(limit.from);
    }
    for (ResizedAxis& axis : axes) {
      const bool in_range = axis.length >= 0 && axis.length <= INT32_MAX;
      if (!in_range || (axis.from == 0 && axis.length > 0))
        fail("axis {} of shape {} cannot be resized to {}", axis.axis, shape, axis.length);
      axis.to = static_cast<std::int64_t>(axis.length + (keeps_aspect ? 0.5 : 0));
    }
    return axes;
  }

  double source_position(const ResizedAxis& axis, double i) const {
    const auto last = static_cast<double>(axis.from - 1);
    if (transform_ == "asymmetric") return axis.unscaled(i);
    if (transform_ == "align_corners") return axis.to > 1 ? i * last / static_cast<double>(axis.to - 1) : 0;
    if (crops()) {
      const double share = axis.to > 1 ? i / static_cast<double>(axis.to - 1) : 0.5;
      return std::lerp(axis.crop_start * last, axis.crop_end * last, share);
    }
    const double centre = axis.unscaled(i + 0.5);
    if (transform_ == "tf_half_pixel_for_nn") return centre;
    if (transform_ == "pytorch_half_pixel" && axis.to == 1) return 0;
    if (transform_ != "half_pixel_symmetric") return centre - 0.5;
    return centre - 0.5 + (last + 1) / 2 * (1 - static_cast<double>(axis.to) / axis.length);
  }

  // Far outside the input all positions give the same, so they are kept within what an integer holds.
  std::vector<double> source_positions(const ResizedAxis& axis) const {
    std::vector<double> positions(axis.to);
    for (std::int64_t i = 0; i < axis.to; ++i)
      positions[i] =
          std::clamp(source_position(axis, static_cast<double>(i)), -1.0, static_cast<double>(axis.from));
    return positions;
  }

  // One value for each position on the axis, shaped to broadcast against x.
  static Tensor along(const ResizedAxis& axis, const Tensor& x, const std::vector<double>& values) {
    Ints extents(x.rank() - axis.axis, 1);
    extents[0] = axis.to;
    return from_span(values, extents);
  }

  static Tensor picked(const Tensor& x, const ResizedAxis& axis, Ints indices) {
    for (std::int64_t& index : indices) index = std::clamp<std::int64_t>(index, 0, axis.from - 1);
    return gather(x, from_span(indices, {axis.to}), axis.axis);
  }

  Tensor nearest(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& sources) const {
    const std::string_view rounding = !rounding_.empty() ? rounding_ : axis.factor() < 1 ? "ceil" : "floor";
    Ints indices;
    for (const double source : sources) {
      const double shifted = source + (rounding == "round_prefer_ceil"    ? 0.5
                                       : rounding == "round_prefer_floor" ? -0.5
                                                                          : 0);
      const bool up = rounding == "ceil" || rounding == "round_prefer_floor";
      indices.push_back(static_cast<std::int64_t>(up ? std::ceil(shifted) : std::floor(shifted)));
    }
    return picked(x, axis, std::move(indices));
  }

  double filter_at(double distance) const {
    const double d = std::abs(distance);
    const double a = cubic_coefficient_;
    if (mode_ == "linear") return std::max(1 - d, 0.0);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
  }

  Tensor interpolated(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& sources) const {
    if (sources.empty()) return picked(x, axis, {});
    const double compression = antialiases_ ? std::min(axis.factor(), 1.0) : 1;
    const auto reach = static_cast<std::int64_t>(std::ceil((mode_ == "linear" ? 1 : 2) / compression));
    std::vector<Ints> indices(2 * reach, Ints(axis.to));
    std::vector<std::vector<double>> weights(2 * reach, std::vector<double>(axis.to));
    for (std::int64_t i = 0; i < axis.to; ++i) {
      double total = 0;
      for (std::int64_t tap = 0; tap < 2 * reach; ++tap) {
        const std::int64_t index = static_cast<std::int64_t>(std::floor(sources[i])) + 1 - reach + tap;
        const bool excluded = excludes_outside_ && (index < 0 || index >= axis.from);
        indices[tap][i] = index;
        weights[tap][i] = excluded ? 0 : filter_at((static_cast<double>(index) - sources[i]) * compression);
        total += weights[tap][i];
      }
      for (std::vector<double>& row : weights) row[i] /= total != 0 ? total : 1;
    }
    Tensor result;
    for (std::int64_t tap = 0; tap < 2 * reach; ++tap) {
      // With chain(), an infinite neighbour of weight 0 does no harm.
      Tensor term = chain(picked(x, axis, indices[tap]), cast(along(axis, x, weights[tap]), x.dtype()));
      result = tap == 0 ? std::move(term) : std::move(result) + term;
    }
    return result;
  }

  std::size_t scales_input_;
  std::vector<float> stated_scales_;
  std::string_view mode_;
  std::string_view rounding_;  // empty in the old forms, which round down when they enlarge and else up
  std::string_view transform_ = "asymmetric";
  std::string_view aspect_ = "stretch";
  Ints axes_;
  double cubic_coefficient_ = 0, outside_value_ = 0;
  bool excludes_outside_ = false, antialiases_ = false;
};

Kernel build_resize(NodeReader& node) { return Resize(node, node.opset() < 11); }
Kernel build_upsample(NodeReader& node) { return Resize(node, true); }

}  // namespace

std::span<const OpSpec> resize_ops() {
  static constexpr OpSpec table[] = {
      {"Resize", "x|sss", OpKind::selection, build_resize},
      {"Upsample", "x|s", OpKind::selection, build_upsample},
  };
  return table;
}

}  // namespace tape::detail::importer
