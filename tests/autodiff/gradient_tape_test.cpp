#include <cmath>
#include <memory>

#include "support/checks.h"

TEST_CASE("variables are watched when read, as the options say") {
  Variable a(tensor(2));
  Variable b(tensor(5));
  Variable frozen(tensor(7), {.trainable = false});
  GradientTape chosen({.watch_accessed_variables = false});
  GradientTape automatic;
  chosen.watch({a, frozen});
  const Tensor y = b * a * frozen;
  CHECK(automatic.watched_variables().size() == 2);
  CHECK(near(stack(chosen.gradient(y, {a, b, frozen}, {.unconnected = Unconnected::zero})), {35, 0, 10}));
  CHECK(near(stack(automatic.gradient(y, {a, b, frozen}, {.unconnected = Unconnected::zero})), {35, 14, 0}));
  CHECK(chosen.watched_variables()[1].is(frozen));
}

TEST_CASE("a tape watches any number of leaves, and only floats") {
  Tensors leaves;
  for (int i = 0; i < 200; ++i) leaves.push_back(tensor(i));
  GradientTape tape;
  CHECK(throws<InvalidArgument>([&] { tape.watch(tensor<int>(1)); }, {"int32", "cast"}));
  tape.watch(leaves);
  CHECK(same(stack(tape.gradient(square(stack(leaves)), leaves)), 2 * stack(leaves)));
}

TEST_CASE("seeds") {
  const Tensor x = tensor(3);
  GradientTape tape({.persistent = true});
  tape.watch(x);
  const Tensor y = x * x;
  const Tensor z = y * y;
  CHECK(near(tape.gradient({y, z}, x, {.output_gradients = {tensor(2), Tensor()}}), {120}));
  CHECK(near(tape.gradient({y, y, x}, x), {13}));
  CHECK(
      throws<InvalidArgument>([&] { return tape.gradient(y, x, {.output_gradients = {x, x}}); }, {"2", "1"}));
  CHECK(throws<InvalidArgument>(
      [&] { return tape.gradient(y, x, {.output_gradients = {tensor<double>(1)}}); }));

  const Tensor unwatched = tensor({1, 2});
  const Variable unread(tensor(1));
  CHECK(near(tape.gradient({unwatched, unwatched}, unwatched), {2, 2}));
  CHECK(near(tape.gradient(unread, unread), {1}));
}

TEST_CASE("sources may be intermediate or repeated, and each answer is a tensor of its own") {
  const Tensor x = tensor(3);
  GradientTape tape;
  tape.watch(x);
  const Tensor y = exp(x - 3) + x;
  const Tensors g = tape.gradient(y * y, {y, x, x});
  CHECK(near(stack(g), {8, 16, 16}));
  GradientTape later;
  later.watch(g[1]);
  CHECK(near(later.gradient(g[1] * g[2], g[1]), {16}));
}

TEST_CASE("a copy is the same tensor, and every result is a new one") {
  const Tensor x = tensor({1, 2});
  const Tensors lookalikes = {reshape(x, x.shape()), cast(x, x.dtype()), concat({x}, 0), add_n({x}),
                              flip(x, {}),           tile(x, {1})};
  GradientTape tape;
  tape.watch(Tensor(x));
  CHECK(near(tape.gradient(x + add_n(lookalikes), x), {1, 1}));
}

TEST_CASE("an unconnected source is explained, and does not use up the tape") {
  const Tensor x = tensor(3);
  const Tensor forgotten = tensor({1, 2});
  const Variable idle(tensor(1), {.name = "idle"});
  GradientTape tape;
  tape.watch(x);
  const Tensor y = x * sum(forgotten);
  CHECK(
      throws<GradientError>([&] { return tape.gradient(y, {x, forgotten}); }, {"source 1", "never watched"}));
  CHECK(throws<GradientError>([&] { return tape.gradient(y, idle); }, {"'idle'", "never watched"}));
  CHECK(throws<GradientError>([&] { return tape.gradient(stop_gradient(y), x); }, {"no recorded path"}));
  CHECK(throws<InvalidArgument>([&] { return tape.gradient(y, Tensor()); }));
  const Tensors g = tape.gradient(y, {x, forgotten}, {.unconnected = Unconnected::zero});
  CHECK(near(g[0], {3}));
  CHECK(same(g[1], zeros({2})));
  CHECK(throws<GradientError>([&] { return tape.gradient(y, x); }, {"persistent"}));
}

TEST_CASE("a derivative of zero is still a connection") {
  CHECK(same(slope([](const Tensor& x) { return floor(x); }, tensor({1.5})), zeros({1})));
}

