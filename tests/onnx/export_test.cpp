// What onnx::save makes of a function: its names, its ops, and its refusals.
#include <tape/compile.h>
#include <tape/functional.h>
#include <tape/linalg.h>

#include "onnx/export_checks.h"

namespace {

onnx::Model exported_model(const MultiFunction& function, const Tensors& examples,
                           const onnx::SaveOptions& options = {}) {
  const ScratchFolder folder;
  onnx::save(folder / "f.onnx", function, examples, options);
  return onnx::load(folder / "f.onnx");
}

std::vector<std::string> variable_names_of(const Variables& variables) {
  std::vector<std::string> names;
  for (const Variable& variable : variables) names.push_back(variable.name());
  return names;
}

// It also checks that no file is left.
Verdict export_is_refused(const MultiFunction& function, const Tensors& examples,
                          const std::vector<std::string>& words, const onnx::SaveOptions& options = {}) {
  const ScratchFolder folder;
  Verdict verdict = throws<Error>([&] { onnx::save(folder / "f.onnx", function, examples, options); }, words);
  return std::filesystem::is_empty(folder.path()) ? verdict : Verdict{"it left a file"};
}

using Words = std::vector<std::string>;

}  // namespace

TEST_CASE("variables become initialisers under their names, and constants do not", "[onnx][export]") {
  const Variable first(ones({3}), {"w"}), second(ones({3}), {"w"}), third(ones({3}), {"w_1"}),
      unnamed(ones({3}));
  const Variable like_input(ones({3}), {"input_0"}), unused(ones({3}), {"unused"});
  const Tensor captured = linspace(0, 1, 3), large = Rng(1).normal({3, 2000});
  const MultiFunction f = [&](const Tensors& in) {
    const Variable local(tensor({1, 2, 3}));
    static_cast<void>(unused * 2);
    return Tensors{
        matmul((in[0] * first + second) * first + third * unnamed + like_input * captured + local, large)};
  };
  const onnx::Model model = exported_model(f, {ones({2, 3})});
  CHECK(variable_names_of(model.variables()) == Words{"w", "w_2", "w_1", "variable", "input_0_1"});
  CHECK(model.trainable_variables().size() == 5);
  check_export({"names", 1e-4}, f, normal_batches({3}));
}

TEST_CASE("inputs and outputs take the names that are given", "[onnx][export]") {
  const Variable w(tensor({1, 2}), {"y"});
  const MultiFunction f = [&](const Tensors& in) {
    const Tensor twice = in[0] * in[1];
    return Tensors{twice, twice, in[0], w, tensor({4, 5})};
  };
  const Tensors examples = {ones({2}), full({}, 2)};
  const onnx::SaveOptions options{{"x", "output_1"}, {"y", "again", "same", "w", "Mul"}};
  const onnx::Model model = exported_model(f, examples, options);
  CHECK(model.input_names() == options.input_names);
  CHECK(model.output_names() == options.output_names);
  check_export({"given names", 0, options}, f, {examples, {tensor({1, 2, 3}), full({}, 3)}});
  CHECK(exported_model(f, examples, {options.input_names}).output_names()[1] == "output_1_");

  CHECK(export_is_refused(f, examples, {"input_names has 1", "2 inputs"}, {{"x"}}));
  CHECK(export_is_refused(f, examples, {"output_names has 1", "5 outputs"}, {{}, {"y"}}));
  CHECK(export_is_refused(f, examples, {"'x' is given twice"}, {{"x", "x"}}));
  CHECK(export_is_refused(f, examples, {"'x' is given twice"}, {{"x", "z"}, {"a", "b", "c", "d", "x"}}));
  CHECK(export_is_refused(f, examples, {"empty name"}, {{"x", ""}}));
  CHECK(export_is_refused(f, examples, {"UTF-8"}, {{"x", "\xff"}}));
}

