// Derivatives at ties, kinks, zeros and masks, where finite differences cannot be the judge.
#include <algorithm>
#include <cmath>

#include "ops/layouts.h"

namespace {

using UnaryOps = std::vector<Tensor (*)(Operand)>;

// The derivative of sum(function(x)) by each element of the vector x, in both modes and every float dtype.
Verdict has_slopes(const Function& function, const Values& at, const Values& expected) {
  for (const DType dtype : float_dtypes) {
    const Tensor x = cast(from_span(at, {at.size()}), dtype);
    const double tolerance = dtype == DType::float64 ? 1e-14 : dtype == DType::float32 ? 1e-6 : 1e-2;
    Tensors forward = unstack(eye(at.size(), dtype));
    for (Tensor& direction : forward) direction = sum(jvp(function, x, direction).second);
    if (const Verdict verdict = near(slope(function, x), expected, tolerance); !verdict)
      return {"in reverse mode, " + verdict.complaint};
    if (const Verdict verdict = near(stack(forward), expected, tolerance); !verdict)
      return {"in forward mode, " + verdict.complaint};
  }
  return {};
}

// Every way to reach an order by nesting the two modes, for a function of each element.
std::vector<Function> nested_derivatives(const Function& function, int order) {
  if (order == 0) return {function};
  std::vector<Function> derivatives;
  for (const Function& f : nested_derivatives(function, order - 1)) {
    derivatives.emplace_back([f](const Tensor& x) { return vjp(f, x, ones_like(x)).second; });
    derivatives.emplace_back([f](const Tensor& x) { return jvp(f, x, ones_like(x)).second; });
  }
  return derivatives;
}

Verdict has_derivative(const Function& function, int order, const Tensor& x, const Values& expected) {
  for (const Function& derivative : nested_derivatives(function, order)) {
    if (Verdict verdict = near(derivative(x), expected); !verdict) return verdict;
  }
  return {};
}

}  // namespace

#define OF_X(...) [=](const Tensor& x) { return __VA_ARGS__; }

TEST_CASE("ties share the gradient evenly", "[ops][awkward]") {
  const Tensor slots = tensor<int>({{0}, {0}, {0}});
  const double third = 1.0 / 3;
  CHECK(has_slopes(OF_X(maximum(x, 2)), {1, 2, 3}, {0, 0.5, 1}));
  CHECK(has_slopes(OF_X(minimum(x[0], x[1])), {infinity, infinity}, {0.5, 0.5}));
  CHECK(has_slopes(OF_X(maximum(x, x)), {1}, {1}));
  CHECK(has_slopes(OF_X(max(x)), {4, 1, 4, 4}, {third, 0, third, third}));
  CHECK(has_slopes(OF_X(min(reshape(x, {2, 2}), 0)), {0.0, 1, -0.0, 2}, {0.5, 1, 0.5, 0}));
  CHECK(has_slopes(OF_X(max(x)), {-infinity, -infinity}, {0.5, 0.5}));
  CHECK(has_slopes(OF_X(max(x)), {1, not_a_number}, {0, 1}));
  CHECK(
      has_slopes(OF_X(segment_max(x, tensor<int>({1, 0, 1, 1}), 3)), {2, -infinity, 2, 1}, {0.5, 1, 0.5, 0}));
  CHECK(has_slopes(OF_X(tensor_scatter_max(slice(x, 0, 0, 2), slots, slice(x, 0, 2, 5))), {5, 1, 5, 4, 5},
                   {third, 1, third, 0, third}));
  CHECK(has_slopes(OF_X(tensor_scatter_min(slice(x, 0, 0, 2), slots, slice(x, 0, 2, 5))),
                   {5, infinity, 4, 4, 5}, {0, 1, 0.5, 0.5, 0}));
  CHECK(has_slopes(OF_X(max_pool2d(reshape(x, {1, 2, 2, 1}))), {1, 3, 3, 3}, {0, 1, 0, 0}));
  CHECK(near(sum(slope(OF_X(max(x)), zeros({4096}, DType::bfloat16))), {1}, 0));
}

TEST_CASE("kinks and steps", "[ops][awkward]") {
  CHECK(has_slopes(OF_X(relu(x)), {-1, 0.0, -0.0, 1}, {0, 0, 0, 1}));
  CHECK(has_slopes(OF_X(abs(x)), {-1, 0.0, -0.0, 1}, {-1, 0, 0, 1}));
  CHECK(has_slopes(OF_X(leaky_relu(x, 0.25)), {-1, 0, 1}, {0.25, 0.25, 1}));
  CHECK(has_slopes(OF_X(norm(reshape(x, {2, 2}), 1)), {0, 0, 3, 4}, {0, 0, 0.6, 0.8}));
  CHECK(has_slopes(OF_X(clip(x[0], x[1], x[2])), {1, 1, 2}, {1, 0, 0}));
  CHECK(has_slopes(OF_X(clip(x[0], x[1], x[2])), {2, 1, 2}, {1, 0, 0}));
  CHECK(has_slopes(OF_X(clip(x[0], x[1], x[2])), {0, 2, 1}, {0, 0, 1}));
  CHECK(has_slopes(OF_X(floor(x) + ceil(x) + round(x) + sign(x)), {0, 0.5, 1}, {0, 0, 0}));
  CHECK(near(hessian(OF_X(norm(x)), zeros({2})), {0, 0, 0, 0}));
}

