#include "support/checks.h"

TEST_CASE("recompute keeps no intermediates, and gives the same gradients") {
  const Variable w(tensor(0.5));
  const Tensor x = linspace(-1, 1, 10000);
  const MultiFunction deep = [&](Tensors in) {
    for (int i = 0; i < 10; ++i) in[0] = tanh(in[0] * w + 1);
    return in;
  };
  GradientTape tape({.persistent = true});
  tape.watch(x);
  const std::size_t before = memory_stats().live_bytes;
  const Tensor y = recompute(deep, {x})[0];
  CHECK(memory_stats().live_bytes < before + x.size() * sizeof(float) + 100);
  const Tensors g = tape.gradient(y, {x, w});
  const Tensors expected = tape.gradient(deep({x})[0], {x, w});
  CHECK(same(g[0], expected[0]));
  CHECK(same(g[1], expected[1], 1e-5));
}

TEST_CASE("the second run sees the first one's values, and has no effects") {
  Rng rng(3);
  Rng reference(3);
  Variable w(tensor(3));
  Variable calls(tensor(0), {.trainable = false});
  const Tensor x = ones({100});
  const MultiFunction noisy = [&](const Tensors& in) {
    calls.assign_add(1);
    return Tensors{dropout(in[0] * w * calls, 0.5, rng)};
  };
  const bool nested = GENERATE(false, true);
  GradientTape tape;
  tape.watch(x);
  const Tensor y =
      recompute(nested ? [&](const Tensors& in) { return recompute(noisy, in); } : noisy, {x})[0];
  w.assign(100);
  const Tensors g = tape.gradient(y, {x, w});
  CHECK(same(y, dropout(x * 3, 0.5, reference)));
  CHECK(same(g[0], y));
  CHECK(same(g[1], sum(y) / 3));
  CHECK(near(calls, {1}));
  CHECK(same(rng.state(), reference.state()));
}

TEST_CASE("recompute has every order and both modes, with several results and a tape inside") {
  const MultiFunction inner = [](const Tensors& in) {
    const Tensor slopes = grad([&](const Tensor& v) { return sum(sin(v * in[1])); })(in[0]);
    return Tensors{slopes, argmax(in[0], 0), gather(in[0], in[2]) * in[1], in[1]};
  };
  CHECK_NOTHROW(check_gradients([&](const Tensors& in) { return recompute(inner, in); },
                                {tensor<double>({0.3, 0.9}), tensor<double>(1.5), tensor<int>({1, 1})},
                                {.order = 2}));
}

TEST_CASE("variables read inside recompute have higher derivatives") {
  const Variable w(tensor(2));
  ForwardAccumulator accumulator(w, tensor(1));
  GradientTape outer;
  GradientTape inner;
  const Tensor y = recompute([&](const Tensors&) { return Tensors{w * w * w}; }, {})[0];
  const Tensor first = inner.gradient(y, w);
  CHECK(near(accumulator.jvp(y), {12}));
  CHECK(near(accumulator.jvp(first), {12}));
  CHECK(near(outer.gradient(first, w), {12}));
}

TEST_CASE("recompute never loses a gradient in silence") {
  const Tensor x = tensor(2);
  const Variable a(tensor(1));
  const Variable b(tensor(5));
  GradientTape tape({.persistent = true});
  tape.watch(x);
  CHECK(throws<GradientError>(
      [&] { return recompute([&](const Tensors& in) { return Tensors{in[0] * x}; }, {x}); }, {"captures"}));

  int runs = 0;
  const Tensor fickle =
      recompute([&](const Tensors& in) { return Tensors{in[0] * (runs++ == 0 ? a : b)}; }, {x})[0];
  CHECK(throws<GradientError>([&] { return tape.gradient(fickle, x); }, {"other variables"}));

  Tensor factor = tensor(3);
  const Tensor stale = recompute([&](const Tensors& in) { return Tensors{in[0] * factor}; }, {x})[0];
  CHECK(near(tape.gradient(stale, x), {3}));
  factor = tensor(4);
  CHECK(throws<GradientError>([&] { return tape.gradient(stale, x); }, {"other values"}));
}

TEST_CASE("forward mode goes through recompute and a custom rule that reads a variable") {
  const Variable two(tensor(2), {.trainable = false});
  const MultiFunction squared = [&](const Tensors& inputs) {
    return custom_op(
        "squared", inputs, [](const Tensors& in) { return Tensors{square(in[0])}; },
        [&](const Tensors& g, const Tensors& in, const Tensors&) { return Tensors{g[0] * two * in[0]}; });
  };
  CHECK(near(hvp([&](const Tensor& x) { return recompute(squared, {x})[0]; }, tensor(3), tensor(1)), {2}));
}

TEST_CASE("recompute's second run leaves generators and optimizers as the first left them") {
  Rng rng(1), copied(2);
  Variable w(tensor(1)), calls(tensor(0));
  optim::Adam adam({calls});
  GradientTape tape;
  const Tensor y = recompute(
      [&](const Tensors&) {
        Rng local = rng.split();
        copied = local;
        adam.apply({tensor(1)});
        return Tensors{w * local.normal({})};
      },
      {})[0];
  const Tensor position = rng.state(), copied_position = copied.state();
  CHECK(same(tape.gradient(y, w), y));
  CHECK(same(rng.state(), position));
  CHECK(same(copied.state(), copied_position));
  CHECK(near(adam.state().at("0/steps"), {1}));
}
