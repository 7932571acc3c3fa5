// Custom ops under vmap: batched if they are made of ops, and looped if they read on the host.
#include <tape/compile.h>
#include <tape/functional.h>

#include "support/checks.h"

namespace {

struct CallCounts {
  int forward = 0, backward = 0;
};

// scale x^3, for one number x. The functions read x on the host if they are told to.
Tensor scaled_cube(const Tensor& x, const Tensor& scale, bool on_host, CallCounts& counts,
                   CustomOpOptions options = {}) {
  const auto seen = [on_host](const Tensor& v) { return on_host ? tensor(v.item<float>()) : v; };
  return custom_op(
      "scaled_cube", {x, scale},
      [&counts, seen](const Tensors& in) { return ++counts.forward, Tensors{in[1] * pow(seen(in[0]), 3)}; },
      [&counts, seen](const Tensors& g, const Tensors& in, const Tensors& /*out*/) {
        ++counts.backward;
        return Tensors{3 * g[0] * in[1] * square(seen(in[0])), g[0] * pow(in[0], 3)};
      },
      options)[0];
}

Tensor passing_gradients(const MultiFunction& forward, const Tensor& x) {
  return custom_op("own", {x}, forward,
                   [](const Tensors& g, const Tensors&, const Tensors&) { return g; })[0];
}

}  // namespace

TEST_CASE("a custom op runs once, or once for each example if it reads on the host", "[vmap]") {
  const bool on_host = GENERATE(false, true);
  CallCounts counts;
  const Tensor x = tensor({1, 2, 3});
  const Variable scale(tensor(2));
  const Function cube = [&](const Tensor& v) { return scaled_cube(v, scale, on_host, counts); };
  const auto with_tape_outside = [&](const Tensor& v) {
    GradientTape tape;
    tape.watch(v);
    const Tensor y = vmap(cube)(v);
    const Tensors gradients = tape.gradient(y, {v, scale});
    return concat({y, gradients[0], expand_dims(gradients[1], 0)}, 0);
  };
  const Values expected = {2, 16, 54, 6, 24, 54, 36};
  CHECK(near(with_tape_outside(x), expected));
  CHECK(counts.forward == (on_host ? 3 : 1));
  CHECK(counts.backward == (on_host ? 3 : 1));

  const auto compiled = compile(with_tape_outside);
  compiled(x + 1);
  CHECK(near(compiled(x), expected));
  CHECK(near(vmap(grad(cube))(x), {6, 24, 54}));
  CHECK(near(compile(vmap(grad(cube)))(x), {6, 24, 54}));
  CHECK(near(vmap(vmap(grad(cube)))(stack({x, -2 * x})), {6, 24, 54, 24, 96, 216}));
  CHECK(near(vmap([&](const Tensor& v) { return jvp(cube, v, v).second; })(x), {6, 48, 162}));
  CHECK(near(jvp(vmap(cube), x, x).second, {6, 48, 162}));
  CHECK(vmap(grad(cube))(zeros({0})).shape() == Shape{0});
  // What the backward function reads on the host is a constant, as it is in a loop.
  const Values second = on_host ? Values(3, 0) : Values{12, 24, 36};
  CHECK(near(vmap(grad(grad(cube)))(x), second));
  CHECK(near(vjp(vmap(grad(cube)), x, ones({3})).second, second));
}

TEST_CASE("a first_order_only op is refused a second derivative on either side of vmap", "[vmap]") {
  CallCounts counts;
  const Function cube = [&](const Tensor& v) {
    return scaled_cube(v, tensor(1), true, counts, {.first_order_only = true});
  };
  const Tensor x = tensor({1, 2});
  CHECK(near(vmap(grad(cube))(x), {3, 12}));
  CHECK(near(slope(vmap(cube), x), {3, 12}));
  CHECK(throws<GradientError>([&] { return vmap(grad(grad(cube)))(x); }, {"scaled_cube"}));
  CHECK(throws<GradientError>([&] { return slope(vmap(grad(cube)), x); }, {"scaled_cube"}));
  CHECK(throws<GradientError>([&] { return jvp(vmap(cube), x, x); }, {"scaled_cube"}));
}

TEST_CASE("forward mode under vmap refuses a backward function that reads its gradient", "[vmap]") {
  const Function doubled = [](const Tensor& x) {
    return custom_op(
        "doubled", {x}, [](const Tensors& in) { return Tensors{2 * in[0]}; },
        [](const Tensors& g, const Tensors&, const Tensors&) {
          return Tensors{tensor(2 * g[0].item<float>())};
        })[0];
  };
  const auto squared = [&](const Tensor& v) { return square(doubled(v)); };
  CHECK(near(vmap(grad(squared))(tensor({1, 2})), {8, 16}));
  CHECK(throws<GradientError>(
      [&] { return vmap([&](const Tensor& v) { return jvp(squared, v, v); })(tensor({1, 2})); }));
  CHECK(throws<GradientError>([&] { return jvp(vmap(squared), tensor({1, 2}), tensor({1, 2})); }));
}