TEST_CASE("saturated functions have their limits as derivatives", "[ops][awkward]") {
  const Values far = {-infinity, -6e4, 6e4, infinity};
  for (const auto ramp : UnaryOps{softplus, gelu, silu, elu, relu}) {
    CHECK(has_slopes(ramp, far, {0, 0, 1, 1}));
    CHECK(has_derivative(ramp, 2, tensor({-infinity, -1e30, 1e30, infinity}), {0, 0, 0, 0}));
  }
  for (const auto step : UnaryOps{sigmoid, tanh, erf, atan}) {
    for (int order = 1; order <= 3; ++order)
      CHECK(has_derivative(step, order, tensor({-infinity, -1e30, 1e30, infinity}), {0, 0, 0, 0}));
  }
  CHECK(near(slope(OF_X(atan2(x[0], x[1])), tensor({3e30, 4e30})) * 1e31, {1.6, -1.2}));
  CHECK(near(slope(OF_X(x[0] / x[1]), tensor({1e30, 1e30})) * 1e30, {1, -1}));
}

TEST_CASE("zero stays zero in every elementwise op, in both modes and at every order", "[ops][awkward]") {
  const UnaryOps unary = {negative, abs,   sign,    square,   sqrt, rsqrt, reciprocal, exp,  expm1, log,
                          log1p,    sin,   cos,     tan,      asin, acos,  atan,       sinh, cosh,  tanh,
                          erf,      floor, sigmoid, softplus, relu, elu,   gelu,       silu};
  std::vector<Function> functions(unary.begin(), unary.end());
  functions.emplace_back(OF_X(leaky_relu(x)));
  functions.emplace_back(OF_X(clip(x, -x, x * x)));
  for (const auto op : {multiply, divide, tape::pow, tape::atan2, maximum, minimum, sigmoid_cross_entropy}) {
    functions.emplace_back(OF_X(op(x, x)));
    functions.emplace_back(OF_X(op(flip(x, 0), x)));
  }
  const Tensor points = tensor({0, -0.0, 1, -1, -2, 1e-40, 1e30, -1e30, infinity, -infinity, not_a_number});
  const Tensor nothing = zeros_like(points), never = nothing > 0;
  for (std::size_t i = 0; i < functions.size(); ++i) {
    INFO("function " << i);
    const Function& f = functions[i];
    CHECK(same(vjp(f, points, nothing).second, nothing));
    CHECK(same(jvp(f, points, nothing).second, nothing));
    for (int order = 1; order <= 3; ++order)
      CHECK(has_derivative(OF_X(where(never, f(x), 0)), order, points, Values(points.size(), 0)));
  }
  const Tensor wild = tensor({infinity, not_a_number});
  for (const Function& flat : std::vector<Function>{relu, tape::abs, square, tape::cos, tape::floor,
                                                    OF_X(x * 0), OF_X(maximum(x, 1))}) {
    CHECK(near(vjp(flat, zeros({2}), wild).second, {0, 0}));
    CHECK(near(jvp(flat, zeros({2}), wild).second, {0, 0}));
  }
  CHECK(has_derivative(OF_X(where(x > 0, sqrt(x), 0)), 3, tensor({-1, 0, 1}), {0, 0, 0.375}));
  CHECK(has_slopes(OF_X(sqrt(x)), {0, -1}, {infinity, not_a_number}));
}

TEST_CASE("a row that where() drops spoils no derivative of the others", "[ops][awkward]") {
  const std::vector<Function> by_row = {OF_X(softmax(x)),
                                        OF_X(log_softmax(x)),
                                        OF_X(logsumexp(x, 1, true)),
                                        OF_X(norm(x, 1, true)),
                                        OF_X(prod(x, 1, true)),
                                        OF_X(cumprod(x, 1)),
                                        OF_X(max(x, 1, true)),
                                        OF_X(variance(x, 1, true)),
                                        OF_X(layer_norm(x, 1, 0)),
                                        OF_X(expand_dims(softmax_cross_entropy(x, tensor<int>({0, 1})), 1))};
  for (const double bad : {infinity, -infinity, not_a_number}) {
    for (std::size_t i = 0; i < by_row.size(); ++i) {
      INFO("function " << i << " at " << bad);
      const Function loss = OF_X(sum(square(where(tensor<bool>({{1}, {0}}), by_row[i](x), 0))));
      const Tensor spoilt = tensor({{1, 3}, {2, bad}}), clean = tensor({{1, 3}, {2, 4}});
      CHECK(same(grad(loss)(spoilt), grad(loss)(clean)));
      CHECK(same(hvp(loss, spoilt, clean), hvp(loss, clean, clean)));
    }
  }
}