TEST_CASE("a call that makes no sense is refused", "[onnx][export]") {
  const MultiFunction same_again = [](const Tensors& in) { return in; };
  CHECK(export_is_refused({}, {ones({2})}, {"cannot save", "f.onnx", "empty"}));
  CHECK(export_is_refused(same_again, {Tensor()}, {"example input 0", "undefined"}));
  CHECK(export_is_refused(same_again, {}, {"no results"}));
  CHECK(export_is_refused([](const Tensors&) { return Tensors(1); }, {ones({2})}, {"result 0", "undefined"}));
  CHECK(
      export_is_refused(of_one([](const Tensor& x) { return x + ones({5}); }), {ones({2})}, {"add", "[5]"}));
  const ScratchFolder folder;
  CHECK(throws<FileError>([&] { onnx::save(folder / "none/f.onnx", same_again, {ones({2})}); },
                          {"none/f.onnx"}));
  const auto saves_inside = compile([&](const Tensor& x) {
    onnx::save(folder / "f.onnx", same_again, {x});
    return x;
  });
  CHECK(throws<TraceError>([&] { return saves_inside(ones({2})); }, {"inside a compiled function"}));
}

TEST_CASE("a function that writes state is refused, and the state stays", "[onnx][export]") {
  Rng rng(1);
  Variable counter(zeros({}), {"counter"}), w(ones({3}), {"w"});
  const nn::Dropout dropout(0.5, rng);
  const nn::BatchNorm norm(3);
  optim::Adam adam({w});
  const Tensor position = rng.state();
  const Tensors x = {ones({2, 3})};
  const auto after = [&](const std::function<void()>& effect) {
    return of_one([effect](const Tensor& in) { return effect(), in + 1; });
  };
  CHECK(export_is_refused(after([&] { counter.assign_add(1); }), x,
                          {"writes state", "'counter'", "assign_add"}));
  CHECK(export_is_refused(after([&] { counter.assign(7); }), x, {"'counter'"}));
  CHECK(export_is_refused(after([&] { rng.normal({2}); }), x, {"random numbers", "normal"}));
  CHECK(export_is_refused(after([&] { adam.minimize([&] { return sum(w); }); }), x, {"optimizer", "'w'"}));
  CHECK(export_is_refused(of_one([&](const Tensor& in) { return dropout(in, nn::Mode::training); }), x,
                          {"Dropout", "nn::Mode::inference"}));
  CHECK(export_is_refused(of_one([&](const Tensor& in) { return norm(in, nn::Mode::training); }), x,
                          {"moving_mean"}));
  Variables kept;
  CHECK(export_is_refused(after([&] { kept.emplace_back(ones({1})); }), x, {"new variable"}));
  CHECK(near(counter, {0}));
  CHECK(near(w, {1, 1, 1}));
  CHECK(same(rng.state(), position));
}

TEST_CASE("a function may use variables of its own, and make some on its first call", "[onnx][export]") {
  Rng rng(1);
  std::optional<nn::Dense> lazy;
  check_export({"own variables"}, of_one([&](const Tensor& x) {
                 if (!lazy) lazy.emplace(x.dim(1), 2, rng);
                 Variable total((*lazy)(x));
                 total.assign_add(total * Rng(2).normal({2}));
                 return total.value();
               }),
               normal_batches({3}));
}

TEST_CASE("what only C++ can do is refused with its line", "[onnx][export]") {
  const auto mine = [](const Tensors& in) {
    return custom_op(
        "mine", in, [](const Tensors& x) { return x; },
        [](const Tensors& g, const Tensors&, const Tensors&) { return g; });
  };
  const Tensors x = {ones({2, 2})};
  CHECK(export_is_refused(mine, x, {"mine", "custom_op", "export_test.cpp"}));
  CHECK(export_is_refused([&](const Tensors& in) { return vmap(mine)(in); }, x, {"mine"}));
  CHECK(export_is_refused([&](const Tensors& in) { return in[0].dim(0) == 9 ? mine(in) : in; }, x, {"mine"}));
  CHECK(export_is_refused(of_one([](const Tensor& in) { return in * sum(in).item<float>(); }), x,
                          {"the result of sum", "on the host", "export_test.cpp"}));
  CHECK(export_is_refused(of_one(grad([](const Tensor& in) { return sum(linalg::det(in)); })),
                          {ones({3, 5, 5})}, {"derivative of det", "primitive cofactors"}));
}

