#include <cmath>

#include "support/checks.h"

namespace {

Function forward(const Function& f) {
  return [f](const Tensor& x) { return jvp(f, x, ones_like(x)).second; };
}

}  // namespace

TEST_CASE("an accumulator carries the tangents of variables and tensors") {
  const Variable w(tensor({1, 2}));
  const Tensor x = tensor(3);
  ForwardAccumulator accumulator(w, tensor({1, 10}));
  accumulator.watch(x, tensor(100));
  CHECK(near(accumulator.jvp(w * w + x), {102, 140}));
  CHECK(near(accumulator.jvp(w), {1, 10}));
  CHECK(near(accumulator.jvp(floor(x) * 2), {0}));
  CHECK(throws<GradientError>([&] { return accumulator.jvp(stop_gradient(x)); }));
  CHECK(same(accumulator.jvp(ones({2}), Unconnected::zero), zeros({2})));
  CHECK_FALSE(accumulator.jvp(ones({2}), Unconnected::none).defined());
}

TEST_CASE("an accumulator refuses a tangent that does not fit, and a second one") {
  const Tensor x = tensor({1, 2});
  CHECK(throws<InvalidArgument>([&] { const ForwardAccumulator wrong(x, tensor(1)); }, {"[2]", "[]"}));
  CHECK(throws<InvalidArgument>([&] { const ForwardAccumulator wrong(arange(0, 2), arange(0, 2)); }));
  ForwardAccumulator accumulator(x, x);
  CHECK(throws<InvalidArgument>([&] { accumulator.watch(x, x * 2); }));
  CHECK(throws<IndexError>([&] { return gather(x, 5); }));
  CHECK(near(accumulator.jvp(x * 3), {3, 6}));
}

TEST_CASE("every mix of forward and reverse gives the third derivative") {
  Function f = [](const Tensor& x) { return exp(x) * sin(x); };
  const int mix = GENERATE(0, 1, 2, 3, 4, 5, 6, 7);
  for (const int bit : {1, 2, 4}) f = (mix & bit) != 0 ? forward(f) : grad(f);
  CHECK(near(f(tensor<double>(0.3)), {2 * std::exp(0.3) * (std::cos(0.3) - std::sin(0.3))}, 1e-14));
}

TEST_CASE("tangents are seen by all tapes, and by earlier accumulators only") {
  const Tensor x = tensor(2);
  ForwardAccumulator earlier(x, tensor(1));
  ForwardAccumulator later(x, tensor(1));
  GradientTape newest;
  newest.watch(x);
  const Tensor y = x * x * x;
  CHECK(near(earlier.jvp(later.jvp(y)), {12}));
  CHECK_FALSE(later.jvp(earlier.jvp(y), Unconnected::none).defined());
  CHECK(near(newest.gradient(earlier.jvp(y), x), {12}));
}

TEST_CASE("a tangent goes when its tensor does") {
  const Tensor x = ones({1000});
  const ForwardAccumulator accumulator(x, x);
  const std::size_t before = memory_stats().live_bytes;
  for (int i = 0; i < 10; ++i) tanh(exp(x) * x);
  CHECK(memory_stats().live_bytes == before);
}

TEST_CASE("transforms") {
  const Tensor x = tensor({1, 2});
  const Function f = [](const Tensor& v) { return concat({v * v, expand_dims(v[0] * v[1], 0)}, 0); };
  const Function energy = [&](const Tensor& v) { return sum(f(v)); };
  CHECK(same(jacobian(f, x), tensor({{2, 0}, {0, 4}, {2, 1}})));
  CHECK(near(jvp(f, x, tensor({1, 10})).second, {2, 40, 12}));
  CHECK(near(vjp(f, x, tensor({1, 1, 10})).second, {22, 14}));
  CHECK(near(value_and_grad(energy, x).first, {7}));
  CHECK(same(hessian(energy, x), tensor({{2, 1}, {1, 2}})));
  CHECK(near(hvp(energy, x, tensor({1, 10})), {12, 21}));
  CHECK(throws<InvalidArgument>([&] { return grad(f)(x); }, {"[3]"}));
  CHECK(throws<InvalidArgument>([&] { return vjp(f, x, x); }, {"cotangent"}));
  CHECK(throws<InvalidArgument>([&] { return grad(Function())(x); }));
}

TEST_CASE("transforms give zeros for what does not depend on the argument") {
  const Tensor x = tensor({1, 2});
  const Function captured = [&](const Tensor& /*v*/) { return sum(x); };
  CHECK(same(grad(captured)(x), zeros({2})));
  CHECK(same(jacobian(captured, x), zeros({2})));
  CHECK(same(jvp(captured, x, x).second, zeros({})));
  CHECK(same(hessian([](const Tensor& v) { return sum(v); }, x), zeros({2, 2})));
}

TEST_CASE("nested transforms do not confuse their arguments") {
  for (const auto& derive :
       std::array<Function (*)(const Function&), 2>{forward, [](const Function& f) { return grad(f); }}) {
    const Function outer = [&](const Tensor& x) {
      return x * derive([&](const Tensor& y) { return x + y; })(x);
    };
    CHECK(near(derive(outer)(tensor(5)), {1}));
  }
}