TEST_CASE("pow, prod and cumprod are right at zeros, at every order", "[ops][awkward]") {
  const Function powers = OF_X(pow(x, tensor({0, 1, 2, 3})));
  CHECK(has_derivative(powers, 1, zeros({4}), {0, 1, 0, 0}));
  CHECK(has_derivative(powers, 2, zeros({4}), {0, 0, 2, 0}));
  CHECK(has_derivative(powers, 3, zeros({4}), {0, 0, 0, 6}));
  CHECK(has_derivative(powers, 4, zeros({4}), {0, 0, 0, 0}));
  for (int order = 1; order <= 3; ++order)
    CHECK(has_derivative(OF_X(pow(0, x)), order, tensor({0.5, 2}), {0, 0}));
  CHECK(near(hessian(OF_X(pow(x[0], x[1])), tensor({0, 2})), {2, 0, 0, 0}));
  CHECK(has_slopes(OF_X(pow(x, 3)), {-2}, {12}));
  const MultiFunction products = [](const Tensors& in) { return Tensors{prod(in[0], 1), cumprod(in[0], 1)}; };
  CHECK_NOTHROW(
      check_gradients(products, {tensor<double>({{0, 2, 0, 3}, {0, 0, 0, 2}, {2, 3, 4, 0}})}, {.order = 4}));
  // The running products leave float16's range, but the derivatives do not.
  CHECK(has_slopes(OF_X(cumprod(x, 0)[-1]), {0x1p-13, 0x1p-13, 0x1p13, 0x1p13},
                   {0x1p13, 0x1p13, 0x1p-13, 0x1p-13}));
}

TEST_CASE("norm neither overflows nor underflows", "[ops][awkward]") {
  for (const auto& [dtype, unit] : {std::pair{DType::float16, 0x1p13},
                                    {DType::float16, 0x1p-20},
                                    {DType::bfloat16, 0x1p120},
                                    {DType::float32, 0x1p125},
                                    {DType::float32, 0x1p-145},
                                    {DType::float64, 0x1p1021},
                                    {DType::float64, 0x1p-1070}}) {
    const Tensor x = cast(tensor<double>({3 * unit, -4 * unit}), dtype);
    CHECK(norm(x).item<double>() == 5 * unit);
    CHECK(near(slope([](const Tensor& v) { return norm(v); }, x), {0.6, -0.8}, 1e-2));
  }
  CHECK(near(norm(tensor({1, -infinity})), {infinity}));
}

TEST_CASE("masked rows and elements", "[ops][awkward]") {
  const double off = -infinity;
  const Values half_masked = {off, off, 1, off};
  const auto rows = OF_X(reshape(x, {2, 2}));
  for (const DType dtype : float_dtypes) {
    const Tensor x = cast(tensor({{off, off}, {1, off}}), dtype);
    CHECK(near(softmax(x), {0, 0, 1, 0}, 0));
    CHECK(near(softmax(x, 0), {0, 0, 1, 0}, 0));
    CHECK(near(log_softmax(x), {off, off, 0, off}, 0));
    CHECK(near(logsumexp(x, 1), {off, 1}, 0));
    CHECK(near(softmax_cross_entropy(x, cast(tensor({{0, 0}, {1, 0}}), dtype)), {0, 0}, 0));
    CHECK(near(softmax_cross_entropy(x, tensor<int>({0, 0})), {infinity, 0}, 0));
  }
  CHECK(has_slopes(OF_X(logsumexp(rows(x), 1)), half_masked, {0, 0, 1, 0}));
  CHECK(has_slopes(OF_X(logsumexp(x, {})), {off, 1}, {0, 1}));
  CHECK(has_slopes(OF_X(square(softmax(rows(x)))), half_masked, {0, 0, 0, 0}));
  CHECK(has_slopes(OF_X(softmax_cross_entropy(x, 1)), {off, 0, 0}, {0, -0.5, 0.5}));
  CHECK(has_slopes(OF_X(softmax_cross_entropy(x, one_hot(1, 3, x.dtype()))), {off, 0, 0}, {0, -0.5, 0.5}));
  for (const Function& loss : std::vector<Function>{OF_X(logsumexp(x)), OF_X(softmax_cross_entropy(x, 1)),
                                                    OF_X(softmax_cross_entropy(x, tensor({0, 1, 0})))}) {
    CHECK(near(hessian(loss, tensor({off, 0, 0})), {0, 0, 0, 0, 0.25, -0.25, 0, -0.25, 0.25}));
    CHECK(near(hessian(loss, full({3}, off)), Values(9, 0)));
  }
  CHECK(near(sigmoid_cross_entropy(tensor({off, infinity}), tensor({0, 1})), {0, 0}, 0));
  CHECK(has_derivative(OF_X(sigmoid_cross_entropy(x, tensor({0, 1, 1}))), 2, tensor({off, infinity, 0}),
                       {0, 0, 0.25}));
}

TEST_CASE("losses do not broadcast", "[ops][awkward]") {
  for (const auto loss : {mean_squared_error, sigmoid_cross_entropy, softmax_cross_entropy})
    CHECK(
        throws<InvalidArgument>([&] { return loss(ones({4, 1}), ones({4})); }, {"[4, 1]", "[4]", __FILE__}));
}

#undef OF_X
