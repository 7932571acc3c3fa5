// Arguments, state, random numbers and tapes around vmap. The ops are in ops/table_vmap_test.cpp.
#include <tape/compile.h>
#include <tape/functional.h>
#include <tape/nn.h>

#include <set>
#include <sstream>

#include "support/checks.h"

namespace {

Tensor two_rows() { return tensor({{1, 2, 3}, {4, 5, 6}}); }

std::size_t distinct_values(const Tensor& x) {
  const std::vector<double> values = x.to_vector<double>();
  return std::set(values.begin(), values.end()).size();
}

}  // namespace

TEST_CASE("vmap takes lists, variables and tuples, on any axis", "[vmap]") {
  const Variable shift(tensor({10, 20}));
  const auto several = [](const Tensors& pair, const Tensor& shared) {
    return std::tuple(pair[0] + shared, Tensors{sum(pair[1]), Tensor()}, shared);
  };
  const auto [shifted, list, repeated] = vmap(several, {.in_axes = {-1, std::nullopt}, .out_axis = -1})(
      Tensors{two_rows(), 2 * two_rows()}, shift);
  CHECK(same(shifted, tensor({{11, 12, 13}, {24, 25, 26}})));
  CHECK(same(list[0], tensor({10, 14, 18})));
  CHECK_FALSE(list[1].defined());
  CHECK(same(repeated, tensor({{10, 10, 10}, {20, 20, 20}})));

  int calls = 0;
  vmap([&](const Tensor&) { ++calls; })(two_rows());
  CHECK(calls == 1);
  const Function erased = vmap([](const Tensor& v) { return v; });
  CHECK(same(erased(two_rows()), two_rows()));
}

TEST_CASE("vmap names mistakes in its arguments, with the caller's line", "[vmap]") {
  const auto add = [](const Tensor& a, const Tensor& b) { return a + b; };
  const auto refuses = [&](const VmapOptions& options, const Tensor& b, const std::string& words) {
    return throws<InvalidArgument>([&] { return vmap(add, options)(two_rows(), b); },
                                   {"vmap:", words, "vmap_test.cpp"});
  };
  CHECK(refuses({}, ones({3}), "argument 0 has 2 examples, but argument 1 has 3"));
  CHECK(refuses({}, ones({}), "std::nullopt"));
  CHECK(refuses({.in_axes = {0}}, ones({2}), "1 in_axes for 2 arguments"));
  CHECK(refuses({.in_axes = {-3, 0}}, ones({2}), "no axis -3"));
  CHECK(refuses({.in_axes = {std::nullopt, std::nullopt}}, ones({3}), "no tensor is mapped"));
  CHECK(refuses({.out_axis = 2}, ones({2}), "out_axis is 2"));
  CHECK(throws<InvalidArgument>([&] { return vmap(add)(two_rows(), ones({2, 4})); }, {"add:", "[3]", "[4]"}));
}

TEST_CASE("a mapped value has no elements, but a shared one has", "[vmap]") {
  const Variable steps(tensor(3));
  const auto repeat = [&](const Tensor& v, const Tensor& scale) {
    CHECK((std::ostringstream() << v).str() == "<mapped float32 [3]>");
    return v * steps.value().item<float>() * (scale + 1).item<float>();
  };
  CHECK(same(vmap(repeat, {.in_axes = {0, std::nullopt}})(two_rows(), tensor(1)), 6 * two_rows()));
  CHECK(throws<TraceError>(
      [] { return vmap([](const Tensor& v) { return v * v[0].item<float>(); })(two_rows()); },
      {"host", "where()", "vmap_test.cpp"}));
  Tensor escaped;
  vmap([&](const Tensor& v) { escaped = v; })(two_rows());
  CHECK(throws<TraceError>([&] { return escaped + 1; }, {"outside"}));
  CHECK(throws<TraceError>([&] { return escaped.to_vector<float>(); }, {"outside"}));
  CHECK(throws<TraceError>([&] { return vmap([&](const Tensor& v) { return v + escaped; })(two_rows()); }));
  CHECK(throws<TraceError>([&] { return vmap([&](const Tensor&) { return escaped; })(two_rows()); }));
  CHECK(throws<TraceError>([&] { return compile([&](const Tensor&) { return escaped; })(two_rows()); }));
}

