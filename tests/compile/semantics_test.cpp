// A compiled function does what the function does.
#include <tape/compile.h>
#include <tape/io.h>
#include <tape/nn.h>

#include <sstream>
#include <thread>

#include "ops/layouts.h"

TEST_CASE("arguments and results take every documented form", "[compile]") {
  const Variable w(tensor({1, 2}));
  const auto forms = compile([](Tensor x, const Tensors& more) {
    return std::tuple(std::move(x) + 1, std::pair(more, Tensor()), Tensors{zeros({2}), transpose(more[0])});
  });
  const auto [sum, middle, last] = forms(w, Tensors{tensor({{1, 2}, {3, 4}}), Tensor()});
  CHECK(near(sum, {2, 3}));
  CHECK((near(middle.first[0], {1, 2, 3, 4}) && !middle.first[1].defined() && !middle.second.defined()));
  CHECK((near(last[0], {0, 0}) && near(last[1], {1, 3, 2, 4})));

  const auto counts = compile([calls = 0]() mutable { return tensor(++calls); });
  const std::function<Tensor()> copy = counts;
  CHECK(near(stack({counts(), copy()}), {1, 1}));
  CHECK(counts.stats().traces == 1);
  CHECK(throws<InvalidArgument>([] { return compile([] {}, {.cache_size = 0}); }, {"cache_size"}));
  CHECK(compile([] {}).describe().empty());
}

TEST_CASE("a new shape, dtype or count traces again, and the oldest program goes", "[compile]") {
  const auto f = compile([](const Tensors& in) { return add_n(in); }, {.cache_size = 2});
  const Tensors one = {ones({2})}, two = {ones({2}), ones({2})}, wide = {ones({2}, DType::float64)};
  for (const Tensors& in : {one, two, one, wide, one})
    CHECK(near(f(in), Values(2, static_cast<double>(in.size()))));
  CHECK(f.stats().traces == 3);
  f(two);
  CHECK(f.stats().traces == 4);
}

TEST_CASE("numbers and captured tensors are frozen, and constants can be read", "[compile]") {
  double scale = 2;
  Tensor offset = tensor(1);
  const auto f =
      compile([&](const Tensor& x) { return x * scale + offset * sum(arange(0, 300)).item<double>(); });
  CHECK(near(f(tensor(1)), {44852}));
  scale = 3;
  offset = tensor(0);
  CHECK(near(f(tensor(2)), {44854}));
  const auto outer = compile([&](const Tensor& x) { return f(x) + 1; });
  CHECK(near(outer(tensor(2)), {44855}));
}

TEST_CASE("a generator is live if it outlives the call", "[compile]") {
  Rng eager(1), live(1);
  const auto draws = [](Rng& rng) {
    Rng child = rng.split();
    Rng copy = rng;
    Rng seeded(5);
    return stack({rng.normal({70}), child.normal({70}), copy.uniform({70}), seeded.normal({70})});
  };
  const auto f = compile([&] { return draws(live); });
  for (int i = 0; i < 3; ++i) CHECK(same_bits(f(), draws(eager)));
  live.load_state(with_gaps(eager.state()));
  const GradientTape around;
  CHECK(same_bits(f(), draws(eager)));
  CHECK(f.stats().traces == 1);
}

TEST_CASE("a variable that the function makes is its own, unless it is kept", "[compile]") {
  const auto local = compile([](const Tensor& x) {
    Variable total(x);
    total.assign_add(x);
    return total * 2;
  });
  CHECK(near(stack({local(tensor(1)), local(tensor(2))}), {4, 8}));
  CHECK(local.stats().traces == 1);

  std::optional<Variable> kept;
  const auto lazy = compile([&](const Tensor& x) {
    if (!kept) kept.emplace(x * 10);
    kept->assign_add(x);
    return *kept * x;
  });
  GradientTape tape;
  const Tensor first = lazy(tensor(2));
  CHECK(near(stack({first, tape.gradient(first, *kept), lazy(tensor(1)), lazy(tensor(1))}), {44, 2, 23, 24}));
  CHECK(lazy.stats().traces == 2);
}

