// The table of op cases. Every function in ops.h, creation.h, special.h and linalg.h needs a row;
// table_test.cpp does the rest.
#pragma once

#include <tape/special.h>

#include <cmath>
#include <numbers>

#include "ops/linalg_rows.h"
#include "ops/op_case.h"

namespace tape::testing {

// A row whose reference is a function of each element of x, and of the element of y in the same column.
inline OpCase by_element(OpCall call, Takes takes, const Tensor& x, const Tensor& y,
                         const std::function<double(double, double)>& reference,
                         DType result = DType::float64) {
  Values values = x.to_vector<double>();
  const Values others = y.defined() ? y.to_vector<double>() : Values{0};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = reference(values[i], others[i % others.size()]);
  return {std::move(call),
          takes,
          y.defined() ? Tensors{x, y} : Tensors{x},
          {cast(shaped(x.shape(), values), result)}};
}
inline OpCase by_element(OpCall call, Takes takes, const Tensor& x, double (*reference)(double)) {
  return by_element(std::move(call), takes, x, {},
                    [=](double value, double /*unused*/) { return reference(value); });
}

// clang-format off
inline Rows unary_rows() {
  using enum Takes;
  const Tensor mixed = reals({{-2.3, 0.4}, {1.7, -0.6}, {3.2, -1.1}});
  const Tensor positive = reals({{2.3, 0.4}, {1.7, 0.6}, {3.2, 1.1}});
  const Tensor small = reals({{-0.8, 0.4}, {0.1, -0.6}, {0.7, -0.2}});
  return {
    by_element(OP(negative, x[0]), numbers, mixed, [](double v) { return -v; }),
    by_element(OP_AS("operator-", "negative", -x[0]), numbers, mixed, [](double v) { return -v; }),
    by_element(OP(abs, x[0]), numbers, mixed, std::fabs),
    by_element(OP(sign, x[0]), numbers, mixed, [](double v) { return std::copysign(1.0, v); }),
    by_element(OP(square, x[0]), numbers, mixed, [](double v) { return v * v; }),
    by_element(OP(sqrt, x[0]), floats, positive, std::sqrt),
    by_element(OP(rsqrt, x[0]), floats, positive, [](double v) { return 1 / std::sqrt(v); }),
    by_element(OP(reciprocal, x[0]), floats, mixed, [](double v) { return 1 / v; }),
    by_element(OP(exp, x[0]), floats, mixed, std::exp),
    by_element(OP(expm1, x[0]), floats, mixed, std::expm1),
    by_element(OP(log, x[0]), floats, positive, std::log),
    by_element(OP(log1p, x[0]), floats, small, std::log1p),
    by_element(OP(log2, x[0]), floats, positive, std::log2),
    by_element(OP(log10, x[0]), floats, positive, std::log10),
    by_element(OP(sin, x[0]), floats, mixed, std::sin),
    by_element(OP(cos, x[0]), floats, mixed, std::cos),
    by_element(OP(tan, x[0]), floats, small, std::tan),
    by_element(OP(asin, x[0]), floats, small, std::asin),
    by_element(OP(acos, x[0]), floats, small, std::acos),
    by_element(OP(atan, x[0]), floats, mixed, std::atan),
    by_element(OP(sinh, x[0]), floats, mixed, std::sinh),
    by_element(OP(cosh, x[0]), floats, mixed, std::cosh),
    by_element(OP(tanh, x[0]), floats, mixed, std::tanh),
    by_element(OP(asinh, x[0]), floats, mixed, std::asinh),
    by_element(OP(acosh, x[0]), floats, positive + 1, std::acosh),
    by_element(OP(atanh, x[0]), floats, small, std::atanh),
    by_element(OP(erf, x[0]), floats, mixed, std::erf),
    by_element(OP(floor, x[0]), numbers, mixed, std::floor),
    by_element(OP(ceil, x[0]), numbers, mixed, std::ceil),
    by_element(OP(round, x[0]), numbers, mixed, std::nearbyint),
    by_element(OP(sigmoid, x[0]), floats, mixed, [](double v) { return 1 / (1 + std::exp(-v)); }),
    by_element(OP(log_sigmoid, x[0]), floats, mixed, [](double v) { return -std::log1p(std::exp(-v)); }),
    by_element(OP(softplus, x[0]), floats, mixed, [](double v) { return std::log1p(std::exp(v)); }),
    by_element(OP(relu, x[0]), numbers, mixed, [](double v) { return std::fmax(v, 0); }),
    by_element(OP(leaky_relu, x[0], 0.3), floats, mixed, [](double v) { return std::fmax(v, 0.3 * v); }),
    by_element(OP(elu, x[0]), floats, mixed, [](double v) { return v > 0 ? v : std::expm1(v); }),
    by_element(OP(gelu, x[0]), floats, mixed, [](double v) { return v * std::erfc(-v / std::sqrt(2.0)) / 2; }),
    by_element(OP(gelu_tanh, x[0]), floats, mixed, [](double v) { return v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) / 2; }),
    by_element(OP(silu, x[0]), floats, mixed, [](double v) { return v / (1 + std::exp(-v)); }),
    {OP(cast, x[0], x.dtype), anything, {mixed}, {mixed}},
    {OP(cast, x[0], DType::int32), anything, {mixed}, {tensor<int>({{-2, 0}, {1, 0}, {3, -1}})}},
    {OP(stop_gradient, x[0]), anything, {mixed}, {mixed}, Quirk::blocks_gradients},
    {OP(logical_not, x[0]), booleans, {reals({1, 0, 1})}, {flags({0, 1, 0})}},
    {OP_AS("operator!", "logical_not", !x[0]), booleans, {reals({1, 0, 1})}, {flags({0, 1, 0})}},
    {OP(is_nan, x[0]), anything, {reals({1, not_a_number, infinity})}, {flags({0, 1, 0})}},
    {OP(is_finite, x[0]), anything, {reals({1, not_a_number, -infinity})}, {flags({1, 0, 0})}},
  };
}