TEST_CASE("a custom op may capture mapped values, also for a tape outside", "[vmap]") {
  const bool on_host = GENERATE(false, true);
  const auto times = vmap([=](const Tensor& x, const Tensor& factor) {
    const auto scaled = [=](const Tensors& in, auto&&...) {
      return Tensors{in[0] * (on_host ? tensor(factor.item<float>()) : factor)};
    };
    return custom_op("times", {x}, scaled, scaled)[0];
  });
  CHECK(near(times(tensor({1, 2}), tensor({3, 4})), {3, 8}));
  CHECK(near(slope([&](const Tensor& x) { return times(x, tensor({3, 4})); }, tensor({1, 2})), {3, 4}));
}

TEST_CASE("a backward function can repeat the forward one's draws from a copied generator", "[vmap]") {
  const bool on_host = GENERATE(false, true);
  const auto masked_by = [=](const Rng& saved, const Tensor& x) {
    const auto drop = [saved = std::make_shared<Rng>(saved)](const Tensor& v) {
      Rng copy = *saved;
      return dropout(v, 0.5, copy);
    };
    const auto forward = [=](const Tensors& in) {
      return Tensors{drop(on_host ? from_span(in[0].to_vector<float>(), in[0].shape()) : in[0])};
    };
    return custom_op("drop", {x}, forward,
                     [=](const Tensors& g, auto&&...) { return Tensors{drop(g[0])}; })[0];
  };
  const Rng outer(3);
  const Function functions[] = {[&](const Tensor& x) { return masked_by(Rng(8), x); },
                                [&](const Tensor& x) { return masked_by(outer, x); },
                                [&](const Tensor& x) {
                                  const auto drop = [&](const Tensors& in, auto&&...) {
                                    Rng copy = outer;
                                    return Tensors{dropout(in[0], 0.5, copy)};
                                  };
                                  const auto forward = [&](const Tensors& in) {
                                    return on_host ? (in[0].to_vector<float>(), drop(in)) : drop(in);
                                  };
                                  return custom_op("drop", {x}, forward, drop)[0];
                                }};
  for (const Function& function : functions) {
    CHECK(same(sum(jacobian(function, ones({16})), 0), function(ones({16}))));
    const auto [values, gradients] = vjp(vmap(function), ones({3, 16}), ones({3, 16}));
    CHECK(same(gradients, values));
  }
}

TEST_CASE("a backward function may use a tape and a variable that the mapped function made", "[vmap]") {
  const Function sine = [](const Tensor& x) {
    const auto tape = std::make_shared<GradientTape>(TapeOptions{.persistent = true});
    const Tensor own = stop_gradient(x);
    tape->watch(own);
    const Tensor y = sin(own);
    const auto backward = [=, calls = Variable(tensor(0))](const Tensors& g, auto&&...) mutable {
      calls.assign_add(1);
      return Tensors{calls * tape->gradient(y, own, {g})};
    };
    return custom_op("sine", {x}, [&](const Tensors&) { return Tensors{y}; }, backward)[0];
  };
  const Tensor x = tensor({1, 2, 3});
  CHECK(same(slope(vmap(sine), x), cos(x), 1e-6));
  CHECK(same(vmap(grad(sine))(x), cos(x), 1e-6));
}

TEST_CASE("a looped custom op draws and assigns in turn", "[vmap]") {
  Rng rng(1);
  Variable last(tensor(0));
  Variable total(tensor(0));
  const MultiFunction logs = [&](const Tensors& in) {
    const Tensor noise = rng.uniform({}, 0, 1);
    last.assign(in[0]);
    total.assign_add(in[0]);
    return Tensors{noise};
  };
  const Tensor noise = vmap([&](const Tensor& v) {
    const Tensor first = passing_gradients(logs, v);
    return stack({first, rng.uniform({}, 0, 1)});
  })(tensor({1, 2, 4}));
  CHECK(unique(noise).values.size() == 6);
  CHECK(near(stack({last.value(), total.value()}), {4, 7}));
  vmap([&](const Tensor& v) { passing_gradients(logs, v); })(tensor({8}));
  CHECK(near(last.value(), {8}));
}

TEST_CASE("a looped custom op must give every example the same shapes", "[vmap]") {
  const auto under_vmap = [](const MultiFunction& forward) {
    return vmap([&](const Tensor& v) { return passing_gradients(forward, v); })(tensor({1, 2}));
  };
  CHECK(throws<TraceError>(
      [&] { return under_vmap([](const Tensors& in) { return Tensors{ones({in[0].item<int>()})}; }); },
      {"own:", "[1]", "[2]"}));
  CHECK(throws<TraceError>(
      [&] { return under_vmap([](const Tensors& in) { return Tensors(in[0].item<int>(), in[0]); }); },
      {"own:", "1 results"}));
  const auto uses_own_generator = [](const Tensor& v) {
    Rng own(1);
    return passing_gradients([&](const Tensors& in) { return Tensors{own.normal({}) * in[0].item<float>()}; },
                             v);
  };
  CHECK(throws<TraceError>([&] { return vmap(uses_own_generator)(tensor({1, 2})); }, {"generator"}));
}
