#include <cmath>

#include "support/checks.h"

namespace {

// Each output's derivative is read off the other output.
Tensors sin_and_cos(const Tensors& inputs) {
  return custom_op(
      "sin_and_cos", inputs,
      [](const Tensors& in) {
        const auto x = in[0].item<double>();
        return Tensors{tensor<double>(std::sin(x)), tensor<int>(7), tensor<double>(std::cos(x))};
      },
      [](const Tensors& g, const Tensors& /*in*/, const Tensors& out) {
        return Tensors{g[0] * out[2] - g[2] * out[0]};
      });
}

Function with_backward(const Backward& backward) {
  return [=](const Tensor& x) {
    return custom_op("mine", {x}, [](const Tensors& in) { return Tensors{in[0] * 2}; }, backward)[0];
  };
}

Function returning(const Tensors& gradients) {
  return with_backward([=](const Tensors&, const Tensors&, const Tensors&) { return gradients; });
}

// Its backward function takes the slope as a host number, read in one of two ways.
Function host_cube(CustomOpOptions options, bool by_elements = false) {
  return [=](const Tensor& x) {
    const Backward backward = [=](const Tensors& g, const Tensors& in, const Tensors& /*out*/) {
      return Tensors{g[0] *
                     (3 * std::pow(by_elements ? in[0].elements<float>()[0] : in[0].item<float>(), 2))};
    };
    return custom_op(
        "cube", {x}, [](const Tensors& in) { return Tensors{pow(in[0], 3)}; }, backward, options)[0];
  };
}

MultiFunction of_lists(const Function& f) {
  return [=](const Tensors& in) { return Tensors{f(in[0])}; };
}

}  // namespace

TEST_CASE("a custom op has every order and both modes, even through an output that was dropped") {
  const Function sine = [](const Tensor& x) { return sin_and_cos({x})[0] * 2; };
  CHECK(near(grad(grad(grad(sine)))(tensor<double>(0.4)), {-2 * std::cos(0.4)}, 1e-14));
  CHECK(near(hvp(sine, tensor<double>(0.4), tensor<double>(1)), {-2 * std::sin(0.4)}, 1e-14));
  CHECK_NOTHROW(check_gradients(sin_and_cos, {tensor<double>(0.4)}, {.order = 3}));
}

TEST_CASE("a custom op is one entry, which is dropped with its outputs") {
  const Variable x(tensor<double>(1));
  GradientTape outer;
  GradientTape tape;
  Tensors outputs = sin_and_cos({x});
  outputs.erase(outputs.begin());
  CHECK(tape.recorded_ops() == 1);
  outputs.pop_back();
  CHECK(tape.recorded_ops() + outer.recorded_ops() == 0);
}

TEST_CASE("a custom op may return its input, and replace its gradient") {
  const Function reversed = [](const Tensor& x) {
    return custom_op(
               "reverse", {x}, [](const Tensors& in) { return in; },
               [](const Tensors& g, const Tensors&, const Tensors&) { return Tensors{-g[0]}; })[0] +
           3 * x;
  };
  CHECK(near(slope(reversed, tensor(1)), {2}));
  CHECK(near(slope(returning({Tensor()}), tensor(1)), {0}));
}

TEST_CASE("a backward function's wrong answer is refused by name") {
  const Tensor x = tensor({1, 2});
  CHECK(throws<GradientError>([&] { return slope(returning({}), x); }, {"mine", "0 gradients"}));
  CHECK(throws<GradientError>([&] { return slope(returning({ones({1})}), x); },
                              {"mine", "[1]", "custom_op_test.cpp"}));
  CHECK(throws<GradientError>([&] { return slope(returning({ones({2}, DType::float64)}), x); }, {"float64"}));
}

TEST_CASE("forward mode refuses a backward function that it cannot see through") {
  const Function opaque = with_backward([](const Tensors& g, const Tensors&, const Tensors&) {
    return Tensors{tensor(2 * g[0].item<float>())};
  });
  CHECK(near(slope(opaque, tensor(1)), {2}));
  CHECK(throws<GradientError>([&] { return jvp(opaque, tensor(1), tensor(1)); }, {"mine", "forward mode"}));
}