TEST_CASE("variables can trade values, and share one", "[compile]") {
  const Shape shape = GENERATE(Shape{2}, Shape{200});
  Variable a(full(shape, 1)), b(full(shape, 2)), c(zeros(shape));
  const auto f = compile([&](const Tensor& x) {
    const Tensor old = a;
    a.assign(b);
    b.assign(old + x);
    c.assign(b);
    return old;
  });
  const Tensor first = f(a), second = f(c);
  b.assign_add(100);
  CHECK(near(stack({first[0], second[0], a[0], b[0], c[0]}), {1, 2, 2, 104, 4}));
}

TEST_CASE("state that is overwritten in place is read first", "[compile]") {
  Variable previous(ones({256})), velocity(zeros({256})), w(tensor({1, 2}));
  const auto f = compile([&](const Tensor& x, const Tensor& rows) {
    const Tensor spread = broadcast_to(w, {100, 2});
    w.assign_add(1);
    const Tensor shifted = rows + w;
    const Tensor first = spread[0] * 2;
    velocity.assign(previous * 0.5 + x);
    previous.assign(x);
    return Tensors{shifted, first};
  });
  CHECK(near(f(full({256}, 10), ones({100, 2}))[1], {2, 4}));
  CHECK((near(velocity, Values(256, 10.5)) && near(previous, Values(256, 10))));
}

TEST_CASE("large views go in and come out without a copy, and without a new trace", "[compile]") {
  const auto f = compile([](const Tensor& x) { return std::pair(x[5] * 2, transpose(x)); });
  const Tensor x = Rng(1).normal({300, 200});
  for (std::size_t i = 0; i < layouts.size() + 2; ++i) {
    const Tensor given = layouts[i % layouts.size()](x);
    const auto [row, turned] = f(given);
    CHECK((same_bits(row, x[5] * 2) && same_bits(turned, transpose(x))));
    if (i % layouts.size() < 4) CHECK(extra_bytes([&] { f(given); }) < 10000);
  }
  CHECK(f.stats().traces == 1);
}

TEST_CASE("a function may make layers, and change settings", "[compile]") {
  const Tensor x = tensor({{1, 2, 6}});
  CHECK(same(compile([](const Tensor& v) { return nn::LayerNorm(3)(v); })(x), nn::LayerNorm(3)(x), 1e-6));

  Variable w(tensor(2));
  const auto half_frozen = compile([&] {
    w.set_trainable(false);
    const Tensor factor = 1 * w;
    w.set_trainable(true);
    return factor * w;
  });
  half_frozen();
  {
    GradientTape tape;
    CHECK(near(tape.gradient(half_frozen(), w), {2}));
  }

  const auto freezes = compile([&](const Tensor& index) {
    w.set_trainable(false);
    return gather(x, index);
  });
  CHECK(throws<InvalidArgument>([&] { return freezes(tensor(0.5)); }));
  CHECK(throws<IndexError>([&] { return freezes(tensor<int>(1)); }));
  CHECK(w.trainable());
  freezes(tensor<int>(0));
  CHECK((!w.trainable() && freezes.stats().traces == 1));
}

TEST_CASE("constant results are tensors of their own", "[compile]") {
  const auto f = compile([] { return Tensors{tensor(1), tensor(1)}; });
  GradientTape tape;
  const Tensors first = f(), second = f();
  tape.watch(first[0]);
  CHECK(near(tape.gradient(first[0] + first[1] + second[0], first[0]), {1}));
}

TEST_CASE("trainable flags and group settings that a trace used make a new one", "[compile]") {
  nn::BatchNorm norm(2);
  Variable w(tensor(1)), unused(tensor(1));
  optim::Sgd sgd({w}, {.learning_rate = 1});
  const auto step = compile([&](const Tensor& x) {
    sgd.minimize([&] { return 1 * w; });
    return norm(x, nn::Mode::training);
  });
  const Tensor x = tensor({{1, 2}, {3, 6}});
  step(x);
  unused.set_trainable(false);
  sgd.set_learning_rate(2);
  step(x);
  CHECK((near(w, {-2}) && step.stats().traces == 1));
  sgd.configure({w}, {.learning_rate_scale = 0.5});
  step(x);
  CHECK((near(w, {-3}) && step.stats().traces == 2));
  norm.set_trainable(false);
  CHECK(same(step(x), norm(x, nn::Mode::training)));
  norm.set_trainable(true);
  step(x);
  CHECK(step.stats().traces == 3);
}