TEST_CASE("a persistent tape records until it is stopped, but never its own backward pass") {
  Variable x(tensor(3));
  GradientTape tape({.persistent = true});
  const Tensor y = exp(x) * x;
  const Tensor g = tape.gradient(y, x);
  CHECK(tape.recorded_ops() == 2);
  CHECK(throws<GradientError>([&] { return tape.gradient(g, x); }));
  CHECK(near(tape.gradient(y * 2, x), {8 * std::exp(3.0)}));
  tape.stop();
  CHECK(throws<GradientError>([&] { return tape.gradient(y * 2, x); }));
  CHECK(same(tape.gradient(y, x), g));
}

TEST_CASE("reset forgets ops and watches, and revives a tape") {
  const Tensor x = tensor(3);
  GradientTape tape;
  tape.watch(x);
  const Tensor old = x * x;
  CHECK(near(tape.gradient(old, x), {6}));
  tape.reset();
  CHECK(throws<GradientError>([&] { return tape.gradient(x * 2, x); }, {"never watched"}));
  tape.watch(x);
  CHECK(near(tape.gradient(old * x, x), {9}));
}

TEST_CASE("pause stops one tape, and NoRecording all that exist") {
  Variable x(tensor(3));
  GradientTape outer;
  GradientTape inner;
  Tensor y;
  {
    const auto paused = inner.pause();
    y = x * x;
    const NoRecording unrecorded;
    GradientTape later;
    CHECK(near(later.gradient(x * 7, x), {7}));
    CHECK(outer.recorded_ops() == 1);
  }
  y = y * x;
  CHECK(near(inner.gradient(y, x), {9}));
  CHECK(near(outer.gradient(y, x), {27}));
}

TEST_CASE("tapes and guards may end in any order") {
  Variable x(tensor(3));
  auto first = std::make_unique<GradientTape>();
  const auto outliving = first->pause();
  auto guard = std::make_unique<NoRecording>();
  GradientTape second;
  const Tensor y = x * x;
  first.reset();
  guard.reset();
  CHECK(near(second.gradient(y * x, x), {27}));
}

TEST_CASE("nested tapes give higher derivatives, whichever answers first") {
  Variable x(tensor<double>(0.5));
  std::array<GradientTape, 3> tapes;
  std::array<int, 3> order = {0, 1, 2};
  for (int i = GENERATE(0, 1, 2, 3, 4, 5); i > 0; --i) std::next_permutation(order.begin(), order.end());
  // The inner exp saves its own result, and nothing else holds that.
  Tensor y = exp(2 * x) + 1;
  for (const int tape : order) y = tapes[tape].gradient(y, x);
  CHECK(near(y, {8 * std::exp(1.0)}, 1e-14));
}

TEST_CASE("a tape sees a saved result that only another tape has consumed") {
  Variable x(tensor<double>(1));
  GradientTape outer;
  GradientTape inner;
  Tensor y = exp(x);
  {
    const auto paused = outer.pause();
    y = std::move(y) * 2;
  }
  CHECK(near(outer.gradient(inner.gradient(y, x), x), {2 * std::exp(1.0)}, 1e-14));
}

TEST_CASE("16-bit gradients are summed in float32") {
  const Tensor x = ones({1}, DType::float16);
  const Function many_uses = [](const Tensor& v) { return concat(Tensors(4096, v), 0); };
  const Function many_picks = [](const Tensor& v) { return gather(v, zeros({4096}, DType::int32)); };
  CHECK(same(slope(many_uses, x), x * 4096));
  CHECK(same(slope(many_picks, x), x * 4096));
}

TEST_CASE("Jacobians") {
  const Tensor x = tensor({{1, 2}, {3, 4}});
  GradientTape outer;
  GradientTape tape({.persistent = true});
  outer.watch(x);
  tape.watch(x);
  const Tensor y = sum(x * x, 1);
  const Tensor whole = tape.jacobian(y, x);
  CHECK(same(whole, tensor({{{2, 4}, {0, 0}}, {{0, 0}, {6, 8}}})));
  CHECK(same(tape.batch_jacobian(y, x), 2 * x));
  CHECK(tape.jacobian(slice(y, 0, 0, 0), x).shape() == Shape{0, 2, 2});
  CHECK(throws<InvalidArgument>([&] { return tape.batch_jacobian(sum(y), x); }));
  CHECK(throws<GradientError>([&] { return tape.jacobian(ones({2}), x); }));
  CHECK(near(outer.jacobian(sum(whole, {0, 2}), x), {2, 2, 0, 0, 0, 0, 2, 2}));
  CHECK(throws<GradientError>([&] { return outer.jacobian(y, x); }, {"persistent"}));
}
