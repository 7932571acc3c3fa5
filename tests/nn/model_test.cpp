#include <tape/nn.h>

#include <optional>
#include <thread>

#include "support/checks.h"

namespace {

using nn::Mode;
using Names = std::vector<std::string>;
const nn::Input pair_input{{2}};

nn::Model model_of(const std::function<Tensor(const Tensor&, Mode)>& function, const std::string& name = "") {
  return nn::Model({pair_input}, [=](const Tensors& in, Mode mode) { return Tensors{function(in[0], mode)}; },
                   {.name = name});
}

nn::Sequential noisy_block(Rng rng) {
  return nn::Sequential(pair_input, {nn::Dense(2, 2, rng), nn::BatchNorm(2), tanh, nn::Dropout(0.5, rng)});
}

Names keys(const nn::Layer& layer) {
  Names names;
  for (const auto& entry : layer.state()) names.push_back(entry.first);
  return names;
}

Names names_of(const Variables& variables) {
  Names names;
  for (const Variable& variable : variables) names.push_back(variable.name());
  return names;
}

void check_state_is(const nn::Layer& layer, const NamedTensors& expected) {
  for (const auto& [name, value] : layer.state()) CHECK(same(value, expected.at(name)));
}

}  // namespace

TEST_CASE("a model lists each variable once, in order of first use") {
  Rng rng(1);
  const nn::Dense a(2, 2, rng, {.name = "a"});
  const nn::Dense b(2, 2, rng, {.name = "b"});
  const Variable bare(tensor(2), {.name = "bare"});
  const nn::Model inner = model_of([=](const Tensor& x, Mode) {
    // Apart, because the compiler chooses the order within an expression.
    const Tensor first = b(x);
    return a(first * bare);
  });
  const nn::Model outer = model_of([=](const Tensor& x, Mode mode) {
    const Tensor tied = x + a.variables()[1];
    const Tensor first = inner({b(tied)}, mode)[0];
    return first + inner({x}, mode)[0] * bare;
  });
  CHECK(names_of(inner.variables()) == Names{"b/kernel", "b/bias", "bare", "a/kernel", "a/bias"});
  CHECK(names_of(outer.variables()) == Names{"a/bias", "b/kernel", "b/bias", "bare", "a/kernel"});
  CHECK(keys(outer) == Names{"a/bias", "b/bias", "b/kernel", "model/a/kernel", "model/bare"});
}

TEST_CASE("a model finds what is only written, or used in one mode") {
  const Variable trained(tensor(1), {.name = "trained"});
  const Variable inferred(tensor(1), {.name = "inferred"});
  Variable calls(tensor<int>(0), {.name = "calls"});
  const nn::Model model = model_of([&](const Tensor& x, Mode mode) {
    calls.assign_add(1);
    return x * (mode == Mode::training ? trained : inferred);
  });
  CHECK(names_of(model.trainable_variables()) == Names{"trained", "inferred"});
  CHECK(names_of(model.non_trainable_variables()) == Names{"calls"});
  model({ones({1, 2})});
  CHECK(near(calls, {1}));
}

TEST_CASE("the names in a model's state are fixed by its structure, and never collide") {
  Rng rng(1);
  const nn::Sequential block = noisy_block(rng);
  const Variable bare(tensor(1));
  const nn::Sequential model(pair_input, {nn::Dense(2, 2, rng), block, nn::Dense(2, 2, rng), block,
                                          [=](const Tensor& x) { return x * bare; }});
  CHECK(keys(model) ==
        Names{"dense/bias", "dense/kernel", "dense_1/bias", "dense_1/kernel", "model/batch_norm/beta",
              "model/batch_norm/gamma", "model/batch_norm/moving_mean", "model/batch_norm/moving_variance",
              "model/dense/bias", "model/dense/kernel", "model/dropout/generator", "variable"});

  const Variable impostor(tensor(1), {.name = "layer_norm/beta"});
  const nn::Sequential clashing(pair_input, {nn::LayerNorm(2), nn::LayerNorm(2, {.name = "layer_norm_1"}),
                                             nn::LayerNorm(2, {.name = "layer_norm_1"}),
                                             [=](const Tensor& x) { return x * impostor; }});
  CHECK(keys(clashing) == Names{"layer_norm/beta", "layer_norm_1/beta", "layer_norm_1/gamma",
                                "layer_norm_1_1/beta", "layer_norm_1_1/gamma", "layer_norm_2/beta",
                                "layer_norm_2/gamma"});
}