inline Rows binary_rows() {
  using enum Takes;
  const Tensor a = reals({{-2.3, 0.4}, {1.7, -0.6}, {3.2, 5.1}}), b = reals({1.2, 2.6});
  const Tensor ties = reals({{1, 2}, {0, 3}, {2, 1}}), pivots = reals({1, 2});
  const auto comparison = [&](OpCall call, const std::function<double(double, double)>& reference) {
    return by_element(std::move(call), anything, ties, pivots, reference, DType::boolean);
  };
  return {
    by_element(OP(add, x[0], x[1]), numbers, a, b, std::plus()),
    by_element(OP(subtract, x[0], x[1]), numbers, a, b, std::minus()),
    by_element(OP(multiply, x[0], x[1]), numbers, a, b, std::multiplies()),
    by_element(OP(divide, x[0], x[1]), floats, a, b, std::divides()),
    by_element(OP_AS("operator+", "add", x[0] + x[1]), numbers, a, a, std::plus()),
    by_element(OP_AS("operator-", "subtract", x[0] - x[1]), numbers, a, a, std::minus()),
    by_element(OP_AS("operator*", "multiply", x[0] * x[1]), numbers, a, a, std::multiplies()),
    by_element(OP_AS("operator/", "divide", x[0] / x[1]), floats, a, a, std::divides()),
    by_element(OP_AS("operator+=", "add", x.tensors[0] += x[1]), numbers, a, b, std::plus()),
    by_element(OP_AS("operator-=", "subtract", x.tensors[0] -= x[1]), numbers, a, b, std::minus()),
    by_element(OP_AS("operator*=", "multiply", x.tensors[0] *= x[1]), numbers, a, b, std::multiplies()),
    by_element(OP_AS("operator/=", "divide", x.tensors[0] /= x[1]), floats, a, b, std::divides()),
    by_element(OP(pow, x[0], x[1]), numbers, abs(a), b, [](double u, double v) { return std::pow(u, v); }),
    by_element(OP(atan2, x[0], x[1]), floats, a, reals({-1.2, 2.6}), [](double u, double v) { return std::atan2(u, v); }),
    by_element(OP(floor_divide, x[0], x[1]), numbers, a, reals({1.3, 2.2}), [](double u, double v) { return std::floor(u / v); }),
    by_element(OP(mod, x[0], x[1]), numbers, a, reals({1.3, 2.2}), [](double u, double v) { return u - v * std::floor(u / v); }),
    by_element(OP(hypot, x[0], x[1]), floats, a, b, [](double u, double v) { return std::hypot(u, v); }),
    by_element(OP(logaddexp, x[0], x[1]), floats, a, b, [](double u, double v) { return std::log(std::exp(u) + std::exp(v)); }),
    by_element(OP(maximum, x[0], x[1]), anything, a, b, [](double u, double v) { return std::fmax(u, v); }),
    by_element(OP(minimum, x[0], x[1]), anything, a, b, [](double u, double v) { return std::fmin(u, v); }),
    {OP(add_n, x.tensors), numbers, {reals({1.1, 2, 3}), reals({4, 5.2, 6}), reals({7, 8, -9.3})}, {reals({12.1, 15.2, -0.3})}},
    {OP(where, x[0], x[1], x[2]), anything, {flags({{1}, {0}, {1}}), a, b}, {reals({{-2.3, 0.4}, {1.2, 2.6}, {3.2, 5.1}})}},
    {OP(clip, x[0], x[1], x[2]), anything, {a, reals(-1), b}, {reals({{-1, 0.4}, {1.2, -0.6}, {1.2, 2.6}})}},
    comparison(OP(equal, x[0], x[1]), std::equal_to()),
    comparison(OP(not_equal, x[0], x[1]), std::not_equal_to()),
    comparison(OP(less, x[0], x[1]), std::less()),
    comparison(OP(less_equal, x[0], x[1]), std::less_equal()),
    comparison(OP(greater, x[0], x[1]), std::greater()),
    comparison(OP(greater_equal, x[0], x[1]), std::greater_equal()),
    comparison(OP_AS("operator==", "equal", x[0] == x[1]), std::equal_to()),
    comparison(OP_AS("operator!=", "not_equal", x[0] != x[1]), std::not_equal_to()),
    comparison(OP_AS("operator<", "less", x[0] < x[1]), std::less()),
    comparison(OP_AS("operator<=", "less_equal", x[0] <= x[1]), std::less_equal()),
    comparison(OP_AS("operator>", "greater", x[0] > x[1]), std::greater()),
    comparison(OP_AS("operator>=", "greater_equal", x[0] >= x[1]), std::greater_equal()),
    {OP(logical_and, x[0], x[1]), booleans, {reals({{1}, {0}, {1}}), reals({0, 1})}, {flags({{0, 1}, {0, 0}, {0, 1}})}},
    {OP_AS("operator&", "logical_and", x[0] & x[1]), booleans, {reals({1, 0, 1}), reals({1, 1, 0})}, {flags({1, 0, 0})}},
    {OP_AS("operator|", "logical_or", x[0] | x[1]), booleans, {reals({1, 0, 0}), reals({1, 1, 0})}, {flags({1, 1, 0})}},
    {OP(logical_or, x[0], x[1]), booleans, {reals({{1}, {0}, {1}}), reals({0, 1})}, {flags({{1, 1}, {0, 1}, {1, 1}})}},
  };
}