TEST_CASE("an op that ONNX lacks may work on constants, or go unused", "[onnx][export]") {
  check_export({"constant inverse"}, of_one([](const Tensor& x) {
                 static_cast<void>(linalg::expm(matmul(transpose(x), x)));
                 return matmul(x, linalg::inverse(tensor({{2, 1}, {0, 4}})));
               }),
               normal_batches({2}));
}

TEST_CASE("transforms and loaded models work inside an exported function", "[onnx][export]") {
  Rng rng(1);
  const nn::Dense dense(3, 2, rng);
  const auto loss = [&](const Tensor& x) { return mean(square(tanh(dense(x)))); };
  const auto compiled = compile([&](const Tensor& x) {
    return grad(loss)(x) * cast(arange(0, x.dim(0)), DType::float32)(indexing::Range(), indexing::new_axis);
  });
  compiled(ones({7, 3}));
  check_export({"compiled"}, of_one(compiled), normal_batches({3}));
  check_export({"recompute"}, of_one(grad([&](const Tensor& x) { return recompute(of_one(loss), {x})[0]; })),
               normal_batches({3}));
  check_export({"jacobians"}, of_one(vmap([&](const Tensor& x) { return jacobian(grad(loss), x); })),
               normal_batches({3}));

  const nn::Conv2d conv(2, 3, 3, rng, {.padding = Padding::same});
  const onnx::Model loaded = exported_model(
      of_one([&](const Tensor& x) { return dense(mean(max_pool2d(relu(conv(x))), {1, 2})) / x.dim(0); }),
      {ones({1, 4, 4, 2})});
  const std::string again = check_export(
      {"loaded model"}, [&](const Tensors& in) { return loaded(in); }, normal_batches({4, 4, 2}));
  CHECK(count_nodes(again, "Conv") == 1);

  GradientTape tape;
  const CheckNumerics checking;
  CHECK(exported_model(of_one(loss), {ones({2, 3})}).variables().size() == 2);
}

TEST_CASE("the standard ops are written, with their scales and biases", "[onnx][export]") {
  Rng rng(1);
  const nn::Dense dense(4, 4, rng);
  const nn::LayerNorm norm(4);
  for (Variable variable : norm.variables()) variable.assign(rng.normal({4}));
  const std::string file =
      check_export({"standard ops"}, of_one([&](const Tensor& x) {
                     const Tensor y = softmax(gelu(dense(norm(x))));
                     return scatter_add(zeros({2, 5, 4}), zeros({x.dim(0)}, DType::int32), y);
                   }),
                   normal_batches({5, 4}));
  for (const char* type : {"LayerNormalization", "Gemm", "Gelu", "Softmax", "ScatterND"})
    CHECK(count_nodes(file, type) == 1);
  for (const char* type : {"Add", "Mul", "If"}) CHECK(count_nodes(file, type) == 0);
}

TEST_CASE("images stay channels-first between convolutions", "[onnx][export]") {
  Rng rng(1);
  const nn::Conv2d first(2, 4, 3, rng, {.padding = Padding::same}), second(8, 4, 3, rng, {.strides = 2});
  const nn::BatchNorm norm(4);
  norm(rng.normal({5, 4}) * 9 + 20, nn::Mode::training);
  const MultiFunction f = of_one([&](const Tensor& x) {
    const Tensor a = relu(norm(first(x), nn::Mode::inference));
    const Tensor gate = sigmoid(mean(a, {1, 2}, true));
    const Tensor b = pad(concat({a, a * gate * tensor({1, 2, 3, 4})}, -1), {{0, 0}, {1, 2}, {0, 3}, {0, 0}});
    const Tensor c =
        resize2d(resize2d(avg_pool2d(slice(b, 2, 1, 9)), {7, 9}), {8, 5}, {Interpolation::nearest});
    return mean(second(c), {1, 2});
  });
  const std::string file = check_export({"images"}, f, normal_batches({6, 6, 2}));
  CHECK(count_nodes(file, "Transpose") == 3);  // the input's, and the two filters'
  CHECK(count_nodes(file, "BatchNormalization") == 1);
  const onnx::Model loaded = exported_model(f, {ones({1, 6, 6, 2})});
  CHECK(loaded.trainable_variables().size() == 6);
  const MultiFunction again = [&](const Tensors& in) { return loaded(in); };
  check_export({"loaded images"}, again, normal_batches({6, 6, 2}));
  CHECK(exported_model(again, {ones({1, 6, 6, 2})}).trainable_variables().size() == 6);
}

