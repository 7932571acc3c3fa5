// Variables that are not weights: batch statistics, stored constants, and those that give shapes.
#include <tape/compile.h>

#include "model_text.h"
#include "support/checks.h"

namespace {

onnx::Model normalizing(const std::string& nodes, bool updates = true) {
  return load_bytes(model_bytes(R"((float[n, 1] x, int64[k] rows) => (y)
    <float[1] gain = {1.0}, float[1] shift = {0.0}, float[1] mean = {0.0}, float[1] variance = {1.0}> {)" +
                                nodes + " y = Gather(h, rows) }"),
                    {.update_batch_statistics = updates});
}

std::string batch_norm_of(const std::string& input, int training_mode) {
  return "BatchNormalization<epsilon = 0.0, momentum = 0.5, training_mode = " +
         std::to_string(training_mode) + ">(" + input + ", gain, shift, mean, variance)";
}

Tensor statistics_of(const onnx::Model& model) {
  return concat({model.state().at("mean"), model.state().at("variance")}, 0);
}

Tensors two_rows(int second = 1) { return {tensor({{2}, {6}}), ints({0, second})}; }

}  // namespace

TEST_CASE("batch statistics are updated only in training, and only with the option") {
  for (const int file_trains : {0, 1}) {
    const onnx::Model model = normalizing("h = " + batch_norm_of("x", file_trains));
    CHECK(near(model.run(two_rows(), nn::Mode::inference)[0], {2, 6}));
    CHECK(near(statistics_of(model), {0, 1}));
    CHECK(near(model.run(two_rows(), nn::Mode::training)[0], {-1, 1}));
    CHECK(near(statistics_of(model), {2, 4.5}));
    model(two_rows());
    CHECK(near(statistics_of(model), file_trains == 1 ? Values{3, 6.25} : Values{2, 4.5}));

    const onnx::Model plain = normalizing("h = " + batch_norm_of("x", file_trains), false);
    CHECK(
        near(plain.run(two_rows(), nn::Mode::training)[0], file_trains == 1 ? Values{-1, 1} : Values{2, 6}));
    CHECK(near(plain.run(two_rows(), nn::Mode::inference)[0], {2, 6}));
    CHECK(near(statistics_of(plain), {0, 1}));
  }
}

TEST_CASE("batch statistics stay after an error, an empty batch, and in a frozen model") {
  onnx::Model model = normalizing("h = " + batch_norm_of("x", 1));
  CHECK(throws<IndexError>([&] { return model(two_rows(7)); }));
  model({zeros({0, 1}), zeros({0}, DType::int64)});
  model.set_trainable(false);
  CHECK(near(model(two_rows())[0], {2, 6}));
  CHECK(near(statistics_of(model), {0, 1}));
}

TEST_CASE("batch statistics move once for each use, also in a compiled step or under recompute") {
  const onnx::Model model = normalizing("t = " + batch_norm_of("x", 0) + " h = " + batch_norm_of("t", 0));
  optim::Sgd sgd(model.trainable_variables(), {.learning_rate = 0});
  const MultiFunction train = [&](const Tensors& in) { return model.run(in, nn::Mode::training); };
  const auto step =
      compile([&](const Tensors& in) { return sgd.minimize([&] { return sum(train(in)[0]); }); });
  step(two_rows());
  CHECK(near(statistics_of(model), {1, 3.25}));
  step(two_rows());
  CHECK(near(statistics_of(model), {1.25, 3.8125}));
  CHECK(step.stats().traces == 1);
  sgd.minimize([&] { return sum(recompute(train, two_rows())[0]); });
  CHECK(near(statistics_of(model), {1.3125, 3.953125}));
}

TEST_CASE("the outputs of BatchNormalization keep to ONNX while its variables are updated") {
  const onnx::Model model = normalizing("t, m, v = " + batch_norm_of("x", 1) + " h = Concat<axis = 0>(m, v)");
  CHECK(near(model(two_rows())[0], {2, 2.5}));
  CHECK(near(model.run(two_rows(), nn::Mode::inference)[0], {2, 4.5}));
}

