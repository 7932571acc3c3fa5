// Arithmetic, comparisons, logic and products.
#include <limits>

#include "ops/matmul.h"
#include "tape/linalg.h"
#include "tape/onnx/import/op.h"

namespace tape::detail::importer {
namespace {

// ONNX rounds an integer quotient towards 0, where floor_divide rounds it down.
Tensor truncated_quotient(const Tensor& a, const Tensor& b) {
  const Tensor floored = floor_divide(a, b);
  return floored + cast((floored < 0) & (floored * b != a), a.dtype());
}

Results run_div(Arguments& in) {
  return is_float(in[0].dtype()) ? in.take(0) / in.take(1) : truncated_quotient(in[0], in[1]);
}

// The remainder of two magnitudes is exact, as C's is.
Tensor float_remainder(const Tensor& a, const Tensor& b) {
  const Tensor side = where(a < 0, -1, ones_like(a));
  return mod(a * side, abs(b)) * side;
}

Kernel build_mod(NodeReader& node) {
  return [truncates = node.flag("fmod"), floors_floats = node.opset() >= 28](Arguments& in) {
    if (!is_float(in[0].dtype()))
      return truncates ? in[0] - truncated_quotient(in[0], in[1]) * in[1] : mod(in[0], in[1]);
    if (!truncates && !floors_floats) fail("before opset 28, floats need the attribute 'fmod' to be 1");
    return truncates ? float_remainder(in[0], in[1]) : mod(in[0], in[1]);
  };
}

// The exponent may have another dtype. The result has the base's.
Results run_pow(Arguments& in) {
  const DType dtype = in[0].dtype();
  if (is_float(dtype) || !is_float(in[1].dtype())) return pow(in.take(0), narrowed(in.take(1), dtype));
  return cast(pow(cast(in[0], DType::float64), cast(in[1], DType::float64)), dtype);
}

template <Tensor (*function)(Operand, Operand)>
Results run_fold(Arguments& in) {
  Tensor result = in.take(0);
  for (std::size_t i = 1; i < in.tensors.size(); ++i) result = function(std::move(result), in.take(i));
  return result;
}
Results run_mean(Arguments& in) { return std::move(run_fold<add>(in).tensors[0]) / in.tensors.size(); }

Kernel build_clip(NodeReader& node) {
  if (node.opset() < 11) {
    node.refuse_inputs_from(1);
    constexpr float largest = std::numeric_limits<float>::max();
    return [low = node.real("min", -largest), high = node.real("max", largest)](Arguments& in) {
      return clip(in.take(0), low, high);
    };
  }
  return [](Arguments& in) {
    Tensor x = in.take(0);
    const DType dtype = x.dtype();
    // The cast saturates, so an integer's bound is its lowest or highest value.
    const auto bound = [&](std::size_t i, double none) {
      return in.has(i) ? in.scalar(i) : cast(none, dtype);
    };
    return clip(std::move(x), bound(1, -unbounded), bound(2, unbounded));
  };
}

Kernel build_is_inf(NodeReader& node) {
  return [low = node.flag("detect_negative", true),
          high = node.flag("detect_positive", true)](Arguments& in) {
    return logical_or(logical_and(equal(in[0], -unbounded), low), logical_and(equal(in[0], unbounded), high));
  };
}

Tensor exclusive_or(Operand a, Operand b) { return logical_and(logical_or(a, b), not_equal(a, b)); }
Results run_where(Arguments& in) { return where(in.take(0), in.take(1), in.take(2)); }

Kernel build_gemm(NodeReader& node) {
  if (node.opset() < 7) node.flag("broadcast");  // where it is 0, broadcasting changes nothing
  return
      [alpha = node.real("alpha", 1), beta = node.real("beta", 1), flips_a = node.integer("transA", 0) != 0,
       flips_b = node.integer("transB", 0) != 0, takes_any_rank = node.opset() >= 29](Arguments& in) {
        if ((takes_any_rank ? in[0].rank() == 0 : in[0].rank() != 2) || in[1].rank() != 2)
          fail("needs two matrices, but got shapes {} and {}", in[0].shape(), in[1].shape());
        const TensorSpec& spec = spec_of(in[0]);
        require_same_dtype(spec, spec_of(in[1]));
        const Tensor a = flips_a && in[0].rank() > 1 ? swap_axes(in[0], -1, -2) : in[0];
        Tensor y = wide_matmul(a, flips_b ? transpose(in[1]) : in[1]);
        if (alpha != 1) y *= alpha;
        if (!in.has(2)) return narrowed(std::move(y), spec.dtype);
        if (!broadcasts_to(in[2].shape(), y.shape()))
          fail("a bias of shape {} does not fit a product of shape {}", in[2].shape(), y.shape());
        // At beta 0 not even a NaN counts, but a trainable bias stays connected.
        const Tensor bias = beta == 0 ? where(false, widened(in[2]), 0) : widened(in[2]);
        return narrowed(std::move(y) + (beta == 1 ? bias : bias * beta), spec.dtype);
      };
}

// Picking each row's matrix would copy the weights many times over, so long inputs meet every matrix.
Kernel build_grouped_matmul(NodeReader& node) {
  return [flips = node.integer("transB", 0) != 0](Arguments& in) {
    const Tensor& x = in[0];
    const Tensor& groups = in[2];
    if (x.rank() != 2 || in[1].rank() != 3 || groups.rank() != 2 || groups.dim(0) != x.dim(0))
      fail("an input {}, weights {} and indices {} do not fit", x.shape(), in[1].shape(), groups.shape());
    require_same_dtype(spec_of(x), spec_of(in[1]));
    const Tensor weights = flips ? swap_axes(in[1], 1, 2) : in[1];
    Tensor y = groups.size() <= weights.dim(0)
                   ? squeeze(wide_matmul(expand_dims(expand_dims(x, 1), 1), gather(weights, groups)), 2)
                   : take_along_axis(swap_axes(wide_matmul(x, weights), 0, 1), expand_dims(groups, 2), 1);
    if (in.has(3)) {
      require_same_shape(in[3].shape(), {weights.dim(0), weights.dim(2)});
      y += widened(gather(in[3], groups));
    }
    return narrowed(std::move(y), x.dtype());
  };
}

Results run_det(Arguments& in) { return linalg::det(in[0]); }

Kernel build_einsum(NodeReader& node) {
  std::string equation = node.required<std::string>("equation");
  std::erase(equation, ' ');
  return [equation](Arguments& in) { return einsum(equation, in.tensors); };
}

}  // namespace

std::span<const OpSpec> arithmetic_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"Abs", "x", arithmetic, unary<abs>},
      {"Acos", "x", arithmetic, unary<acos>},
      {"Acosh", "x", arithmetic, unary<acosh>},
      {"Add", "xx", arithmetic, binary<add>},
      {"And", "xx", discrete, binary<logical_and>},
      {"Asin", "x", arithmetic, unary<asin>},
      {"Asinh", "x", arithmetic, unary<asinh>},
      {"Atan", "x", arithmetic, unary<atan>},
      {"Atanh", "x", arithmetic, unary<atanh>},
      {"Ceil", "x", arithmetic, unary<ceil>},
      {"Clip", "x|ff", selection, build_clip},
      {"Cos", "x", arithmetic, unary<cos>},
      {"Cosh", "x", arithmetic, unary<cosh>},
      {"Det", "x", composite, plain<run_det>},
      {"Div", "xx", arithmetic, plain<run_div>},
      {"Einsum", "x*", arithmetic, build_einsum},
      {"Equal", "xx", discrete, binary<equal>},
      {"Erf", "x", arithmetic, unary<erf>},
      {"Exp", "x", arithmetic, unary<exp>},
      {"Expm1", "x", arithmetic, unary<expm1>},
      {"Floor", "x", arithmetic, unary<floor>},
      {"Gemm", "xx|x", arithmetic, build_gemm},
      {"Greater", "xx", discrete, binary<greater>},
      {"GreaterOrEqual", "xx", discrete, binary<greater_equal>},
      {"GroupedMatMul", "xxs|x", arithmetic, build_grouped_matmul},
      {"IsInf", "x", discrete, build_is_inf},
      {"IsNaN", "x", discrete, unary<is_nan>},
      {"Less", "xx", discrete, binary<less>},
      {"LessOrEqual", "xx", discrete, binary<less_equal>},
      {"Log", "x", arithmetic, unary<log>},
      {"Log1p", "x", arithmetic, unary<log1p>},
      {"MatMul", "xx", arithmetic, binary<matmul>},
      {"Max", "x*", selection, plain<run_fold<maximum>>},
      {"Mean", "x*", composite, plain<run_mean>},
      {"Min", "x*", selection, plain<run_fold<minimum>>},
      {"Mod", "xx", selection, build_mod},
      {"Mul", "xx", arithmetic, binary<multiply>},
      {"Neg", "x", arithmetic, unary<negative>},
      {"Not", "x", discrete, unary<logical_not>},
      {"Or", "xx", discrete, binary<logical_or>},
      {"Pow", "xf", composite, plain<run_pow>},
      {"Reciprocal", "x", arithmetic, unary<reciprocal>},
      {"Round", "x", arithmetic, unary<round>},
      {"Sign", "x", selection, unary<sign>},
      {"Sin", "x", arithmetic, unary<sin>},
      {"Sinh", "x", arithmetic, unary<sinh>},
      {"Sqrt", "x", arithmetic, unary<sqrt>},
      {"Sub", "xx", arithmetic, binary<subtract>},
      {"Sum", "x*", composite, plain<run_fold<add>>},
      {"Tan", "x", arithmetic, unary<tan>},
      {"Where", "xxx", selection, plain<run_where>},
      {"Xor", "xx", discrete, binary<exclusive_or>},
  };
  return table;
}

}  // namespace tape::detail::importer
