// The quantisation ops, in floats. Their integer sums are exact: each stays below what its float can count
// to.
#include "ops/matmul.h"
#include "tape/onnx/import/ops/conversion.h"
#include "tape/onnx/import/ops/convolution.h"

namespace tape::detail::importer {
namespace {

// So many products of two differences of 8-bit integers sum to less than 2^24.
constexpr std::int64_t exact_terms = 256;

// Spreads a scale or a zero point over its tensor: it is one number, one for each position on an axis, or one
// for each block along it.
class Granularity {
 public:
  explicit Granularity(NodeReader& node)
      : axis_(node.integer("axis", 1)), block_(node.opset() >= 21 ? node.integer("block_size", 0) : 0) {
    if (block_ < 0) fail("the attribute 'block_size' is {}, but must not be negative", block_);
  }

  Tensor spread(const Tensor& values, const Shape& shape) const {
    if (values.size() == 1 && (block_ == 0 || values.rank() == 0)) return reshape(values, {});
    const int axis = rank_of(shape) == 1 ? 0 : resolve_axis(axis_, shape);
    const Shape wanted =
        block_ > 0 ? with_extent(shape, axis, divide_up(shape[axis], block_)) : Shape{shape[axis]};
    if (values.shape() != wanted)
      fail("shape {} needs scales and zero points of shape {}, but got {}", shape, wanted, values.shape());
    if (block_ > 0) return gather(values, floor_divide(arange(0, shape[axis]), block_), axis);
    return reshape(values, joined({shape[axis]}, Dims(rank_of(shape) - axis - 1, 1)));
  }

 private:
  std::int64_t axis_, block_;
};

const ElementFormat& uint8_format() { return element_format(DType::uint8, nullptr); }

// The type of a result that has this input as its zero point.
const ElementFormat& zero_point_format(const NodeReader& node, std::size_t input) {
  return node.narrow_input(input) != nullptr ? *node.narrow_input(input) : uint8_format();
}

// From steps of the scale to the quantised type. The zero point may be undefined.
Tensor quantized(const Tensor& steps, const Tensor& zero_point, const ElementFormat& to,
                 bool saturates = true) {
  if (zero_point.defined() && zero_point.dtype() != to.dtype)
    fail("a zero point of {} does not fit a result of {}", zero_point.dtype(), to.name);
  const bool rounds = !is_float(to.dtype);
  Tensor y = widened(rounds ? round(steps) : steps);
  // Subtracting a negated 0 keeps the sign of a zero.
  if (zero_point.defined()) y -= 0 - cast(zero_point, y.dtype());
  return rounds ? cast(clip(std::move(y), to.lowest(), to.highest()), to.dtype)
                : converted(y, to, {saturates});
}

Kernel build_quantize(NodeReader& node) {
  const ElementFormat* stated = node.opset() >= 21 ? node.format("output_dtype") : nullptr;
  const ElementFormat* to = stated != nullptr ? stated : &zero_point_format(node, 2);
  if (to->bits > 16 || (to->encoding == Encoding::native && to != &uint8_format()))
    fail("{} is no quantised type", to->name);
  if (node.has_input(2) && to != &zero_point_format(node, 2))
    fail("the attribute 'output_dtype' is {}, which is not the type of the zero point", to->name);
  node.set_result_type(to);
  return [to, granularity = Granularity(node), saturates = node.flag("saturate", true),
          precision = node.opset() >= 23 ? node.dtype("precision") : std::nullopt](Arguments& in) {
    const Shape& shape = in[0].shape();
    const DType asked = precision.value_or(in[1].dtype());
    const DType dtype = is_float(asked) ? asked : DType::float64;
    const Tensor steps = narrowed(in[0], dtype) / narrowed(granularity.spread(in[1], shape), dtype);
    return quantized(steps, in.has(2) ? granularity.spread(in[2], shape) : Tensor(), *to, saturates);
  };
}

// As float32. The zero point may be undefined.
Tensor centred(const Tensor& x, const Tensor& zero_point) {
  if (!zero_point.defined()) return cast(x, DType::float32);
  require_same_dtype(spec_of(x), spec_of(zero_point));
  return cast(x, DType::float32) - cast(zero_point, DType::float32);
}

Kernel build_dequantize(NodeReader& node) {
  node.set_result_type(nullptr);
  return [granularity = Granularity(node),
          stated = node.opset() >= 23 ? node.dtype("output_dtype") : std::nullopt](Arguments& in) {
    const Shape& shape = in[0].shape();
    const DType dtype = stated.value_or(in[1].dtype());
    require_float(dtype);
    Tensor steps = centred(in[0], in.has(2) ? granularity.spread(in[2], shape) : Tensor());
    return narrowed(std::move(steps) * granularity.spread(narrowed(in[1], DType::float32), shape), dtype);
  };
}

Results run_dynamic_quantize(Arguments& in) {
  const Tensor& x = in[0];
  require_float(x.dtype());
  const Tensor lowest = minimum(min(x), 0);
  const Tensor range = maximum(max(x), 0) - lowest;
  const Tensor scale = where(equal(range, 0), 1, range / 255);
  const Tensor zero_point = quantized(-lowest / scale, {}, uint8_format());
  return Tensors{quantized(x / scale, zero_point, uint8_format()), scale, zero_point};
}

// One number, or values that broadcast to `shape` and are the same all along axis `summed`.
Tensor across_sum(const Tensor& values, const Shape& shape, int summed) {
  if (values.size() == 1) return reshape(values, {});
  if (rank_of(shape) < 2 ||
      !broadcasts_to(values.shape(), with_extent(shape, resolve_axis(summed, shape), 1)))
    fail("a scale or zero point of shape {} does not fit shape {}", values.shape(), shape);
  return values;
}
Tensor for_rows(const Tensor& values, const Shape& shape) {
  return across_sum(values.rank() == 1 ? expand_dims(values, 1) : values, shape, -1);
}
Tensor for_columns(const Tensor& values, const Shape& shape) { return across_sum(values, shape, -2); }

Tensor for_whole(const Tensor& values, const Shape& /*shape*/) { return reshape(values, {}); }
// One number, or one for each position on the first axis.
Tensor for_filters(const Tensor& values, const Shape& shape) {
  if (values.size() == 1) return reshape(values, {});
  require_same_shape(values.shape(), {shape[0]});
  return reshape(values, joined({shape[0]}, Dims(rank_of(shape) - 1, 1)));
}

// An input of 8-bit integers less its zero point, which bfloat16 holds exactly. Weights are converted once.
class ByteOperand {
 public:
  using Spread = Tensor (*)(const Tensor& zero_point, const Shape& shape);