TEST_CASE("reading what is live throws, and says where", "[compile]") {
  Variable w(tensor(1));
  const optim::Sgd sgd({w});
  const std::string here = std::string(__FILE__) + ":" + std::to_string(__LINE__ + 1);
  const auto branches = compile([](const Tensor& x) { return (x > 0).item<bool>() ? x : -x; });
  CHECK(throws<TraceError>([&] { return branches(w); }, {"greater", here, "where()"}));
  CHECK(branches.stats().traces == 0);
  CHECK(throws<TraceError>(compile([&] { return tensor(w.value().to_vector<float>()[0]); }), {"state"}));
  CHECK(throws<TraceError>(compile([&] { return tensor(sgd.learning_rate()); }), {"state"}));
  GradientTape outside;
  CHECK(throws<TraceError>(compile([&] { return outside.gradient(w * w, w); }), {"made outside"}));
}

TEST_CASE("a traced tensor that gets out has no elements", "[compile]") {
  Tensor leaked;
  const auto f = compile([&](const Tensor& x) { return leaked = x * 2; });
  CHECK(near(f(tensor({1, 2})), {2, 4}));
  Variable w(tensor({1, 2}));
  optim::Adam adam({w});
  const std::vector<std::function<void()>> uses = {[&] { leaked + 1; },
                                                   [&] { leaked.to_vector<float>(); },
                                                   [&] { w.assign(leaked); },
                                                   [&] { adam.apply({leaked}); },
                                                   [&] { f(leaked); },
                                                   [&] { compile([&] { return leaked + 1; })(); },
                                                   [&] { save("unwritten.safetensors", {{"x", leaked}}); }};
  for (const auto& use : uses) CHECK(throws<TraceError>(use, {"traced"}));
  CHECK(near(w, {1, 2}));
  std::ostringstream text;
  text << leaked;
  CHECK(text.str() == "<traced float32 [2]>");
}

TEST_CASE("an error on a later call leaves all state as it was", "[compile]") {
  const std::int64_t width = GENERATE(1, 100);
  Rng rng(1);
  Variable table(ones({8, width}), {.trainable = false}), calls(tensor(0), {.trainable = false}),
      w(ones({width}));
  optim::Adam adam({w});
  const auto step = compile([&](const Tensor& first, const Tensor& second) {
    calls.assign_add(1);
    adam.minimize([&] { return sum(w * rng.normal({width})); });
    table.scatter_add(first, ones({2, width}));
    table.scatter_update(first, gather(table, first) * 3);
    return sum(gather(table, second));
  });
  const auto state = [&] {
    return Tensors{fresh_copy(table), calls * 1, w * 1, rng.state() * 1, adam.state().at("0/steps")};
  };
  const Tensor good = tensor<int>({1, 1}), bad = tensor<int>({0, 8});
  CHECK(near(step(good, good), {18.0 * width}));
  const Tensors before = state();
  std::optional<GradientTape> around;
  for (int round = 0; round < 2; ++round, around.emplace()) {
    CHECK(throws<IndexError>([&] { return step(good, bad); }, {"gather", __FILE__}));
    CHECK(throws<IndexError>([&] { return step(bad, good); }, {"scatter_add", __FILE__}));
    for (std::size_t i = 0; i < before.size(); ++i) CHECK(same_bits(state()[i], before[i]));
  }
}

TEST_CASE("checks run although nothing uses their results", "[compile]") {
  const auto f = compile([](const Tensor& index, const Tensor& divisor) {
    gather(ones({2}), index);
    floor_divide(index, divisor);
  });
  f(tensor<int>(1), tensor<int>(1));
  CHECK(throws<IndexError>([&] { f(tensor<int>(2), tensor<int>(1)); }));
  CHECK(throws<InvalidArgument>([&] { f(tensor<int>(1), tensor<int>(0)); }, {"floor_divide"}));
}

