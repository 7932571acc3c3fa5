// The ops. Each is differentiable to any order in every float input. docs/ops.md is the reference.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "tape/api/operand.h"
#include "tape/api/random.h"

namespace tape {

// ---- Elementwise, with NumPy's broadcasting

Tensor negative(Operand x);
Tensor abs(Operand x);
Tensor sign(Operand x);
Tensor square(Operand x);
Tensor sqrt(Operand x);
Tensor rsqrt(Operand x);
Tensor reciprocal(Operand x);
Tensor exp(Operand x);
Tensor expm1(Operand x);
Tensor log(Operand x);
Tensor log1p(Operand x);
Tensor log2(Operand x);
Tensor log10(Operand x);
Tensor sin(Operand x);
Tensor cos(Operand x);
Tensor tan(Operand x);
Tensor asin(Operand x);
Tensor acos(Operand x);
Tensor atan(Operand x);
Tensor sinh(Operand x);
Tensor cosh(Operand x);
Tensor tanh(Operand x);
Tensor asinh(Operand x);
Tensor acosh(Operand x);
Tensor atanh(Operand x);
Tensor erf(Operand x);
Tensor floor(Operand x);
Tensor ceil(Operand x);
Tensor round(Operand x);  ///< halves go to the even neighbour

Tensor sigmoid(Operand x);
Tensor log_sigmoid(Operand x);
Tensor softplus(Operand x);
Tensor relu(Operand x);
Tensor leaky_relu(Operand x, double slope = 0.2);
Tensor elu(Operand x);
Tensor gelu(Operand x);       ///< the exact form, with erf
Tensor gelu_tanh(Operand x);  ///< the approximation with tanh, as in GPT-2
Tensor silu(Operand x);

/// Casts to integers truncate and saturate, and NaN gives 0.
Tensor cast(Operand x, DType dtype);
/// The same values, as a constant.
Tensor stop_gradient(Operand x);

Tensor add(Operand a, Operand b);
Tensor subtract(Operand a, Operand b);
Tensor multiply(Operand a, Operand b);
Tensor divide(Operand a, Operand b);
/// Rounds the quotient down. For integers, here and in mod, a divisor of 0 throws.
Tensor floor_divide(Operand a, Operand b);
Tensor mod(Operand a, Operand b);  ///< with the sign of b
Tensor pow(Operand base, Operand exponent);
Tensor atan2(Operand y, Operand x);
Tensor hypot(Operand a, Operand b);
Tensor logaddexp(Operand a, Operand b);  ///< log(exp(a) + exp(b))
/// The sum of tensors of one shape.
Tensor add_n(const Operands& terms);

Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);
Tensor where(Operand condition, Operand if_true, Operand if_false);
Tensor clip(Operand x, Operand low, Operand high);

Tensor equal(Operand a, Operand b);
Tensor not_equal(Operand a, Operand b);
Tensor less(Operand a, Operand b);
Tensor less_equal(Operand a, Operand b);
Tensor greater(Operand a, Operand b);
Tensor greater_equal(Operand a, Operand b);
Tensor logical_and(Operand a, Operand b);
Tensor logical_or(Operand a, Operand b);
Tensor logical_not(Operand x);
Tensor is_nan(Operand x);
Tensor is_finite(Operand x);

Tensor operator-(Operand x);
Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
Tensor operator/(Operand a, Operand b);
Tensor operator==(Operand a, Operand b);
Tensor operator!=(Operand a, Operand b);
Tensor operator<(Operand a, Operand b);
Tensor operator<=(Operand a, Operand b);
Tensor operator>(Operand a, Operand b);
Tensor operator>=(Operand a, Operand b);
/// These three are for booleans.
Tensor operator&(Operand a, Operand b);
Tensor operator|(Operand a, Operand b);
Tensor operator!(Operand x);
/// `x += y` is `x = std::move(x) + y`: copies of x keep their value.
Tensor& operator+=(Tensor& x, Operand y);
Tensor& operator-=(Tensor& x, Operand y);
Tensor& operator*=(Tensor& x, Operand y);
Tensor& operator/=(Tensor& x, Operand y);

// ---- Reductions, scans and order