  ByteOperand(const NodeReader& node, std::size_t values, std::size_t zero_point, Spread spread)
      : values_(values), zero_point_(zero_point), spread_(spread), type_(&zero_point_format(node, values)) {
    if (type_->bits != 8 || is_float(type_->dtype))
      fail("the dtype {} is not handled by this op", type_->name);
    const Tensor offset = node.has_input(zero_point) ? node.constant_input(zero_point) : Tensor();
    if (node.constant_input(values).defined() && offset.defined() == node.has_input(zero_point))
      constant_ = as_floats(node.constant_input(values), offset);
  }

  Tensor operator()(const Arguments& in) const {
    return constant_.defined() ? constant_
                               : as_floats(in[values_], in.has(zero_point_) ? in[zero_point_] : Tensor());
  }
  // Undefined if it is not one.
  const Tensor& constant() const { return constant_; }

 private:
  Tensor as_floats(const Tensor& x, const Tensor& offset) const {
    if (x.dtype() != type_->dtype) fail("input {} must be int8 or uint8, but is {}", values_, x.dtype());
    if (x.rank() == 0) fail("input {} must have an axis", values_);
    return cast(centred(x, offset.defined() ? spread_(offset, x.shape()) : offset), DType::bfloat16);
  }

  std::size_t values_, zero_point_;
  Spread spread_;
  const ElementFormat* type_;
  Tensor constant_;
};

// Real weights are mostly small, so that far longer sums than exact_terms are exact, whatever the input.
bool has_exact_sums(const Tensor& weights, const Axes& summed) {
  return all(sum(abs(widened(weights)), summed) <= 255 * exact_terms).item<bool>();
}

int summed_axis(const Tensor& second_factor) { return second_factor.rank() > 1 ? -2 : -1; }

class IntegerMatMul {
 public:
  IntegerMatMul(const NodeReader& node, std::size_t a_zero_point, std::size_t b, std::size_t b_zero_point)
      : a_(node, 0, a_zero_point, for_rows),
        b_(node, b, b_zero_point, for_columns),
        is_one_sum_(b_.constant().defined() && has_exact_sums(b_.constant(), summed_axis(b_.constant()))) {}