#define SPECIAL_OP(name, ...) OP_AS(#name, #name, special::name(__VA_ARGS__))
inline Rows special_rows() {
  using enum Takes;
  const Tensor around_poles = reals({-1.4, 0.7, 9.3}), mixed = reals({-2.3, -0.4, 1.7});
  return {
    {SPECIAL_OP(lgamma, x[0]), floats, {around_poles}, {reals({0.9780523533221772, 0.26086724653166654, 11.252022385979148})}},
    {SPECIAL_OP(digamma, x[0]), floats, {around_poles}, {reals({1.6736665003925248, -1.2200235536979347, 2.1752885647186924})}},
    {SPECIAL_OP(polygamma, 0, x[0]), floats, {around_poles}, {reals({1.6736665003925248, -1.2200235536979347, 2.1752885647186924})}},
    {SPECIAL_OP(polygamma, 2, x[0]), floats, {around_poles}, {reals({22.0160314366175, -6.4349928741909235, -0.012871844943723553})}},
    by_element(SPECIAL_OP(erfc, x[0]), floats, mixed, std::erfc),
    {SPECIAL_OP(erfinv, x[0]), floats, {reals({-0.8, 0.1, 0.6})}, {reals({-0.9061938024368233, 0.08885599049425769, 0.5951160814499948})}},
    by_element(SPECIAL_OP(log_ndtr, x[0]), floats, mixed, [](double v) { return std::log(std::erfc(-v / std::numbers::sqrt2) / 2); }),
    by_element(SPECIAL_OP(xlogy, x[0], x[1]), floats, reals({{-2.3, 0}, {1.7, -0.6}, {3.2, 5.1}}), reals({0.7, 2.6}), [](double u, double v) { return u * std::log(v); }),
  };
}
#undef SPECIAL_OP