Tensor sum(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
Tensor mean(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
Tensor prod(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
Tensor max(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
Tensor min(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
Tensor logsumexp(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
/// Divides by n.
Tensor variance(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
/// Euclidean.
Tensor norm(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
Tensor any(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
Tensor all(Operand x, const Axes& axes = Axes::all(), bool keep_dims = false);
/// int64; the first of equals, or the first NaN.
Tensor argmax(Operand x, detail::Integer axis);
Tensor argmin(Operand x, detail::Integer axis);
Tensor cumsum(Operand x, detail::Integer axis);
Tensor cumprod(Operand x, detail::Integer axis);
/// Ascending and stable, with NaN last.
Tensor sort(Operand x, detail::Integer axis = -1);
Tensor argsort(Operand x, detail::Integer axis = -1);
struct TopK {
  Tensor values, indices;
};
/// The k largest along the last axis, descending. NaN is the largest, and equals keep their order.
TopK top_k(Operand x, detail::Integer k);
struct SearchOptions {
  bool after_equals = false;  ///< NumPy's side="right"
};
/// Where each value would go in `sorted`, which is one ascending row, or one for each row of `values`. int64.
Tensor searchsorted(Operand sorted, Operand values, SearchOptions options = {});
struct Unique {
  Tensor values;   ///< ascending, with at most one NaN
  Tensor inverse;  ///< shaped like x: the place of each element among the values
  Tensor counts;
};
Unique unique(Operand x);
/// The coordinates of the true or nonzero elements, as int64 [count, rank], for gather_nd.
Tensor nonzero(Operand x);

// ---- Shapes and layout

/// One extent may be -1.
Tensor reshape(Operand x, const Shape& shape);
/// Reverses the axes.
Tensor transpose(Operand x);
Tensor transpose(Operand x, const Axes& permutation);
Tensor expand_dims(Operand x, detail::Integer axis);
/// Axes::all() drops every axis of extent 1.
Tensor squeeze(Operand x, const Axes& axes);
Tensor broadcast_to(Operand x, const Shape& shape);
Tensor tile(Operand x, const detail::Integers& repeats);
/// Python's `start:stop:step` along one axis.
Tensor slice(Operand x, detail::Integer axis, detail::Integer start, detail::Integer stop,
             detail::Integer step = 1);
Tensor flip(Operand x, const Axes& axes);
Tensor roll(Operand x, detail::Integer shift, detail::Integer axis);
/// Zeroes what is above, or below, a diagonal of the last two axes. Diagonal 1 is the one above the main one.
Tensor tril(Operand x, detail::Integer diagonal = 0);
Tensor triu(Operand x, detail::Integer diagonal = 0);
Tensor concat(const Operands& pieces, detail::Integer axis);
Tensor stack(const Operands& pieces, detail::Integer axis = 0);
Tensors unstack(Operand x, detail::Integer axis = 0);
Tensors split(Operand x, detail::Integer equal_parts, detail::Integer axis);
/// One size may be -1, for the rest.
Tensors split_sizes(Operand x, const detail::Integers& sizes, detail::Integer axis);

/// The widths before and after, for every axis.
using Paddings = std::vector<std::pair<std::int64_t, std::int64_t>>;
enum class PadMode : std::uint8_t { reflect, symmetric, edge, wrap };
/// `fill` is a number or a rank-0 tensor. Negative widths crop.
Tensor pad(Operand x, const Paddings& paddings, Operand fill = 0);
Tensor pad(Operand x, const Paddings& paddings, PadMode mode);

// ---- Gather and scatter. Indices are int32 or int64, and never negative.

Tensor gather(Operand x, Operand indices, detail::Integer axis = 0);
/// `indices` is [..., depth]: coordinates in the first `depth` axes.
Tensor gather_nd(Operand x, Operand indices);
Tensor take_along_axis(Operand x, Operand indices, detail::Integer axis);
/// Adds `updates`, of shape indices.shape[:-1] + shape[depth:], into zeros.
Tensor scatter_nd(Operand indices, Operand updates, const Shape& shape);
/// Of duplicate indices the last wins. Pass x as an rvalue, here and below, to pay only for the updates.
Tensor tensor_scatter_update(Operand x, Operand indices, Operand updates);
Tensor tensor_scatter_add(Operand x, Operand indices, Operand updates);
Tensor tensor_scatter_sub(Operand x, Operand indices, Operand updates);
Tensor tensor_scatter_min(Operand x, Operand indices, Operand updates);
Tensor tensor_scatter_max(Operand x, Operand indices, Operand updates);
/// By rows: `updates` is rows.shape + x.shape[1:].
Tensor scatter_add(Operand x, Operand rows, Operand updates);
Tensor scatter_update(Operand x, Operand rows, Operand updates);
/// At the elements that take_along_axis picks. The updates broadcast to the shape of its result.
Tensor scatter_add_along_axis(Operand x, Operand indices, Operand updates, detail::Integer axis);
Tensor scatter_update_along_axis(Operand x, Operand indices, Operand updates, detail::Integer axis);
/// `ids` may come in any order. An empty segment is 0 for sum and mean, and -inf for max.
Tensor segment_sum(Operand x, Operand ids, detail::Integer segments);
Tensor segment_mean(Operand x, Operand ids, detail::Integer segments);
Tensor segment_max(Operand x, Operand ids, detail::Integer segments);

// ---- Linear algebra and networks

/// As NumPy's: batches broadcast, and vectors are allowed.
Tensor matmul(Operand a, Operand b);
/// matmul(x, weights) + bias.
Tensor linear(Operand x, Operand weights, Operand bias);
/// NumPy's notation, with `...`, repeated letters and an optional `->`.
Tensor einsum(std::string_view equation, const Operands& operands);

enum class Padding : std::uint8_t { valid, same };
/// One number for both image axes, or a height and a width.
class Size2d {
 public:
  /// Not given.
  Size2d() = default;
  template <detail::IntegerType I>
  Size2d(I both) : Size2d(both, both) {}
  Size2d(detail::Integer height, detail::Integer width) : height_(height), width_(width), given_(true) {}

  std::int64_t height() const { return height_; }
  std::int64_t width() const { return width_; }
  bool given() const { return given_; }

 private:
  std::int64_t height_ = 0, width_ = 0;
  bool given_ = false;
};
struct ConvOptions {
  Size2d strides = 1;
  Padding padding = Padding::valid;
  Size2d dilations = 1;
  Paddings pads{};  ///< for each image axis, instead of `padding`
};
/// The count of groups is the image's channels over the filter's `i`.
Tensor conv2d(Operand nhwc, Operand hwio, ConvOptions options = {});
/// The output's size is as Keras gives it. `pads` are taken off the full output, and a negative one extends
/// it.
Tensor conv2d_transpose(Operand nhwc, Operand hwoi, ConvOptions options = {});
struct PoolOptions {
  Size2d window = 2;
  Size2d strides{};  ///< the window's, if not given
  Padding padding = Padding::valid;
  Paddings pads{};  ///< for each image axis, instead of `padding`; each is less than the window
};
Tensor max_pool2d(Operand nhwc, PoolOptions options = {});
/// Padding does not count towards the average.
Tensor avg_pool2d(Operand nhwc, PoolOptions options = {});

/// One number for all the axes of a window, or one for each.
class SizeNd {
 public:
  /// Not given.
  SizeNd() = default;
  template <detail::IntegerType I>
  SizeNd(I all) : sizes_{detail::Integer(all)} {}
  SizeNd(std::initializer_list<detail::Integer> each) : sizes_(detail::Integers(each).values) {}
  SizeNd(detail::Dims each) : sizes_(std::move(each)) {}

 private:
  friend struct detail::Access;
  detail::Dims sizes_;
};
struct ConvNdOptions {
  SizeNd strides = 1;
  Padding padding = Padding::valid;
  SizeNd dilations = 1;
  Paddings pads{};
};
struct PoolNdOptions {
  SizeNd window = 2;
  SizeNd strides{};
  Padding padding = Padding::valid;
  Paddings pads{};
};
/// As the 2-D ops, on [batch, width, channels] and [batch, depth, height, width, channels].
Tensor conv1d(Operand nwc, Operand wio, const ConvNdOptions& options = {});
Tensor conv3d(Operand ndhwc, Operand dhwio, const ConvNdOptions& options = {});
Tensor conv1d_transpose(Operand nwc, Operand woi, const ConvNdOptions& options = {});
Tensor conv3d_transpose(Operand ndhwc, Operand dhwoi, const ConvNdOptions& options = {});
Tensor max_pool1d(Operand nwc, const PoolNdOptions& options = {});
Tensor max_pool3d(Operand ndhwc, const PoolNdOptions& options = {});
Tensor avg_pool1d(Operand nwc, const PoolNdOptions& options = {});
Tensor avg_pool3d(Operand ndhwc, const PoolNdOptions& options = {});

enum class Interpolation : std::uint8_t { nearest, linear };
struct ResizeOptions {
  Interpolation method = Interpolation::linear;
  bool align_corners = false;  ///< the centres of the corner pixels coincide, and not the images' edges
};
Tensor resize2d(Operand nhwc, Size2d size, ResizeOptions options = {});

struct AttentionOptions {
  Tensor mask{};                  ///< boolean; true attends
  bool causal = false;            ///< query i sees keys 0 to i + causal_offset
  Tensor bias{};                  ///< added to the scaled scores
  std::optional<double> scale{};  ///< of the scores; 1 / sqrt(features) if not given
  std::int64_t causal_offset = 0;
};
/// On [..., positions, features]. The key and the value may have fewer heads (axis -3) than the query, if
/// they divide its count; neighbouring query heads then share one. Memory is linear in the count of
/// positions.
Tensor attention(Operand query, Operand key, Operand value, const AttentionOptions& options = {});

Tensor softmax(Operand x, detail::Integer axis = -1);
Tensor log_softmax(Operand x, detail::Integer axis = -1);
/// Over the last axis.
Tensor layer_norm(Operand x, Operand scale, Operand offset, double epsilon = 1e-5);
/// x over its root mean square on the last axis, times `scale`.
Tensor rms_norm(Operand x, Operand scale, double epsilon = 1e-6);
/// Zeroes each element with probability `rate`, and scales the rest by 1 / (1 - rate).
Tensor dropout(Operand x, double rate, Rng& rng);
/// One loss per example. `labels` are class ids, or probabilities shaped like `logits`.
Tensor softmax_cross_entropy(Operand logits, Operand labels);
struct CrossEntropyOptions {
  double label_smoothing = 0;                   ///< the part of each label that all classes share
  std::optional<std::int64_t> ignored_class{};  ///< an example with this id has a loss of 0
};
/// softmax_cross_entropy, with options.
Tensor cross_entropy(Operand logits, Operand labels, CrossEntropyOptions options = {});
/// One loss per element.
Tensor sigmoid_cross_entropy(Operand logits, Operand labels);
/// A scalar.
Tensor mean_squared_error(Operand predictions, Operand targets);

}  // namespace tape