TEST_CASE("construction has no effect on statistics, generators, tapes or checks") {
  const nn::Sequential block = noisy_block(Rng(1));
  const NamedTensors before = block.state();
  Rng noise(2);
  const GradientTape tape;
  const CheckNumerics checked;
  const nn::Model model = model_of([&](const Tensor& x, Mode mode) {
    const Tensor y = block(x + noise.normal(x.shape()), mode);
    return y + log(x);
  });
  check_state_is(block, before);
  CHECK(same(noise.state(), Rng(2).state()));
  CHECK(tape.recorded_ops() == 0);
  CHECK(tape.watched_variables().empty());
}

TEST_CASE("a model may be made inside another's function, and may differentiate inside") {
  Rng rng(1);
  const nn::Dense dense(2, 1, rng);
  std::optional<nn::Model> lazy;
  const nn::Model slopes = model_of([&](const Tensor& x, Mode) {
    if (!lazy) lazy = model_of([=](const Tensor& y, Mode) { return dense(y); });
    return grad([&](const Tensor& y) { return sum((*lazy)({y})[0]); })(x);
  });
  CHECK(keys(slopes) == Names{"model/dense/bias", "model/dense/kernel"});
  CHECK(same(slopes({ones({1, 2})})[0], transpose(dense.variables()[0])));
}

TEST_CASE("recompute around or inside a model changes neither gradients nor state") {
  const Tensor x = Rng(2).normal({8, 2});
  const auto run = [&](bool inside, bool around) {
    const nn::Sequential block = noisy_block(Rng(1));
    const nn::Model model = model_of([=](const Tensor& y, Mode mode) {
      return inside ? recompute([=](const Tensors& in) { return Tensors{block(in[0], mode)}; }, {y})[0]
                    : block(y, mode);
    });
    const MultiFunction call = [=](const Tensors& in) { return model(in, Mode::training); };
    optim::Sgd sgd(model.trainable_variables(), {.learning_rate = 0.1});
    for (int i = 0; i < 2; ++i)
      sgd.minimize([&] { return sum(around ? recompute(call, {x})[0] : call({x})[0]); });
    return model.state();
  };
  const NamedTensors plain = run(false, false);
  for (const NamedTensors& other : {run(true, false), run(false, true), run(true, true)}) {
    for (const auto& [name, value] : plain) CHECK(same(other.at(name), value));
  }
}

TEST_CASE("forward mode goes through a model whose custom rule reads a variable") {
  const Variable two(tensor(2), {.trainable = false});
  const nn::Model model = model_of([&](const Tensor& x, Mode) {
    return custom_op(
        "squared", {x}, [](const Tensors& in) { return Tensors{square(in[0])}; },
        [&](const Tensors& g, const Tensors& in, const Tensors&) { return Tensors{g[0] * two * in[0]}; })[0];
  });
  const MultiFunction plain = [&](const Tensors& in) { return model(in); };
  const Tensor x = tensor({{3, 4}});
  CHECK(near(jvp([&](const Tensor& v) { return plain({v})[0]; }, x, ones({1, 2})).second, {6, 8}));
  CHECK(near(hvp([&](const Tensor& v) { return sum(recompute(plain, {v})[0]); }, x, ones({1, 2})), {2, 2}));
}

TEST_CASE("freezing reaches shared layers and earlier optimizers, and keeps each flag") {
  Rng rng(1);
  nn::Dense shared(2, 2, rng);
  const nn::BatchNorm norm(2);
  std::optional<nn::Sequential> base(nn::Sequential(pair_input, {shared, norm}));
  const nn::Sequential other(pair_input, {shared, norm, nn::Dense(2, 1, rng)});
  optim::Sgd sgd(other.trainable_variables());

  base->set_trainable(false);
  base->set_trainable(false);
  const NamedTensors before = base->state();
  sgd.minimize([&] { return sum(other(rng.normal({4, 2}), Mode::training)); });
  check_state_is(*base, before);
  CHECK(other.trainable_variables().size() == 2);
  CHECK((shared.trainable() && !shared.variables()[0].trainable()));

  shared.set_trainable(false);
  norm.variables()[0].set_trainable(false);
  base->set_trainable(true);
  CHECK(other.trainable_variables().size() == 3);
  base->set_trainable(false);
  base.reset();
  CHECK(other.trainable_variables().size() == 3);
}