TEST_CASE("a tape around it sees captured tensors, and not what was unrecorded", "[compile]") {
  const Tensor c = tensor<double>({3});
  Variable w(tensor<double>({2}));
  const auto f = compile([&](const Tensor& x) {
    const Tensor constant = [&] {
      const NoRecording unrecorded;
      return x * w * c;
    }();
    w.assign(w * x);
    return constant * x + square(c) * w +
           recompute([&](const Tensors& in) { return Tensors{in[0] * w}; }, {c})[0];
  });
  f(tensor<double>({1}));
  const Tensor x = tensor<double>({5});
  GradientTape tape;
  tape.watch({x, c});
  const Tensor y = f(x);
  CHECK(near(concat(tape.gradient(y, {x, c, w}), 0), {30, 70, 12}));
  CHECK(f.stats().traces == 1);
}

TEST_CASE("a custom op runs once on each call, in both directions", "[compile]") {
  int forwards = 0, backwards = 0;
  std::vector<float> kept;
  const MultiFunction forward = [&](const Tensors& in) {
    ++forwards;
    kept = in[0].to_vector<float>();
    return Tensors{square(in[0])};
  };
  const Backward backward = [&](const Tensors& g, const Tensors& /*in*/, const Tensors& /*out*/) {
    ++backwards;
    return Tensors{g[0] * 2 * from_span(kept, g[0].shape())};
  };
  const auto f =
      compile(grad([&](const Tensor& x) { return sum(custom_op("square", {x + 1}, forward, backward)[0]); }));
  for (const int at : {1, 2, 3}) {
    CHECK(near(f(full({2}, at)), Values(2, 2.0 * (at + 1))));
    CHECK((forwards == at && backwards == at));
  }
}

TEST_CASE("a custom op sees state as the function has left it, and may change it", "[compile]") {
  Variable w(tensor(1)), calls(tensor(0));
  const bool writes = GENERATE(false, true);
  const auto f = compile([&](const Tensor& x) {
    w.assign_add(1);
    const MultiFunction forward = [&](const Tensors& in) {
      if (writes) calls.assign_add(1);
      return Tensors{in[0] * w};
    };
    const Tensor y = custom_op("scale", {x}, forward, [](const Tensors& g, auto&, auto&) { return g; })[0];
    return y + 100 * calls;
  });
  CHECK(near(stack({f(tensor(1)), f(tensor(1))}), writes ? Values{102, 203} : Values{2, 3}));
}

TEST_CASE("a custom op that could not be replayed says so", "[compile]") {
  const Backward passes = [](const Tensors& g, auto&, auto&) { return g; };
  const auto captures = compile([&](const Tensor& x) {
    return custom_op("captures", {x}, [x](const Tensors& in) { return Tensors{in[0] * x}; }, passes);
  });
  CHECK(throws<TraceError>([&] { return captures(tensor(1)); }, {"pass it in the inputs"}));

  const auto varies = compile([&](const Tensor& x) {
    return custom_op("varies", {x}, [](const Tensors& in) { return Tensors{nonzero(in[0])}; }, passes);
  });
  varies(tensor({1, 0}));
  CHECK(throws<TraceError>([&] { return varies(tensor({1, 1})); }, {"varies", "[2, 1]"}));

  Variable late(tensor(0));
  const MultiFunction writes_later = [&](const Tensors& in) {
    if (in[0].item<float>() > 0) late.assign(1);
    return in;
  };
  const auto starts_to_write =
      compile([&](const Tensor& x) { return custom_op("late", {x}, writes_later, passes); });
  starts_to_write(tensor(0));
  CHECK(throws<TraceError>([&] { return starts_to_write(tensor(1)); }, {"on every call"}));
}

TEST_CASE("custom ops nest, capture generators, and use state under recompute", "[compile]") {
  const Backward passes = [](const Tensors& g, auto&, auto&) { return g; };
  const auto twice = [&](const Tensor& x) {
    return custom_op("twice", {x}, [](const Tensors& in) { return Tensors{2 * in[0]}; }, passes)[0];
  };
  const auto inner = compile(twice);
  inner(tensor(1));
  const auto outer = compile([&](const Tensor& x) { return inner(x) + 1; });
  CHECK(near(stack({outer(tensor(1)), outer(tensor(2))}), {3, 5}));

  Rng rng(1);
  const auto noisy = [&](const Tensor& x) {
    return custom_op(
        "noisy", {x}, [rng](const Tensors& in) { return Tensors{in[0] + Rng(rng).normal({})}; }, passes)[0];
  };
  const auto compiled = compile(noisy);
  for (int i = 0; i < 4; ++i, rng.normal({})) CHECK(same_bits(compiled(tensor(1)), noisy(tensor(1))));
  CHECK(compiled.stats().traces <= 2);

  Variable runs(tensor(0), {.trainable = false});
  const MultiFunction counting = [&](const Tensors& in) {
    runs.assign_add(1);
    return Tensors{in[0] + rng.normal({})};
  };
  const auto slope = compile(grad([&](const Tensor& x) {
    return recompute([&](const Tensors& in) { return custom_op("counting", in, counting, passes); }, {x})[0];
  }));
  CHECK(near(stack({slope(tensor(1)), slope(tensor(2)), runs}), {1, 1, 2}));
}