TEST_CASE("a rule that throws uses up a one-shot tape, and leaves a persistent one sound") {
  const bool persistent = GENERATE(true, false);
  const Variable x(tensor(3));
  GradientTape tape({.persistent = persistent});
  bool misbehaves = true;
  const Tensor y = x * with_backward([&](const Tensors& g, const Tensors&, const Tensors&) {
                     if (misbehaves) tape.reset();
                     return Tensors{g[0] * 2};
                   })(x);
  CHECK(throws<GradientError>([&] { return tape.gradient(y, x); }, {"own backward pass"}));
  misbehaves = false;
  CHECK((persistent ? near(tape.gradient(y, x), {12})
                    : throws<GradientError>([&] { return tape.gradient(y, x); }, {"persistent"})));
}

TEST_CASE("check_gradients finds a wrong rule at the order where it is wrong") {
  const Tensors x = {tensor<double>({0.5, 2})};
  const MultiFunction first_order_only = [](const Tensors& inputs) {
    return custom_op(
        "square", inputs, [](const Tensors& in) { return Tensors{square(in[0])}; },
        [](const Tensors& g, const Tensors& in, const Tensors&) {
          return Tensors{2 * g[0] * stop_gradient(in[0])};
        });
  };
  CHECK_NOTHROW(check_gradients(first_order_only, x));
  CHECK(throws<GradientError>([&] { check_gradients(first_order_only, x, {.order = 2}); }, {"order 2"}));
  for (const double factor : {2.0001, not_a_number}) {
    const Function off = with_backward(
        [=](const Tensors& g, const Tensors&, const Tensors&) { return Tensors{g[0] * factor}; });
    CHECK(throws<GradientError>([&] { check_gradients(of_lists(off), x); }, {"input 0"}));
  }
  CHECK(throws<InvalidArgument>([&] { check_gradients(first_order_only, {ones({2})}); }, {"float64"}));
}

TEST_CASE("a first_order_only op refuses to be differentiated twice, and only then") {
  const Function cube = host_cube({.first_order_only = true});
  const Tensor x = tensor(2);
  CHECK(near(grad(cube)(x), {12}));
  CHECK(throws<GradientError>([&] { return hessian(cube, x); },
                              {"cube", "first_order_only", "custom_op_test.cpp"}));
  CHECK(throws<GradientError>([&] { return hvp(cube, x, x); }, {"cube"}));
  CHECK(throws<GradientError>([&] { return jvp(cube, x, x); }, {"cube"}));

  const Variable w(x), other(tensor(5));
  GradientTape outer({.persistent = true});
  GradientTape inner;
  const Tensor product = inner.gradient(cube(w), w) * other;
  CHECK(near(outer.gradient(product, other), {12}));
  CHECK(throws<GradientError>([&] { return outer.gradient(product, w); }, {"cube"}));
  const auto same_again = [](const Tensors& g, const Tensors&, const Tensors&) { return g; };
  CHECK(near(custom_op("braced", {x}, std::identity(), same_again, {.first_order_only = true})[0], {2}));
}

TEST_CASE("strict checks find a backward function that reads what is being differentiated") {
  const Function cube = host_cube({}, GENERATE(false, true));
  const Tensor x = tensor(2);
  CHECK(near(hessian(cube, x), {0}));
  const CheckNumerics guard({.strict = true});
  CHECK(near(grad(cube)(x), {12}));
  CHECK(near(jvp(cube, x, tensor(1)).second, {12}));
  CHECK(throws<NumericsError>([&] { return hessian(cube, x); }, {"cube", "host", "custom_op_test.cpp"}));
  CHECK(throws<NumericsError>([&] { return hvp(cube, x, x); }, {"cube", "host"}));
  // The forward function of an op within a backward function may read what it likes.
  const Function nested = with_backward(
      [](const Tensors& g, const Tensors& in, const Tensors&) { return Tensors{g[0] * sin_and_cos(in)[0]}; });
  CHECK(near(hessian(nested, tensor<double>(0)), {1}));
}