TEST_CASE("windows of every kind are exported with their gradients", "[onnx][export]") {
  Rng rng(2);
  for (int turn = 0; turn < 24; ++turn) {
    const auto pick = [&](int low, int high) { return rng.integers({}, low, high + 1).item<int>(); };
    const int groups = pick(1, 2), height = pick(1, 3), width = pick(2, 3);
    const Variable filter(rng.normal({height, width, 4 / groups, 4}) / 3),
        back(rng.normal({width, height, 2, 4}) / 3);
    const ConvOptions convolving{.strides = {pick(1, 2), pick(1, 3)},
                                 .dilations = {pick(1, 2), 1},
                                 .pads = {{pick(0, 3), pick(0, 2)}, {pick(0, 2), pick(0, 1)}}};
    const ConvOptions spreading{.strides = {pick(1, 3), pick(1, 2)},
                                .padding = turn % 2 == 0 ? Padding::same : Padding::valid};
    const PoolOptions pooling{
        .window = {pick(2, 3), pick(2, 3)}, .strides = {pick(1, 3), pick(1, 2)}, .padding = Padding::same};
    const ResizeOptions resizing{.align_corners = turn % 3 == 0};
    const MultiFunction f = [&](const Tensors& in) {
      GradientTape tape;
      tape.watch(in[0]);
      const Tensors ys = {conv2d(in[0], filter, convolving), conv2d_transpose(in[0], back, spreading),
                          max_pool2d(in[0], pooling), avg_pool2d(in[0], pooling),
                          resize2d(in[0], {3, 11}, resizing)};
      Tensor loss = zeros({});
      for (const Tensor& y : ys) loss += mean(square(y));
      Tensors all = tape.gradient(loss, {in[0], filter, back});
      all.insert(all.end(), ys.begin(), ys.end());
      return all;
    };
    check_export({fmt::format("windows {}", turn), 1e-4}, f, normal_batches({6, 7, 4}, {2, 1, 5}));
  }
}

TEST_CASE("long attention is exported with its gradients, and stops what is masked", "[onnx][export]") {
  Rng rng(1);
  const Variable bias(rng.normal({70, 70}));
  const Tensor mask = mod(arange(0, 70), 3) != 0,
               garbage = where(expand_dims(mask, 1), zeros({}), not_a_number);
  const MultiFunction f = [&](const Tensors& in) {
    GradientTape tape;
    tape.watch(in[0]);
    const Tensor shared = slice(in[0], 1, 0, 2) + garbage;
    const Tensor y = attention(in[0], shared, shared, {.mask = mask, .causal = true, .bias = bias});
    Tensors all = tape.gradient(sum(square(y)), {in[0], bias});
    all.push_back(y);
    return all;
  };
  check_export({"long attention", 1e-4}, f, normal_batches({4, 70, 3}, {2, 1, 3}));
}

TEST_CASE("many duplicate indices are added in order", "[onnx][export]") {
  Rng rng(1);
  const MultiFunction f = [](const Tensors& in) {
    return Tensors{scatter_add(zeros({2, 16}), in[0], in[1]), scatter_update(zeros({2, 16}), in[0], in[1])};
  };
  check_export({"duplicates", 0}, f, {{rng.integers({20'000}, 0, 2), rng.normal({20'000, 16})}});
}
