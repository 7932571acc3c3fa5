// kernels/common/element_ops.h defines what these must compute.
#include <bit>
#include <numbers>

#include "tape/onnx/export/mapping.h"

namespace tape::detail::exporter {
namespace {

namespace numbers = std::numbers;

Value log(Value x) { return pointwise("Log", {x}); }
Value sqrt(Value x) { return pointwise("Sqrt", {x}); }
Value sigmoid(Value x) { return pointwise("Sigmoid", {x}); }
Value sign(Value x) { return pointwise("Sign", {x}); }
Value relu(Value x) { return is_float(x.dtype()) ? pointwise("Relu", {x}) : maximum(x, 0); }
Value doubled(Value x) { return cast(x, DType::float64); }
// ONNX Runtime has many activations only in float32, and their attributes are float32 too.
bool is_single(Value x) { return x.dtype() == DType::float32; }

// The ratio undoes the rounding of 1 + x.
Value log1p(Value x) {
  const Value u = 1 + x;
  const Value is_tiny = equal(u, 1);
  return where(is_tiny, x, log(u) * where(is_tiny | (2 < u), 1, x / (u - 1)));
}

Value expm1(Value x) {
  const Value t = pointwise("Tanh", {x * 0.5});
  return where(abs(x) < 1, 2 * t / (1 - t), exp(x) - 1);
}

Value softplus_excess(Value x) { return log1p(exp(-abs(x))); }
Value softplus(Value x) { return is_single(x) ? pointwise("Softplus", {x}) : relu(x) + softplus_excess(x); }
Value gelu_logit(Value x) { return x * (gelu_linear + gelu_cubic * x * x); }

Value chain_divide(Value a, Value b) { return where(equal(a, 0) | equal(abs(b), infinity), 0, a / b); }

Value has_minus_sign(Value x) { return (x < 0) | (1 / x < 0); }

Value write_atan2(const OpUse& op) {
  const Value y = op[0], x = op[1];
  const Value angle = pointwise("Atan", {where(equal(abs(y), abs(x)), sign(y) * sign(x), y / x)});
  return where(has_minus_sign(x), where(has_minus_sign(y), angle - numbers::pi, angle + numbers::pi), angle);
}

Value write_hypot(const OpUse& op) {
  const Value a = abs(op[0]), b = abs(op[1]);
  const Value large = maximum(a, b);
  const Value ratio = minimum(a, b) / large;
  const Value length = where(equal(large, 0), 0, large * sqrt(1 + ratio * ratio));
  return where(equal(a, infinity) | equal(b, infinity), infinity, length);
}

struct FlooredDivision {
  Value quotient, remainder;
};

FlooredDivision divide_floored(Value a, Value b) {
  const auto borrows = [&](Value rest) { return ((rest < 0) & (0 < b)) | ((0 < rest) & (b < 0)); };
  if (is_float(a.dtype())) {
    const Value rest = pointwise("Mod", {a, b}, {{"fmod", 1}});
    const Value borrow = borrows(rest);
    const Value whole = pointwise("Round", {(a - rest) / b - cast(borrow, a.dtype())});
    return {where(equal(b, 0), a / b, whole), where(borrow, rest + b, rest)};
  }
  // The processor traps at 0, and at the lowest value over -1.
  const Value traps = equal(b, -1) | equal(b, 0);
  const Value divisor = where(traps, 1, b);
  const Value truncated = a / divisor;
  const Value rest = a - truncated * divisor;
  const Value borrow = borrows(rest);
  return {where(traps, -a, truncated - cast(borrow, a.dtype())), where(borrow, rest + b, rest)};
}

// By squaring, because runtimes take integer powers in floats, which neither wrap nor keep every bit.
Value write_pow(const OpUse& op) {
  Value base = op[0], exponent = op[1];
  if (is_float(base.dtype())) return pointwise("Pow", {base, exponent});
  const Value vanishes = (exponent < 0) & logical_not(equal(abs(base), 1));
  int bits = 8 * static_cast<int>(size_of(op.result.dtype));
  if (const std::optional<double> number = exponent.number())
    bits = *number < 0 ? 1 : std::bit_width(static_cast<std::uint64_t>(*number) | 1);
  Value power;
  for (int bit = 0; bit < bits; ++bit) {
    const Value factor = where(equal(pointwise("Mod", {exponent, 2}), 1), base, 1);
    power = power ? power * factor : factor;
    base = base * base;
    exponent = exponent / 2;
  }
  return where(vanishes, 0, power);
}

Value write_clip(const OpUse& op) {
  const auto is_bound = [](Value x) { return x.number() && !std::isnan(*x.number()); };
  if (op[0].dtype() != DType::boolean && is_bound(op[1]) && is_bound(op[2]))
    return pointwise("Clip", {op[0], op[1], op[2]});
  return minimum(maximum(op[0], op[1]), op[2]);
}

Value write_leaky_relu(const OpUse& op) {
  if (const std::optional<double> slope = op[1].number(); is_single(op[0]) && slope && std::isnormal(*slope))
    return pointwise("LeakyRelu", {op[0]}, {{"alpha", static_cast<float>(*slope)}});
  return where(op[0] <= 0, chain(op[0], op[1]), op[0]);
}

Value write_gelu_grad(const OpUse& op) {
  const Value x = op[1];
  const Value distribution = 0.5 + 0.5 * pointwise("Erf", {x * (numbers::sqrt2 / 2)});
  return chain(op[0], distribution + chain(x, exp(-0.5 * x * x) * (numbers::inv_sqrtpi / numbers::sqrt2)));
}

// Of x sigmoid(logit), where `stretched` is x times the logit's slope.
Value gated_gradient(Value g, Value logit, Value stretched) {
  const Value s = sigmoid(logit);
  return chain(g, s + chain(stretched, s * (1 - s)));
}

// The part of the gradient that goes to `a`. Ties are even, and NaN wins.
Value share_of(Value a, Value b, Value a_wins, Value b_wins) {
  return cast(a_wins | is_nan(a), a.dtype()) / (1 + cast(b_wins | is_nan(b), a.dtype()));
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPE_AS(primitive, ...) {#primitive, [](const OpUse& op) -> Value { return __VA_ARGS__; }}
#define TAPE_UNARY(primitive, type) TAPE_AS(primitive, pointwise(type, {op[0]}))
// NOLINTEND(bugprone-macro-parentheses)

std::span<const Mapping> elementwise_mappings() {
  static constexpr Mapping table[] = {
      TAPE_UNARY(negative, "Neg"),
      TAPE_UNARY(abs, "Abs"),
      TAPE_UNARY(sign, "Sign"),
      TAPE_UNARY(sqrt, "Sqrt"),
      TAPE_UNARY(reciprocal, "Reciprocal"),
      TAPE_UNARY(exp, "Exp"),
      TAPE_UNARY(log, "Log"),
      TAPE_UNARY(sin, "Sin"),
      TAPE_UNARY(cos, "Cos"),
      TAPE_UNARY(tan, "Tan"),
      TAPE_UNARY(asin, "Asin"),
      TAPE_UNARY(acos, "Acos"),
      TAPE_UNARY(atan, "Atan"),
      TAPE_UNARY(sinh, "Sinh"),
      TAPE_UNARY(cosh, "Cosh"),
      TAPE_UNARY(tanh, "Tanh"),
      TAPE_UNARY(asinh, "Asinh"),
      TAPE_UNARY(acosh, "Acosh"),
      TAPE_UNARY(atanh, "Atanh"),
      TAPE_UNARY(erf, "Erf"),
      TAPE_UNARY(floor, "Floor"),
      TAPE_UNARY(ceil, "Ceil"),
      TAPE_UNARY(round, "Round"),
      TAPE_UNARY(sigmoid, "Sigmoid"),
      TAPE_UNARY(gelu, "Gelu"),
      TAPE_AS(square, op[0] * op[0]),
      TAPE_AS(rsqrt, pointwise("Reciprocal", {sqrt(op[0])})),
      TAPE_AS(expm1, expm1(op[0])),
      TAPE_AS(log1p, log1p(op[0])),
      TAPE_AS(log2, log(op[0]) / numbers::ln2),
      TAPE_AS(log10, log(op[0]) / numbers::ln10),

      TAPE_AS(relu, relu(op[0])),
      TAPE_AS(softplus, softplus(op[0])),
      TAPE_AS(log_sigmoid, -softplus(-op[0])),
      TAPE_AS(silu, op[0] * sigmoid(op[0])),
      TAPE_AS(elu, is_single(op[0]) ? pointwise("Elu", {op[0]}) : where(0 < op[0], op[0], expm1(op[0]))),
      TAPE_AS(gelu_tanh, is_single(op[0]) ? pointwise("Gelu", {op[0]}, {{"approximate", "tanh"}})
                                          : op[0] * sigmoid(gelu_logit(op[0]))),
      {"leaky_relu", write_leaky_relu},

      TAPE_AS(add, op[0] + op[1]),
      TAPE_AS(subtract, op[0] - op[1]),
      TAPE_AS(multiply, op[0] * op[1]),
      TAPE_AS(divide, op[0] / op[1]),
      TAPE_AS(floor_divide, divide_floored(op[0], op[1]).quotient),
      TAPE_AS(mod, divide_floored(op[0], op[1]).remainder),
      TAPE_AS(maximum, maximum(op[0], op[1])),
      TAPE_AS(minimum, minimum(op[0], op[1])),
      {"pow", write_pow},
      {"clip", write_clip},
      {"atan2", write_atan2},
      {"hypot", write_hypot},
      TAPE_AS(logaddexp,
              maximum(op[0], op[1]) + softplus(-abs(where(equal(op[0], op[1]), 0, op[0] - op[1])))),
      TAPE_AS(xlogy, where(equal(op[0], 0) & logical_not(is_nan(op[1])), 0, op[0] * log(op[1]))),
      TAPE_AS(sigmoid_cross_entropy,
              chain(op[1], relu(-op[0])) + chain(1 - op[1], relu(op[0])) + softplus(-abs(op[0]))),

      TAPE_AS(equal, equal(op[0], op[1])),
      TAPE_AS(not_equal, logical_not(equal(op[0], op[1]))),
      TAPE_AS(less, numeric(op[0]) < numeric(op[1])),
      TAPE_AS(less_equal, numeric(op[0]) <= numeric(op[1])),
      TAPE_AS(where, where(op[0], op[1], op[2])),

      // The first input is the gradient. In float64, no intermediate of float32 factors is out of range.
      TAPE_AS(chain, chain(op[0], op[1])),
      TAPE_AS(chain_divide, chain_divide(op[0], op[1])),
      TAPE_AS(chain_ratio, chain_divide(chain(doubled(op[0]), doubled(op[1])), doubled(op[2]))),
      TAPE_AS(pow_grad, chain(doubled(op[0]),
                              chain(doubled(op[2]), pointwise("Pow", {doubled(op[1]), doubled(op[2]) - 1})))),
      TAPE_AS(tanh_grad, chain(op[0], (1 - op[1]) * (1 + op[1]))),
      TAPE_AS(sigmoid_grad, chain(op[0], op[1] * (1 - op[1]))),
      TAPE_AS(relu_grad, where(op[1] <= 0, 0, op[0])),
      TAPE_AS(leaky_relu_grad, where(op[1] <= 0, chain(op[0], op[2]), op[0])),
      TAPE_AS(elu_grad, where(0 < op[1], op[0], chain(op[0], exp(op[1])))),
      {"gelu_grad", write_gelu_grad},
      TAPE_AS(gelu_tanh_grad, gated_gradient(op[0], gelu_logit(op[1]),
                                             op[1] * (gelu_linear + 3 * gelu_cubic * op[1] * op[1]))),
      TAPE_AS(silu_grad, gated_gradient(op[0], op[1], op[1])),
      TAPE_AS(maximum_share, share_of(op[0], op[1], op[1] <= op[0], op[0] <= op[1])),
      TAPE_AS(minimum_share, share_of(op[0], op[1], op[0] <= op[1], op[1] <= op[0])),
  };
  return table;
}

#undef TAPE_UNARY
#undef TAPE_AS

}  // namespace tape::detail::exporter