inline Rows reduction_rows() {
  using enum Takes;
  const Tensor m = reals({{3, -4}, {0, 2}, {12, 5}}), bits = reals({{1, 0}, {0, 0}, {1, 1}});
  const Tensor cube = reals({{{1, 2}, {3, 4}, {5, 6}}, {{-1, 0.5}, {2, -2}, {1.5, 7}}});
  return {
    {OP(sum, x[0]), numbers, {m}, {reals(18)}},
    {OP(sum, x[0], {0, -1}, true), numbers, {cube}, {shaped({1, 3, 1}, {2.5, 7, 19.5})}},
    {OP(mean, x[0], 0), floats, {m}, {reals({5, 1})}},
    {OP(prod, x[0], 0), numbers, {m}, {reals({0, -40})}},
    {OP(prod, x[0], {0, 2}), numbers, {cube}, {reals({-1, -48, 315})}},
    {OP(max, x[0], 1, true), anything, {m}, {reals({{3}, {2}, {12}})}},
    {OP(min, x[0], 1), anything, {cube}, {reals({{1, 2}, {-1, -2}})}},
    {OP(logsumexp, x[0], 0), floats, {log(reals({{1, 2}, {3, 4}, {5, 6}}))}, {reals({std::log(9.0), std::log(12.0)})}},
    {OP(variance, x[0], 0), floats, {m}, {reals({26, 14})}},
    {OP(norm, x[0], -1), floats, {m}, {reals({5, 2, 13})}},
    {OP(norm, x[0], 0, true), floats, {m}, {reals({{std::sqrt(153.0), std::sqrt(45.0)}})}},
    {OP(any, x[0], 1), booleans, {bits}, {flags({1, 0, 1})}},
    {OP(all, x[0], 1), booleans, {bits}, {flags({0, 0, 1})}},
    {OP(argmax, x[0], 1), anything, {m}, {ids({0, 1, 0})}},
    {OP(argmin, x[0], 0), anything, {cube}, {ids({{1, 1}, {1, 1}, {1, 0}})}},
    {OP(cumsum, x[0], 0), numbers, {m}, {reals({{3, -4}, {3, -2}, {15, 3}})}},
    {OP(cumprod, x[0], 0), numbers, {m}, {reals({{3, -4}, {0, -8}, {0, -40}})}},
    {OP(sort, x[0], 0), anything, {m}, {reals({{0, -4}, {3, 2}, {12, 5}})}},
    {OP(argsort, x[0]), anything, {m}, {ids({{1, 0}, {0, 1}, {1, 0}})}},
    {OP(searchsorted, x[0], x[1]), anything, {reals({0, 2, 2, 5}), m}, {ids({{3, 0}, {0, 1}, {4, 3}})}},
    {OP(searchsorted, x[0], x[1], {.after_equals = true}), anything, {reals({{1, 3}, {0, 0}, {5, 7}}), m}, {ids({{2, 0}, {2, 2}, {2, 1}})}},
    {OP(unique, x[0]), anything, {reals({4, -1, 2})}, {reals({-1, 2, 4}), ids({2, 0, 1}), ids({1, 1, 1})}},
    {OP(nonzero, x[0]), anything, {bits}, {ids({{0, 0}, {2, 0}, {2, 1}})}},
    {OP(top_k, x[0], 1), anything, {m}, {reals({{3}, {2}, {12}}), ids({{0}, {1}, {0}})}},
  };
}

