// The quantisation ops, in floats. Their integer sums are exact: each stays below what its float can count
// to.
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
  if (zero_point.defined()) y = std::move(y) - (0 - cast(zero_point, y.dtype()));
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

// The dtype alone does not say how large an operand's elements can be.
class ByteOperand {
 public:
  ByteOperand(const NodeReader& node, std::size_t values, std::size_t zero_point)
      : values_(values), zero_point_(zero_point), type_(&zero_point_format(node, values)) {
    if (type_->bits != 8 || is_float(type_->dtype))
      fail("the dtype {} is not handled by this op", type_->name);
  }

  template <class Spread>
  Tensor operator()(const Arguments& in, Spread spread) const {
    const Tensor& x = in[values_];
    if (x.dtype() != type_->dtype) fail("input {} must be int8 or uint8, but is {}", values_, x.dtype());
    return centred(x, in.has(zero_point_) ? spread(in[zero_point_], x.shape()) : Tensor());
  }

 private:
  std::size_t values_, zero_point_;
  const ElementFormat* type_;
};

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

Tensor integer_matmul(const Tensor& a, const Tensor& b) {
  const int summed = b.rank() > 1 ? -2 : -1;
  const std::int64_t terms = a.dim(-1);
  if (b.dim(summed) != terms) fail("shapes {} and {} do not fit a product", a.shape(), b.shape());
  const auto part = [&](std::int64_t first) {
    return cast(
        matmul(slice(a, -1, first, first + exact_terms), slice(b, summed, first, first + exact_terms)),
        DType::int32);
  };
  Tensor total = part(0);
  for (std::int64_t first = exact_terms; first < terms; first += exact_terms) total += part(first);
  return total;
}

Tensor integer_convolution(const Kernel& convolve, const Tensor& x, const Tensor& weights) {
  const DType dtype =
      extent_product(weights.shape(), 1, weights.rank()) <= exact_terms ? DType::float32 : DType::float64;
  Arguments in;
  in.tensors = {narrowed(x, dtype), narrowed(weights, dtype)};
  const Tensor sums = convolve(in).tensors[0];
  return converted(dtype == DType::float32 ? sums : cast(sums, DType::int64),
                   element_format(DType::int32, nullptr));
}

Kernel build_matmul_integer(NodeReader& node) {
  return [a = ByteOperand(node, 0, 2), b = ByteOperand(node, 1, 3)](Arguments& in) {
    return integer_matmul(a(in, for_rows), b(in, for_columns));
  };
}

Kernel build_conv_integer(NodeReader& node) {
  return [convolve = build_conv(node), x = ByteOperand(node, 0, 2),
          weights = ByteOperand(node, 1, 3)](Arguments& in) {
    return integer_convolution(convolve, x(in, for_whole), weights(in, for_filters));
  };
}

// Inputs 6 and 7 are the result's scale and zero point.
Tensor requantized(const Tensor& sums, const Tensor& scale, const Arguments& in, const ElementFormat& to) {
  return quantized(cast(sums, DType::float32) * (scale / widened(in.scalar(6))), in.scalar(7), to);
}

Kernel build_quantized_matmul(NodeReader& node) {
  const ElementFormat* to = &zero_point_format(node, 7);
  node.set_result_type(to);
  return [to, a = ByteOperand(node, 0, 2), b = ByteOperand(node, 3, 5)](Arguments& in) {
    const Tensor sums = integer_matmul(a(in, for_rows), b(in, for_columns));
    Tensor scale = widened(for_rows(in[1], in[0].shape())) * widened(for_columns(in[4], in[3].shape()));
    if (in[3].rank() == 1 && scale.rank() > 0) scale = squeeze(scale, -1);
    if (in[0].rank() == 1 && scale.rank() > 1) scale = squeeze(scale, -2);
    return requantized(sums, scale, in, *to);
  };
}

Kernel build_quantized_conv(NodeReader& node) {
  const ElementFormat* to = &zero_point_format(node, 7);
  node.set_result_type(to);
  return [to, convolve = build_conv(node), x = ByteOperand(node, 0, 2),
          weights = ByteOperand(node, 3, 5)](Arguments& in) {
    Tensor sums = integer_convolution(convolve, x(in, for_whole), weights(in, for_filters));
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