TEST_CASE("an inner vmap may capture what an outer one maps", "[vmap]") {
  const auto outer_product =
      vmap([](const Tensor& a) { return vmap([&](const Tensor& b) { return a * b; })(tensor({1, 10})); });
  CHECK(same(outer_product(tensor({1, 2, 3})), tensor({{1, 10}, {2, 20}, {3, 30}})));
  CHECK(same(compile(outer_product)(tensor({1, 2, 3})), tensor({{1, 10}, {2, 20}, {3, 30}})));
  const auto captures =
      vmap([](const Tensor& a) { return compile([&](const Tensor& b) { return a * b; })(tensor(2)); });
  CHECK(same(captures(two_rows()), 2 * two_rows()));
}

TEST_CASE("a mapped function may assign only the variables that it makes", "[vmap]") {
  Variable total(tensor(0), {.name = "total"});
  Rng rng(1);
  const Tensor position = rng.state();
  const auto assigns = [&](const Tensor& v) { total.assign(sum(v + rng.normal({3}))); };
  CHECK(throws<TraceError>([&] { vmap(assigns)(two_rows()); }, {"'total'", "vmap_test.cpp"}));
  CHECK(same(total.value(), tensor(0)));
  CHECK(same(rng.state(), position));

  const auto fit = [](const Tensor& target) {
    Variable w(zeros({3}));
    optim::Adam adam({w}, {.learning_rate = 0.1});
    for (int step = 0; step < 3; ++step) adam.minimize([&] { return sum(square(w * w - w - target)); });
    return w.value();
  };
  const Tensor targets = two_rows() - 3.5;
  const Tensor expected = stack({fit(targets[0]), fit(targets[1])});
  CHECK(same(vmap(fit)(targets), expected, 1e-6));
  const auto compiled = compile(vmap(fit));
  compiled(-targets);
  CHECK(same(compiled(targets), expected, 1e-6));
  CHECK(compiled.stats().traces == 1);
  CHECK(same(vmap(vmap(fit))(expand_dims(targets, 0))[0], expected, 1e-6));

  std::optional<Variable> shared, mapped;
  vmap([&](const Tensor& v) {
    shared.emplace(tensor(1)).assign_add(1);
    mapped.emplace(zeros({3})).assign(v);
  })(targets);
  CHECK(same(shared->value(), tensor(2)));
  CHECK(throws<TraceError>([&] { return sum(*mapped); }, {"outside"}));
}

TEST_CASE("each example draws its own random numbers", "[vmap]") {
  Rng rng(1);
  const auto draws = [&](const Tensor&) {
    Rng child = rng.split();
    const Tensor first = rng.normal({5}, DType::float64);
    return concat({first, rng.uniform({3}, 0, 1, DType::float64), child.normal({1}, DType::float64)}, 0);
  };
  const auto nested = vmap(vmap(draws));
  const Tensor before = rng.state();
  const Tensor first = nested(zeros({3, 4}));
  const Tensor second = nested(zeros({3, 4}));
  CHECK(distinct_values(stack({first, second})) == 2 * 3 * 4 * 9);
  CHECK((rng.state() - before).to_vector<std::int64_t>() == std::vector<std::int64_t>{0, 2});
  rng.load_state(before);
  const auto compiled = compile(nested);
  CHECK(same(compiled(zeros({3, 4})), first));
  CHECK(same(compiled(zeros({3, 4})), second));
  CHECK(vmap(draws)(zeros({0})).shape() == Shape{0, 9});

  const Tensor picks = vmap([&](const Tensor& logits) { return rng.categorical(logits); })(zeros({4000, 4}));
  CHECK(near(mean(one_hot(picks, 4), 0), Values(4, 0.25), 0.15));
  const auto replays = compile([&] { return rng.normal({2}); });
  replays();
  CHECK(distinct_values(vmap([&](const Tensor&) { return replays(); })(zeros({3}))) == 6);
}

TEST_CASE("a generator that the function seeds draws what it would in a loop", "[vmap]") {
  const ThreadCount threads(2);
  const Tensor keys = stack({Rng(1).state(), Rng(2).state(), Rng(3).state()});
  for (const int count : {1, 7, 8, 3001}) {
    for (const DType dtype : {DType::float16, DType::float32, DType::float64}) {
      const auto from_key = [&](const Tensor& key) {
        Rng own(0);
        const Tensor shared = own.normal({count}, dtype);
        own.load_state(key);
        const Tensor first = own.normal({count}, dtype);
        return stack({shared, first, cast(own.split().permutation(count), dtype)});
      };
      CHECK(same(vmap(from_key)(keys), stack({from_key(keys[0]), from_key(keys[1]), from_key(keys[2])})));
    }
  }
}