inline Rows layout_rows() {
  using enum Takes;
  using namespace indexing;
  const Tensor m = reals({{1, 2}, {3, 0}, {5, 6}}), wide = reals({{1, 3, 5}, {2, 0, 6}});
  const Tensor left = reals({{1}, {3}, {5}}), right = reals({{2}, {0}, {6}});
  return {
    {OP(reshape, x[0], {2, -1}), anything, {m}, {reals({{1, 2, 3}, {0, 5, 6}})}},
    {OP(transpose, x[0]), anything, {m}, {wide}},
    {OP(transpose, x[0], {-1, 0, 1}), anything, {shaped({1, 3, 2}, {1, 2, 3, 0, 5, 6})}, {shaped({2, 1, 3}, {1, 3, 5, 2, 0, 6})}},
    {OP(expand_dims, x[0], -1), anything, {reals({1, 3, 5})}, {left}},
    {OP(squeeze, x[0], 1), anything, {left}, {reals({1, 3, 5})}},
    {OP(broadcast_to, x[0], {1, x.rows, 2}), anything, {left}, {shaped({1, 3, 2}, {1, 1, 3, 3, 5, 5})}},
    {OP(tile, x[0], {1, 2}), anything, {m}, {reals({{1, 2, 1, 2}, {3, 0, 3, 0}, {5, 6, 5, 6}})}},
    {OP(slice, x[0], 1, -1, -9, -2), anything, {m}, {right}},
    {OP(flip, x[0], {0, -1}), anything, {m}, {reals({{6, 5}, {0, 3}, {2, 1}})}},
    {OP(roll, x[0], -7, 0), anything, {m}, {reals({{3, 0}, {5, 6}, {1, 2}})}},
    {OP(tril, x[0], -1), anything, {m}, {reals({{0, 0}, {3, 0}, {5, 6}})}},
    {OP(triu, x[0]), anything, {wide}, {reals({{1, 3, 5}, {0, 0, 6}})}},
    {OP_AS("operator()", "operator()", x[0](Range({}, {}, -1), new_axis, -2)), anything, {m}, {reals({{5}, {3}, {1}})}},
    {OP_AS("at", "at().set", x[0].at(ellipsis, 0).set(x[1])), anything, {m, reals({7, 8, 9})}, {reals({{7, 2}, {8, 0}, {9, 6}})}},
    {OP_AS("at", "at().add", x[0].at(Range({}, {}, 2), Range(1)).add(x[1])), numbers, {m, reals(4)}, {reals({{1, 6}, {3, 0}, {5, 10}})}},
    {OP(concat, x.tensors, -1), anything, {left, m, shaped({3, 0}, {}), right}, {reals({{1, 1, 2, 2}, {3, 3, 0, 0}, {5, 5, 6, 6}})}},
    {OP(stack, x.tensors, 1), anything, {reals({1, 3, 5}), reals({2, 0, 6})}, {m}},
    {OP(unstack, x[0], -1), anything, {m}, {reals({1, 3, 5}), reals({2, 0, 6})}},
    {OP(split, x[0], 2, 1), anything, {m}, {left, right}},
    {OP(split_sizes, x[0], {1, 0, -1}, 1), anything, {m}, {left, shaped({3, 0}, {}), right}},
    {OP(pad, x[0], {{0, 0}, {-1, 1}}, x[1]), anything, {m, reals(9)}, {reals({{2, 9}, {0, 9}, {6, 9}})}},
    {OP(pad, x[0], {{0, 0}, {1, 1}}, PadMode::reflect), anything, {m}, {reals({{2, 1, 2, 1}, {0, 3, 0, 3}, {6, 5, 6, 5}})}},
    {OP(pad, x[0], {{0, 0}, {2, 0}}, PadMode::symmetric), anything, {m}, {reals({{2, 1, 1, 2}, {0, 3, 3, 0}, {6, 5, 5, 6}})}},
    {OP(pad, x[0], {{0, 0}, {0, 2}}, PadMode::edge), anything, {m}, {reals({{1, 2, 2, 2}, {3, 0, 0, 0}, {5, 6, 6, 6}})}},
    {OP(pad, x[0], {{3, 0}, {0, 0}}, PadMode::wrap), anything, {wide}, {reals({{2, 0, 6}, {1, 3, 5}, {2, 0, 6}, {1, 3, 5}, {2, 0, 6}})}},
  };
}

