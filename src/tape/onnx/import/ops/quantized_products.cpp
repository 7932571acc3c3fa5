// Products and convolutions of 8-bit integers, in floats. Their sums are exact: each stays below what its
// float can count to.
#include "ops/matmul.h"
#include "tape/onnx/import/ops/conversion.h"
#include "tape/onnx/import/ops/convolution.h"
#include "tape/onnx/import/ops/quantization.h"

namespace tape::detail::importer {
namespace {

// So many products of two differences of 8-bit integers sum to less than 2^24.
constexpr std::int64_t exact_terms = 256;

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

std::span<const OpSpec> quantized_product_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"ConvInteger", "xx|ff", discrete, build_conv_integer},
      {"MatMulInteger", "xx|ff", discrete, build_matmul_integer},
      {"QLinearConv", "xffxffff|x", discrete, build_quantized_conv},
      {"QLinearMatMul", "xffxffff", discrete, build_quantized_matmul},
  };
  return table;
}

}  // namespace tape::detail::importer
