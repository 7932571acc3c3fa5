// What version 0.1.0 promised: its spellings still compile, and its checkpoints still resume.
#include <tape/io.h>
#include <tape/nn.h>

#include "support/checks.h"
#include "support/files.h"

namespace {

nn::Model every_layer() {
  Rng rng(7);
  const nn::Embedding embedding(11, 8, rng);
  const nn::MultiHeadAttention attend(8, 2, rng);
  const nn::LayerNorm norm(8);
  const nn::Lstm lstm(8, 4, rng, {.name = "reader"});
  const nn::Conv2d conv(1, 2, 3, rng, {.padding = Padding::same});
  const nn::Sequential head({{40}}, {nn::BatchNorm(40), nn::Dropout(0.25, rng), gelu, nn::Dense(40, 3, rng)});
  const Variable scale(tensor(1), {.name = "scale"});
  return nn::Model({nn::Input{{5}, DType::int64}}, [=](const Tensors& in, nn::Mode mode) {
    Tensor h = embedding(in[0]);
    h = h + attend(h, {.causal = true});
    h = lstm(norm(h));
    h = conv(expand_dims(h, -1));
    const Tensor factor = scale;  // before the head, as in the fixtures; within one product, compilers differ
    return Tensors{head(reshape(h, {-1, 40}), mode) * factor};
  });
}

optim::Optimizer optimizer_named(const std::string& name, const Variables& variables) {
  if (name == "sgd") return optim::Sgd(variables, {.learning_rate = 0.05, .momentum = 0.9, .nesterov = true});
  if (name == "adam") return optim::Adam(variables, {.learning_rate = 0.01, .weight_decay = 0.1});
  return optim::RmsProp(variables, {.learning_rate = 0.002});
}

Tensor three_steps(const nn::Model& model, optim::Optimizer optimizer, Rng& rng) {
  Tensors losses;
  for (int step = 0; step < 3; ++step) {
    const Tensor ids = rng.integers({16, 5}, 0, 11);
    const Tensor labels = rng.integers({16}, 0, 3);
    losses.push_back(optimizer.minimize(
        [&] { return mean(softmax_cross_entropy(model({ids}, nn::Mode::training)[0], labels)); }));
  }
  return stack(losses);
}

}  // namespace

TEST_CASE("released checkpoints resume with the losses that followed them", "[released]") {
  const std::string name = GENERATE("sgd", "adam", "rms_prop");
  const auto path = source_path("tests/fixtures/released") / name;
  nn::Model model = every_layer();
  optim::Optimizer optimizer = optimizer_named(name, model.trainable_variables());
  NamedTensors extras;
  load_checkpoint(path.string() + ".safetensors", model, optimizer, extras);
  Rng rng(0);
  rng.load_state(extras.at("rng"));
  CHECK(
      same(three_steps(model, optimizer, rng), load(path.string() + "_next.safetensors").at("losses"), 2e-4));
}

TEST_CASE("ops are still single functions, with no new overload or default argument", "[released]") {
  for (Tensor (*op)(Operand) : {&relu, &gelu, &silu, &elu, &sigmoid, &softplus})
    CHECK(near(op(zeros({1})) * 0, {0}));
  CHECK(near(grad(sigmoid)(tensor(0)), {0.25}));
  CHECK(near(Function(gelu)(tensor(1)), {0.8413447}));
}

TEST_CASE("transforms still take generic lambdas and braced tensors", "[released]") {
  const Tensor x = tensor({1, 2});
  const auto cube = [](auto v) { return sum(v * v * v); };
  CHECK(near(grad(cube)(x), {3, 12}));
  CHECK(near(value_and_grad(cube, x).first, {9}));
  CHECK(near(hessian(cube, x), {6, 0, 0, 12}));
  CHECK(near(hvp(cube, x, {x}), {6, 24}));
  CHECK(near(jacobian([](const auto& v) { return v * v; }, x), {2, 0, 0, 4}));
  CHECK(near(jvp([](auto v) { return v * v; }, {x}, {x}).second, {2, 8}));
  CHECK(near(vjp([](auto v) { return v * v; }, x, x).second, {2, 8}));
}

TEST_CASE("a Jacobian still passes through a rule that reads values on the host", "[released]") {
  const auto f = [](const Tensor& x) {
    return custom_op(
        "triple", {x}, [](const Tensors& in) { return Tensors{3 * in[0]}; },
        [](const Tensors& g, const Tensors&, const Tensors&) {
          return Tensors{3 * from_span(g[0].to_vector<float>(), g[0].shape())};
        })[0];
  };
  CHECK(near(jacobian(f, tensor({1, 2})), {3, 0, 0, 3}));
}

TEST_CASE("options still fill in order", "[released]") {
  Variable w(tensor({1}), {"w", true});
  optim::Sgd({w}, {0.5, 0, false, 0}).apply({tensor({1})});
  CHECK(near(w.value(), {0.5}));
  CHECK(near(attention(ones({1, 1}), ones({2, 1}), tensor({{1}, {3}}), {Tensor(), true}), {1}));
  CHECK(near(conv2d(ones({1, 2, 2, 1}), ones({2, 2, 1, 1}), {2, Padding::same, 1}), {4}));
}

TEST_CASE("a copy of a generator goes on by itself, and a seed gives the numbers that it gave",
          "[released]") {
  Rng first(5);
  Rng second = first;
  const Tensor drawn = first.integers({4}, 0, 1000);
  CHECK(same(second.integers({4}, 0, 1000), drawn));
  CHECK(near(drawn, {765, 347, 963, 670}));
}

TEST_CASE("memory statistics still bind to four names, and a shape is still one object", "[released]") {
  const Tensor x = ones({2, 3});
  const auto [live, peak, cached, allocations] = memory_stats();
  CHECK(std::array{live, peak, cached, allocations} ==
        std::array{memory_stats().live_bytes, memory_stats().peak_bytes, memory_stats().cached_bytes,
                   memory_stats().system_allocations});
  CHECK(std::vector(x.shape().begin(), x.shape().end()) == std::vector<std::int64_t>{2, 3});
}