TEST_CASE("a model refuses what construction did not see") {
  Rng rng(1);
  Variable hidden(tensor(1), {.name = "hidden"});
  const nn::Dropout drop(0.5, rng);
  const nn::Model model = model_of([&](const Tensor& x, Mode mode) {
    if (x.dim(0) == 5) hidden.assign(2);
    return x.dim(0) == 6 ? x * hidden : x.dim(0) == 7 ? drop(x, mode) : x;
  });
  CHECK(throws<InvalidArgument>([&] { return model({ones({5, 2})}); }, {"Model", "'hidden'", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return model({ones({6, 2})}); }, {"'hidden'", "construction"}));
  CHECK(throws<InvalidArgument>([&] { return model({ones({7, 2})}); }, {"Dropout", __FILE__}));
  CHECK(near(hidden, {1}));
  const nn::Model fresh_each_time = model_of([&](const Tensor& x, Mode) { return nn::Dense(2, 2, rng)(x); });
  CHECK(throws<InvalidArgument>([&] { return fresh_each_time({ones({1, 2})}); }, {"Dense", "outside"}));
}

TEST_CASE("a model checks its inputs and its function") {
  Rng rng(1);
  const nn::Sequential model({{3}, DType::int32}, {nn::Embedding(4, 2, rng)});
  CHECK(model(zeros({0, 3}, DType::int32)).shape() == Shape{0, 3, 2});
  CHECK(throws<InvalidArgument>([&] { return nn::Model(model)({}); }, {"1 inputs", "got 0", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return model(zeros({3}, DType::int32)); }, {"shape [3]", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return model(zeros({1, 3})); }, {"float32", "int32"}));
  CHECK(throws<InvalidArgument>([] { return nn::Model({pair_input}, {}); }, {"empty", __FILE__}));
  CHECK(throws<InvalidArgument>([] { return nn::Sequential({{-2}}, {}); }, {"[-2]"}));
  CHECK(throws<InvalidArgument>([] { return model_of([](const Tensor&, Mode) { return Tensor(); }); },
                                {"output 0"}));

  Variable written(tensor(0));
  CHECK(throws<InvalidArgument>([&] { return nn::Sequential(pair_input, {nn::Dense(3, 1, rng)}); },
                                {"Dense", "[2, 2]", __FILE__}));
  written.assign(1);
  CHECK(near(written, {1}));
}

TEST_CASE("a Sequential takes a tensor, or a list as any model does") {
  const nn::Sequential model = noisy_block(Rng(1));
  const Tensor x = Rng(2).normal({4, 2});
  CHECK(same(model({x})[0], model(x)));
  CHECK(same(model(Tensors{x})[0], model(Variable(x))));
  CHECK(throws<InvalidArgument>([&] { return model({x, x}); }, {"got 2", __FILE__}));
}

TEST_CASE("loading a model's state is all or nothing") {
  nn::Sequential model = noisy_block(Rng(1));
  const NamedTensors before = model.state();
  const NamedTensors other = noisy_block(Rng(2)).state();
  NamedTensors bad = other;
  bad.erase("batch_norm/beta");
  bad["dense/bias"] = zeros({3});
  bad["dropout/generator"] = zeros({2});
  bad["stranger"] = zeros({});
  CHECK(throws<InvalidArgument>([&] { model.load_state(bad); }, {"batch_norm/beta", "dense/bias",
                                                                 "dropout/generator", "stranger", __FILE__}));
  check_state_is(model, before);

  model.load_state(other);
  check_state_is(model, other);
  model.variables()[0].assign_add(1);
  model(ones({2, 2}), Mode::training);
  check_state_is(noisy_block(Rng(2)), other);
}

TEST_CASE("threads share a model in inference") {
  const nn::Sequential model = noisy_block(Rng(1));
  const Tensor x = Rng(2).normal({4, 2});
  const Function run = [&](const Tensor& y) { return model(y); };
  Tensors slopes(4);
  std::vector<std::thread> threads;
  threads.reserve(slopes.size());
  for (Tensor& result : slopes) {
    threads.emplace_back([&] {
      for (int i = 0; i < 20; ++i) result = slope(run, x);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Tensor& result : slopes) CHECK(same(result, slope(run, x)));
}

TEST_CASE("a summary counts what is shared once") {
  Rng rng(1);
  const nn::Dense head(2, 12, rng, {.name = "head"});
  const nn::Sequential block = noisy_block(rng);
  const Variable gain(ones({12}));
  const nn::Model model = model_of(
      [=](const Tensor& x, Mode mode) {
        const Tensor y = head(block(x, mode));
        return (y + head(x)) * gain;
      },
      "net");
  CHECK(model.summary() ==
        "name      kind      output shape  parameters\n"
        "model     Model     [batch, 2]            14\n"
        "head      Dense     [batch, 12]           36\n"
        "variable  Variable  [12]                  12\n"
        "net: 62 parameters, 58 trainable, 4 non-trainable\n");
}