inline Rows indexing_rows() {
  using enum Takes;
  const Tensor base = reals({{1, 2}, {3, 0}}), updates = reals({{4.1, -1}, {5, 6}, {0.7, 7}}), singles = reals({4.1, -1, 2.3});
  const Tensor rows = ids({1, 0, 1}), column = ids({{1}, {0}, {1}}), points = ids({{1, 0}, {0, 1}, {1, 0}});
  const Quirk stepwise = Quirk::rounds_each_step;
  return {
    {OP(gather, x[0], x[1]), anything, {base, rows}, {reals({{3, 0}, {1, 2}, {3, 0}})}},
    {OP(gather, x[0], x[1], -1), anything, {base, column}, {shaped({2, 3, 1}, {2, 1, 2, 0, 3, 0})}},
    {OP(gather_nd, x[0], x[1]), anything, {base, points}, {reals({3, 2, 3})}},
    {OP(take_along_axis, x[0], x[1], 1), anything, {updates, column}, {reals({{-1}, {5}, {7}})}},
    {OP(scatter_nd, x[0], x[1], {2, 2}), numbers, {points, singles}, {reals({{0, -1}, {6.4, 0}})}, stepwise},
    {OP(tensor_scatter_update, x[0], x[1], x[2]), anything, {base, points, singles}, {reals({{1, -1}, {2.3, 0}})}},
    {OP(tensor_scatter_add, x[0], x[1], x[2]), numbers, {base, points, singles}, {reals({{1, 1}, {9.4, 0}})}, stepwise},
    {OP(tensor_scatter_sub, x[0], x[1], x[2]), numbers, {base, column, updates}, {reals({{-4, -4}, {-1.8, -6}})}, stepwise},
    {OP(tensor_scatter_min, x[0], x[1], x[2]), anything, {base, column, updates}, {reals({{1, 2}, {0.7, -1}})}},
    {OP(tensor_scatter_max, x[0], x[1], x[2]), anything, {base, points, singles}, {reals({{1, 2}, {4.1, 0}})}},
    {OP(scatter_add, x[0], x[1], x[2]), numbers, {base, rows, updates}, {reals({{6, 8}, {7.8, 6}})}, stepwise},
    {OP(scatter_update, x[0], x[1], x[2]), anything, {base, rows, updates}, {reals({{5, 6}, {0.7, 7}})}},
    {OP(scatter_add_along_axis, x[0], x[1], x[2], 0), numbers, {base, points, updates}, {reals({{6, 8}, {7.8, 6}})}, stepwise},
    {OP(scatter_update_along_axis, x[0], x[1], x[2], -1), anything, {updates, column, reals(9)}, {reals({{4.1, 9}, {9, 6}, {0.7, 9}})}},
    {OP(segment_sum, x[0], x[1], 4), numbers, {singles, rows}, {reals({-1, 6.4, 0, 0})}},
    {OP(segment_mean, x[0], x[1], 4), floats, {singles, rows}, {reals({-1, 3.2, 0, 0})}},
    {OP(segment_max, x[0], x[1], 2), numbers, {updates, rows}, {reals({{5, 6}, {4.1, 7}})}},
  };
}