TEST_CASE("recompute repeats each example's random numbers, inside vmap and around it", "[vmap]") {
  Rng rng(1);
  const MultiFunction drops = [&](const Tensors& in) {
    Rng child = rng.split();
    return Tensors{dropout(dropout(in[0], 0.5, rng), 0.1, child)};
  };
  const MultiFunction inside = vmap([&](const Tensors& in) { return recompute(drops, in); });
  const MultiFunction around = [&](const Tensors& in) { return recompute(vmap(drops), in); };
  const MultiFunction with_tape_outside[] = {inside, around};
  for (const MultiFunction& function : with_tape_outside) {
    const auto [values, gradients] = vjps(function, {ones({2, 64})}, {ones({2, 64})});
    CHECK(same(values[0], gradients[0]));
    CHECK_FALSE(same(values[0][0], values[0][1]));
  }
  const auto [values, gradients] = vmap([&](const Tensor& v) {
    return vjps([&](const Tensors& in) { return recompute(drops, in); }, {v}, {v});
  })(ones({2, 64}));
  CHECK(same(values[0], gradients[0]));
}

TEST_CASE("a tape around vmap keeps one gradient of shared weights, also through recompute", "[vmap]") {
  const Variable w(Rng(1).normal({128, 128}));
  const Tensor x = Rng(2).normal({200, 128});
  const MultiFunction layer = [&](const Tensors& in) { return Tensors{tanh(matmul(in[0], w))}; };
  const auto gradient_of = [&](const MultiFunction& function) {
    GradientTape tape;
    return tape.gradient(function({x})[0], w);
  };
  const MultiFunction ways[] = {vmap(layer), vmap([&](const Tensors& in) { return recompute(layer, in); })};
  for (const MultiFunction& function : ways) {
    CHECK(same(gradient_of(function), gradient_of(layer), 1e-5));
    CHECK(extra_bytes([&] { gradient_of(function); }) < 1 << 20);
  }
}

TEST_CASE("a shared table is not repeated for the examples that look into it", "[vmap]") {
  Rng rng(1);
  const Tensor table = cumsum(rng.uniform({8, 4096}), 1);
  const Tensor ids = rng.integers({100, 8, 1}, 0, 4096);
  const Function picks = [&](const Tensor& t) {
    return vmap([&](const Tensor& i) { return take_along_axis(t, i, 1); })(ids);
  };
  const auto finds = vmap([&](const Tensor& values) { return searchsorted(table, values); });
  CHECK(extra_bytes([&] { slope(picks, table), finds(picks(table)); }) < 1 << 20);
}

TEST_CASE("tapes inside vmap and outside it see their own side", "[vmap]") {
  const Variable w(tensor({1, 2, 3}));
  GradientTape outer({.persistent = true});
  const Tensor y = square(w);
  const Tensor gradients = vmap([&](const Tensor& v) {
    GradientTape inner;
    return inner.gradient(sum(square(v * w) + stop_gradient(v * w)), w);
  })(two_rows());
  CHECK(same(gradients, 2 * square(two_rows()) * w));
  CHECK(same(outer.gradient(gradients, w), 2 * sum(square(two_rows()), 0)));
  CHECK(same(vmap([&](const Tensor& seed) { return outer.gradient(y, w, {{seed}}); })(two_rows()),
             2 * two_rows() * w));
  CHECK(throws<TraceError>(
      [&] { return vmap([&](const Tensor& v) { return outer.gradient(v * w, w); })(two_rows()); },
      {"outside a vmap"}));
  const Tensor unrecorded = vmap([&](const Tensor& v) {
    const NoRecording guard;
    return v * w;
  })(two_rows());
  CHECK_FALSE(outer.gradient(unrecorded, w, {.unconnected = Unconnected::none}).defined());
}

TEST_CASE("a loop of scatters under vmap reuses its buffer", "[vmap]") {
  const Tensor start = zeros({4, 1 << 14});
  const auto fill = vmap([](const Tensor& table, const Tensor& rows) {
    Tensor next = table + 1;
    for (int i = 0; i < 5; ++i) next = scatter_add(std::move(next), rows + i, ones({2}));
    CHECK(throws<IndexError>([&] { scatter_add(std::move(next), rows - 9, ones({2})), synchronize(); }));
    return default_device() == Device::cpu() ? sum(next) : full({}, (1 << 14) + 10);
  });
  const Tensor rows = tensor<int>({{0, 1}, {2, 2}, {4, 5}, {6, 7}});
  CHECK(near(fill(start, rows), Values(4, (1 << 14) + 10)));
  CHECK(extra_bytes([&] { fill(start, rows); }) < 5 << 16);
}

