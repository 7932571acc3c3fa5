// Ops that convert to and from quantised types.
#include "tape/onnx/import/ops/quantization.h"

#include "tape/onnx/import/ops/conversion.h"

namespace tape::detail::importer {
namespace {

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

}  // namespace

const ElementFormat& zero_point_format(const NodeReader& node, std::size_t input) {
  return node.narrow_input(input) != nullptr ? *node.narrow_input(input) : uint8_format();
}

Tensor quantized(const Tensor& steps, const Tensor& zero_point, const ElementFormat& to, bool saturates) {
  if (zero_point.defined() && zero_point.dtype() != to.dtype)
    fail("a zero point of {} does not fit a result of {}", zero_point.dtype(), to.name);
  const bool rounds = !is_float(to.dtype);
  Tensor y = widened(rounds ? round(steps) : steps);
  // Subtracting a negated 0 keeps the sign of a zero.
  if (zero_point.defined()) y -= 0 - cast(zero_point, y.dtype());
  return rounds ? cast(clip(std::move(y), to.lowest(), to.highest()), to.dtype)
                : converted(y, to, {saturates});
}

Tensor centred(const Tensor& x, const Tensor& zero_point) {
  if (!zero_point.defined()) return cast(x, DType::float32);
  require_same_dtype(spec_of(x), spec_of(zero_point));
  return cast(x, DType::float32) - cast(zero_point, DType::float32);
}

std::span<const OpSpec> quantization_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"DequantizeLinear", "ff|f", arithmetic, build_dequantize},
      {"DynamicQuantizeLinear", "x", arithmetic, plain<run_dynamic_quantize>, 3},
      {"QuantizeLinear", "xf|f", discrete, build_quantize},
  };
  return table;
}

}  // namespace tape::detail::importer