inline Rows network_rows() {
  using enum Takes;
  const Tensor m = reals({{1, 2}, {3, 0}, {-1, 4}}), w = reals({{1, -2}, {0.5, 3}});
  const Tensor chances = reals({{0.25, 0.75}, {0.5, 0.5}, {0.875, 0.125}}), logits = log(chances) + 1;
  const double ln2 = std::log(2.0), ln3 = std::log(3.0), ln7 = std::log(7.0);
  const Tensor images = shaped({3, 2, 2, 1}, {1, 2, 3, 4, 0, -1, 5, 2, 7, 1, -2, 6});
  // The mask is the one that the same seed gives to ones.
  static constexpr auto dropped = [](Operand x) { Rng rng(1); return dropout(std::move(x), 0.5, rng); };
  return {
    {OP(matmul, x[0], x[1]), numbers, {m, w}, {reals({{2, 4}, {3, -6}, {1, 14}})}},
    {OP(matmul, x[0], x[1]), numbers, {reals({1, 2, -1}), m}, {reals({8, -2})}},
    {OP(matmul, x[0], x[1]), numbers, {w, expand_dims(m, -1)}, {shaped({3, 2, 1}, {-3, 6.5, 3, 1.5, -9, 11.5})}},
    {OP(linear, x[0], x[1], x[2]), numbers, {m, w, reals({0.1, 2})}, {reals({{2.1, 6}, {3.1, -4}, {1.1, 16}})}},
    {OP(einsum, "ij,jk->ki", x.tensors), numbers, {m, w}, {reals({{2, 3, 1}, {4, -6, 14}})}},
    {OP(conv2d, x[0], x[1]), floats, {images, shaped({2, 1, 1, 1}, {2, -1})}, {shaped({3, 1, 2, 1}, {-1, 0, -5, -4, 16, -4})}},
    {OP(conv2d_transpose, x[0], x[1], {.strides = {1, 2}}), floats, {shaped({3, 1, 2, 1}, {1, 2, 3, 0, -1, 4}), shaped({1, 2, 1, 1}, {2, -1})},
     {shaped({3, 1, 4, 1}, {2, -1, 4, -2, 6, -3, 0, 0, -2, 1, 8, -4})}},
    {OP(max_pool2d, x[0]), floats, {images}, {shaped({3, 1, 1, 1}, {4, 5, 7})}},
    {OP(avg_pool2d, x[0]), floats, {images}, {shaped({3, 1, 1, 1}, {2.5, 1.5, 3})}},
    {OP(attention, x[0], x[1], x[2], {.causal = true}), floats, {reals({{ln3}, {0}, {-ln7}}), reals({{0}, {1}}), w}, {reals({{1, -2}, {0.75, 0.5}, {0.9375, -1.375}})}},
    {OP(attention, x[0], x[1], x[2], {.causal = true, .scale = 0.5, .causal_offset = -1}), floats, {reals({{1}, {2}, {-2 * ln7}}), reals({{0}, {1}}), w}, {reals({{0, 0}, {1, -2}, {0.9375, -1.375}})}},
    // Enough keys for the kernel.
    {OP(attention, x[0], x[1], x[2], {.scale = 2}), floats, {reals({{ln3 / 2}, {0}, {ln7 / 2}}), tile(reals({{0}, {1}}), {33, 1}), tile(w, {33, 1})}, {reals({{0.625, 1.75}, {0.75, 0.5}, {0.5625, 2.375}})}},
    {OP(attention, x[0], x[1], x[2]), floats, {reals({{ln3}, {0}, {-ln7}}), reals({{0}, {1}}), w}, {reals({{0.625, 1.75}, {0.75, 0.5}, {0.9375, -1.375}})}},
    {OP(softmax, x[0]), floats, {logits}, {chances}},
    {OP(softmax, x[0], 0), floats, {log(reals({{1, 2}, {2, 2}, {5, 4}}))}, {reals({{0.125, 0.25}, {0.25, 0.25}, {0.625, 0.5}})}},
    {OP(log_softmax, x[0]), floats, {logits}, {log(chances)}},
    {OP(layer_norm, x[0], x[1], x[2], 2), floats, {reals({{1, 1, 2, 4, 2, 2}, {0, 6, 3, 5, 1, 3}, {2, 2, 2, 2, 2, 2}}), reals({1, 2, 1, 1, 1, 1}), reals(0.5)},
     {reals({{-1, -2, 0, 2, 0, 0}, {-3, 6, 0, 2, -2, 0}, {0, 0, 0, 0, 0, 0}}) / sqrt(reals({{3}, {19.0 / 3}, {2}})) + 0.5}},
    {OP(rms_norm, x[0], x[1], 1.5), floats, {m, reals({1, 2})}, {reals({{1, 4}, {3, 0}, {-1, 8}}) / sqrt(reals({{4}, {6}, {10}}))}},
    {OP_AS("dropout", "dropout", dropped(x[0])), floats, {m}, {m * dropped(ones_like(m))}},
    {OP(softmax_cross_entropy, x[0], x[1]), floats, {logits, ids({0, 1, 1})}, {reals({2 * ln2, ln2, 3 * ln2})}},
    {OP(softmax_cross_entropy, x[0], x[1]), floats, {logits, reals({{0.5, 0.5}, {0.2, 0.8}, {1, 0}})}, {reals({2 * ln2 - ln3 / 2, ln2, 3 * ln2 - ln7})}},
    {OP(cross_entropy, x[0], x[1], {0.5, 7}), floats, {logits, ids({0, 7, 1})}, {reals({2 * ln2 - ln3 / 4, 0, 3 * ln2 - ln7 / 4})}},
    {OP(sigmoid_cross_entropy, x[0], x[1]), floats, {reals({0, ln3, -ln7}), reals({0.3, 0, 1})}, {reals({ln2, 2 * ln2, 3 * ln2})}},
    {OP(mean_squared_error, x[0], x[1]), floats, {reals({1, 2, 3}), reals({2, 0, -2})}, {reals(10)}},
  };
}