TEST_CASE("CheckNumerics and Profile see through vmap", "[vmap]") {
  const auto logarithm = vmap([](const Tensor& v) { return log(v); });
  {
    const Profile profile;
    logarithm(two_rows());
    CHECK(std::ranges::count_if(profile.by_op(), [](const ProfileRow& row) {
            return row.name == "log" && row.calls == 1;
          }) == 1);
  }
  const CheckNumerics guard({.strict = true});
  CHECK(near(vmap(grad([](const Tensor& v) { return log(v); }))(tensor({1, 2})), {1, 0.5}));
  CHECK(throws<NumericsError>([&] { return logarithm(two_rows() - 4); }, {"log:", "vmap_test.cpp"}));
  CHECK(throws<NumericsError>(
      [] { return vmap(grad([](const Tensor& v) { return 0 * sqrt(v); }))(tensor({1, 0})); },
      {"infinite slope"}));
}

TEST_CASE("layers give per-example gradients", "[vmap]") {
  Rng rng(1);
  const nn::Embedding embedding(10, 4, rng);
  const nn::Lstm lstm(4, 3, rng);
  const nn::Dense dense(3, 2, rng);
  Variables weights = embedding.trainable_variables();
  for (const Variables& more : {lstm.trainable_variables(), dense.trainable_variables()})
    weights.insert(weights.end(), more.begin(), more.end());
  const auto of_one = [&](const Tensor& tokens) {
    GradientTape tape;
    return tape.gradient(square(dense(lstm(embedding(expand_dims(tokens, 0))))), weights);
  };
  const Tensor tokens = rng.integers({3, 5}, 0, 10);
  const Tensors all = vmap(of_one)(tokens);
  for (int example = 0; example < 3; ++example) {
    const Tensors own = of_one(tokens[example]);
    for (std::size_t i = 0; i < own.size(); ++i) CHECK(same(all[i][example], own[i], 1e-5));
  }
}

TEST_CASE("derivatives of several arguments and results", "[vmap]") {
  const Tensor x = tensor({2, 3});
  const Tensor ids = tensor<int>({1, 1});
  const MultiFunction function = [&](const Tensors& in) {
    return Tensors{in[0] * gather(in[2], in[1]) * x, argmax(in[0], 0), ones({})};
  };
  const Tensors tangents = jvps(function, {x, ids, x}, {tensor({1, 0}), ids, Tensor()}).second;
  CHECK(same(tangents[0], tensor({6, 0})));
  CHECK((!tangents[1].defined() && same(tangents[2], tensor(0))));
  CHECK(same(jvps(function, {x, ids, x}, Tensors(3)).second[0], zeros({2})));
  const Tensors pulled = vjps(function, {x, ids, x}, {ones({2}), Tensor(), ones({})}).second;
  CHECK((same(pulled[0], tensor({6, 9})) && !pulled[1].defined() && same(pulled[2], tensor({0, 13}))));
  CHECK(same(vjps(function, {x, ids, x}, Tensors(3)).second[0], zeros({2})));
  const auto [value, gradients] =
      value_and_gradients([&](const Tensors& in) { return sum(function(in)[0]); }, {x, ids, x});
  CHECK((same(value, tensor(39)) && same(gradients[2], pulled[2])));

  CHECK(throws<InvalidArgument>([&] { return jvps(function, {x, ids, x}, {x}); }, {"jvps:", "3 tangents"}));
  CHECK(throws<InvalidArgument>([&] { return vjps(function, {x, ids, x}, {ones({3}), {}, {}}); },
                                {"vjps:", "[3]"}));
  CHECK(throws<InvalidArgument>([&] { return vjps(function, {ids}, {}); }, {"floats"}));
  CHECK(throws<InvalidArgument>([&] { return vjps({}, {x}, {}); }, {"empty"}));
  CHECK(throws<InvalidArgument>(
      [&] { return value_and_gradients([](const Tensors& in) { return in[0]; }, {x}); }, {"one element"}));
}