TEST_CASE("statistics that are shared or computed cannot be updated") {
  for (const char* nodes : {"h = BatchNormalization(x, gain, mean, mean, variance)",
                            "m = Identity(mean) h = BatchNormalization(x, gain, shift, m, variance)"}) {
    CHECK(near(normalizing(nodes, false)(two_rows())[0], {2, 6}, 1e-4));
    CHECK(throws<FileError>([&] { return normalizing(nodes); },
                            {"statistic 'm", "keep_initializers_as_inputs"}));
  }
}

TEST_CASE("inference turns off a Dropout that was exported in training mode") {
  const onnx::Model model =
      load_graph("(x) => (y) <float ratio = {0.5}, bool on = {1}> { y = Dropout(x, ratio, on) }");
  CHECK(same(model.run({ones({100})}, nn::Mode::inference)[0], ones({100})));
  CHECK(near(min(model.run({ones({100})}, nn::Mode::training)[0]), {0}));
  CHECK(near(min(compile([&](const Tensor& x) { return model({x})[0]; })(ones({100}))), {0}));
}

TEST_CASE("scalars and grids are likely constants, and weights are not, however round") {
  const onnx::Model model = load_graph(R"((x) => (y)
    <float scale = {0.3536}, float[5] grid = {0.5, 1.5, 2.5, 3.5, 4.5}, float[5] learned = {0.31, -0.12, 0.77, 0.05, -0.4},
     float[5] norm_weight = {1.0, 1.0, 1.0, 1.0, 1.0}, float[1, 5] w = {1.0, 1.0, 1.0, 1.0, 1.0}, float[1] b = {0.0},
     float two = {2.0}> {
      s = Sum(x, grid, learned)
      t = Mul(s, scale)
      u = Mul(t, norm_weight)
      turned = Transpose(w)
      p = MatMul(u, turned)
      q = Add(b, p)
      y = Pow(q, two)
    })");
  const Variables constants = model.likely_constants();
  REQUIRE(constants.size() == 2);
  CHECK(constants[0].name() == "scale");
  CHECK(constants[1].name() == "grid");
}

TEST_CASE("a frozen variable that gives a shape is a constant of the trace, until it is assigned") {
  const onnx::Model model = load_graph("(x) => (y) <float[1] scales = {2.0}> { y = Resize(x, , scales) }");
  const auto compiled = compile([&](const Tensor& x) { return model({x})[0]; });
  for (int call = 0; call < 2; ++call) CHECK(near(compiled(tensor({1, 2})), {1, 1, 2, 2}));
  CHECK(compiled.stats().traces == 1);
  Variable scales = model.variables()[0];
  scales.assign(tensor({3}));
  CHECK(near(compiled(tensor({1, 2})), {1, 1, 1, 2, 2, 2}));
  compile([&] { scales.assign(scales - 2); })();
  CHECK(near(compiled(tensor({1, 2})), {1, 2}));
  scales.set_trainable(true);
  CHECK(throws<TraceError>([&] { return compiled(tensor({1, 2})); }, {"Resize"}));
}

TEST_CASE("a rotary embedding's frequencies are likely constants, and a matrix before a sine is not") {
  const onnx::Model model = load_graph(R"((x) => (y)
    <float[1, 4] inv_freq = {1.0, 0.1, 0.01, 0.001}, float[2, 2] w = {0.31, -0.12, 0.77, 0.05}> {
      angles = MatMul(x, inv_freq)
      a = Cos(angles)
      b = Sin(angles)
      hidden = MatMul(x, w)
      c = Sin(hidden)
      y = Sum(a, b, c)
    })");
  REQUIRE(model.likely_constants().size() == 1);
  CHECK(model.likely_constants()[0].name() == "inv_freq");
}