TEST_CASE("a backward function may capture a traced tensor", "[compile]") {
  const auto f = compile(grad([](const Tensor& x) {
    const MultiFunction forward = [](const Tensors& in) { return Tensors{square(in[0])}; };
    return custom_op("square", {x}, forward,
                     [x](const Tensors& g, auto&, auto&) { return Tensors{2 * x * g[0]}; })[0];
  }));
  CHECK(near(stack({f(tensor(1)), f(tensor(4))}), {2, 8}));
}

TEST_CASE("recompute saves memory inside a compiled function, and under a tape around one", "[compile]") {
  const auto deep = [](bool recomputes) {
    return [=](Tensor x) {
      const MultiFunction block = [](Tensors in) {
        for (int i = 0; i < 8; ++i) in[0] = softmax(in[0]);
        return in;
      };
      for (int i = 0; i < 8; ++i) x = (recomputes ? recompute(block, {x}) : block({x}))[0];
      return sum(sin(x));
    };
  };
  const Tensor x = Rng(1).normal({100, 100});
  const auto peak = [&](const Function& function) {
    CHECK(same(function(x), grad(deep(false))(x), 1e-5));
    return extra_bytes([&] { function(x); });
  };
  CHECK(2 * peak(compile(grad(deep(true)))) < peak(compile(grad(deep(false)))));
  CHECK(2 * peak(grad(compile(deep(true)))) < peak(grad(compile(deep(false)))));
}

TEST_CASE("CheckNumerics works around a compiled function, and inside one", "[compile]") {
  Variable calls(tensor(0));
  const auto logarithm = [&](const Tensor& x) {
    calls.assign_add(1);
    return log(x);
  };
  const auto f = compile(logarithm);
  const auto checking = compile([&](const Tensor& x) {
    const CheckNumerics check;
    return logarithm(x);
  });
  f(tensor(1));
  checking(tensor(1));
  CHECK(throws<NumericsError>([&] { return checking(tensor(-1)); }, {"log", __FILE__}));
  const CheckNumerics check;
  CHECK(throws<NumericsError>([&] { return f(tensor(-1)); }, {"log", __FILE__}));
  CHECK(near(calls, {2}));
}

TEST_CASE("a model lists the layers of a compiled part", "[compile]") {
  Rng rng(1);
  const nn::Dense dense(2, 3, rng);
  const auto part = compile([=](const Tensor& x) { return relu(dense(x)); });
  const Tensor x = ones({2, 2});
  part(x);
  const nn::Model model({nn::Input{{2}}}, [=](const Tensors& in, nn::Mode) { return Tensors{part(in[0])}; });
  CHECK(mentions(model.summary(), {"Dense"}));
  CHECK(model.variables().size() == 2);
  CHECK(same(model({x})[0], relu(dense(x)), 1e-6));
}

TEST_CASE("threads that start together trace once", "[compile][threads]") {
  const Variable w(full({300}, 2));
  const auto f = compile([&](const Tensor& x) { return sum(square(x * w)); });
  std::array<double, 4> totals{};
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 50; ++i) totals[t] += f(full(i % 2 == 0 ? Shape{300} : Shape{1}, t)).item<double>();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == std::array<double, 4>{0, 60000, 240000, 540000});
  CHECK(f.stats().traces == 2);
}

TEST_CASE("a trace that is too long is refused", "[compile]") {
  const auto endless = compile([](Tensor x) {
    while (true) x = -x;
  });
  CHECK(throws<TraceError>([&] { endless(tensor(1)); }, {"4000000 ops"}));
}