  Tensor operator()(const Arguments& in) const {
    const Tensor a = a_(in);
    const Tensor b = b_(in);
    const std::int64_t terms = a.dim(-1);
    if (b.dim(summed_axis(b)) != terms) fail("shapes {} and {} do not fit a product", a.shape(), b.shape());
    const std::int64_t step = is_one_sum_ || b.size() == 0 ? terms : exact_terms;
    const auto part = [&](std::int64_t first) {
      return cast(
          wide_matmul(slice(a, -1, first, first + step), slice(b, summed_axis(b), first, first + step)),
          DType::int32);
    };
    Tensor total = part(0);
    for (std::int64_t first = step; first < terms; first += step) total += part(first);
    return total;
  }

 private:
  ByteOperand a_, b_;
  bool is_one_sum_;
};

class IntegerConv {
 public:
  IntegerConv(NodeReader& node, std::size_t x_zero_point, std::size_t weights, std::size_t weights_zero_point)
      : convolve_(build_conv(node)),
        x_(node, 0, x_zero_point, for_whole),
        weights_(node, weights, weights_zero_point, for_filters) {
    if (const Tensor& known = weights_.constant(); known.defined())
      fits_float32_ = has_exact_sums(reshape(known, {known.dim(0), terms_of(known)}), 1);
  }

  Tensor operator()(const Arguments& in) const {
    const Tensor weights = weights_(in);
    const DType dtype = fits_float32_ || terms_of(weights) <= exact_terms ? DType::float32 : DType::float64;
    Arguments factors;
    factors.tensors = {cast(x_(in), dtype), cast(weights, dtype)};
    const Tensor sums = convolve_(factors).tensors[0];
    return converted(dtype == DType::float32 ? sums : cast(sums, DType::int64),
                     element_format(DType::int32, nullptr));
  }

 private:
  static std::int64_t terms_of(const Tensor& weights) {
    return extent_product(weights.shape(), 1, weights.rank());
  }

  Kernel convolve_;
  ByteOperand x_, weights_;
  bool fits_float32_ = false;
};

Kernel build_matmul_integer(NodeReader& node) { return IntegerMatMul(node, 2, 1, 3); }
Kernel build_conv_integer(NodeReader& node) { return IntegerConv(node, 2, 1, 3); }

// Inputs 6 and 7 are the result's scale and zero point.
Tensor requantized(const Tensor& sums, const Tensor& scale, const Arguments& in, const ElementFormat& to) {
  return quantized(cast(sums, DType::float32) * (scale / widened(in.scalar(6))), in.scalar(7), to);
}

Kernel build_quantized_matmul(NodeReader& node) {
  const ElementFormat* to = &zero_point_format(node, 7);
  node.set_result_type(to);
  return [to, multiply = IntegerMatMul(node, 2, 3, 5)](Arguments& in) {
    const Tensor sums = multiply(in);
    Tensor scale = widened(for_rows(in[1], in[0].shape())) * widened(for_columns(in[4], in[3].shape()));
    if (in[3].rank() == 1 && scale.rank() > 0) scale = squeeze(scale, -1);
    if (in[0].rank() == 1 && scale.rank() > 1) scale = squeeze(scale, -2);
    return requantized(sums, scale, in, *to);
  };
}

Kernel build_quantized_conv(NodeReader& node) {
  const ElementFormat* to = &zero_point_format(node, 7);
  node.set_result_type(to);
  return [to, convolve = IntegerConv(node, 2, 3, 5)](Arguments& in) {
    Tensor sums = convolve(in);
    const Shape image = dims_from(sums.shape(), 1);
    if (in.has(8)) sums += for_filters(in[8], image);
    return requantized(sums, widened(in.scalar(1)) * widened(for_filters(in[4], image)), in, *to);
  };
}

}  // namespace

std::span<const OpSpec> quantization_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"ConvInteger", "xx|ff", discrete, build_conv_integer},
      {"DequantizeLinear", "ff|f", arithmetic, build_dequantize},
      {"DynamicQuantizeLinear", "x", arithmetic, plain<run_dynamic_quantize>, 3},
      {"MatMulInteger", "xx|ff", discrete, build_matmul_integer},
      {"QLinearConv", "xffxffff|x", discrete, build_quantized_conv},
      {"QLinearMatMul", "xffxffff", discrete, build_quantized_matmul},
      {"QuantizeLinear", "xf|f", discrete, build_quantize},
  };
  return table;
}

}  // namespace tape::detail::importer