inline Rows window_rows() {
  using enum Takes;
  const Values values = {1, 2, 3, 4, 0, -1, 5, 2, 7, 1, -2, 6};
  const Tensor lines = shaped({3, 4, 1}, values), images = shaped({3, 2, 2, 1}, values), volumes = shaped({3, 2, 1, 2, 1}, values);
  const Tensor taps = shaped({2, 1, 1}, {2, -1}), deep_taps = shaped({2, 1, 1, 1, 1}, {2, -1});
  return {
    {OP(conv1d, x[0], x[1], {.strides = 2, .pads = {{1, 0}}}), floats, {lines, taps}, {shaped({3, 2, 1}, {-1, 1, 0, -7, -7, 4})}},
    {OP(conv2d, x[0], x[1], {.pads = {{0, 0}, {0, 2}}}), floats, {images, shaped({2, 1, 1, 1}, {2, -1})}, {shaped({3, 1, 4, 1}, {-1, 0, 0, 0, -5, -4, 0, 0, 16, -4, 0, 0})}},
    {OP(conv3d, x[0], x[1], {.padding = Padding::same}), floats, {volumes, deep_taps}, {shaped({3, 2, 1, 2, 1}, {-1, 0, 6, 8, -5, -4, 10, 4, 16, -4, -4, 12})}},
    {OP(conv1d_transpose, x[0], x[1], {.pads = {{1, 2}}}), floats, {lines, taps}, {shaped({3, 2, 1}, {3, 4, -2, 11, -5, -5})}},
    {OP(conv3d_transpose, x[0], x[1], {.pads = {{1, 0}, {0, 0}, {0, 0}}}), floats, {volumes, deep_taps}, {shaped({3, 2, 1, 2, 1}, {5, 6, -3, -4, 10, 5, -5, -2, -11, 11, 2, -6})}},
    {OP(max_pool1d, x[0]), floats, {lines}, {shaped({3, 2, 1}, {2, 4, 0, 5, 7, 6})}},
    {OP(avg_pool1d, x[0], {.window = 3, .strides = 2, .pads = {{1, 1}}}), floats, {lines}, {shaped({3, 2, 1}, {1.5, 3, -0.5, 2, 4, 5.0 / 3})}},
    {OP(max_pool3d, x[0], {.window = {2, 1, 2}}), floats, {volumes}, {shaped({3, 1, 1, 1, 1}, {4, 5, 7})}},
    {OP(avg_pool3d, x[0], {.padding = Padding::same}), floats, {volumes}, {shaped({3, 1, 1, 1, 1}, {2.5, 1.5, 3})}},
    {OP(resize2d, x[0], {1, 4}), floats, {images}, {shaped({3, 1, 4, 1}, {2, 2.25, 2.75, 3, 2.5, 2, 1, 0.5, 2.5, 2.75, 3.25, 3.5})}},
    {OP(resize2d, x[0], {1, 4}, {Interpolation::nearest}), anything, {images}, {shaped({3, 1, 4, 1}, {3, 3, 4, 4, 5, 5, 2, 2, -2, -2, 6, 6})}},
  };
}

inline Rows creation_rows() {
  using enum Takes;
  const Tensor v = reals({4, 5, 6});
  return {
    {OP_AS("tensor", "tensor", cast(tensor<double>({{1, 0}}), x.dtype)), anything, {}, {shaped({1, 2}, {1, 0})}},
    {OP_AS("from_span", "from_span", cast(from_span(std::vector{1, 0}, {2, 1}), x.dtype)), anything, {}, {reals({{1}, {0}})}},
    {OP_AS("generate", "generate", cast(generate<int>({2, 1}, [](std::span<int> out) { out[0] = 1; }), x.dtype)), anything, {}, {reals({{1}, {0}})}},
    {OP(zeros, {2}, x.dtype), anything, {}, {reals({0, 0})}},
    {OP(ones, {1, 2}, x.dtype), anything, {}, {reals({{1, 1}})}},
    {OP(full, {}, 1, x.dtype), anything, {}, {reals(1)}},
    {OP(zeros_like, x[0]), anything, {v}, {reals({0, 0, 0})}},
    {OP(ones_like, x[0]), anything, {v}, {reals({1, 1, 1})}},
    {OP(eye, 2, x.dtype), anything, {}, {reals({{1, 0}, {0, 1}})}},
    {OP(arange, 9, 1, -2, x.dtype), numbers, {}, {reals({9, 7, 5, 3})}},
    {OP(linspace, -1, 0.2, 4, x.dtype), floats, {}, {reals({-1, -0.6, -0.2, 0.2})}},
    {OP(one_hot, x[0], 2, x.dtype), anything, {ids({1, 0, 1})}, {reals({{0, 1}, {1, 0}, {0, 1}})}},
  };
}
// clang-format on

inline Rows op_table() {
  Rows table;
  for (const auto group : {unary_rows, binary_rows, special_rows, reduction_rows, layout_rows, indexing_rows,
                           network_rows, window_rows, creation_rows, linalg_rows}) {
    for (OpCase& row : group()) table.push_back(std::move(row));
  }
  return table;
}

}  // namespace tape::testing
