// Users' own layers.
#include <tape/nn.h>

#include "support/checks.h"

namespace {

// Lets a test add members from outside.
struct OpenModule : nn::Module {
  explicit OpenModule(const nn::LayerOptions& options = {}) : Module(options) {}
  using Module::add_generator;
  using Module::add_layer;
  using Module::add_variable;
};

struct NoisyBlock : nn::Module {
  nn::Dense dense;
  Variable gain, calls;
  std::shared_ptr<Rng> noise;

  NoisyBlock(Rng& rng, const nn::LayerOptions& options = {})
      : Module(options),
        dense(add_layer("dense", nn::Dense(3, 3, rng))),
        gain(add_variable("gain", ones({3}))),
        calls(add_variable("unused_buffer", zeros({}), false)),
        noise(add_generator("noise", rng)) {}
  Tensor operator()(const Tensor& x, nn::Mode mode) const {
    return dense(x * gain) + (mode == nn::Mode::training ? noise->normal({3}) : zeros({3}));
  }
};

struct TwoBlocks : nn::Module {
  NoisyBlock first, second;

  explicit TwoBlocks(Rng& rng)
      : first(add_layer("first", NoisyBlock(rng))), second(add_layer("second", NoisyBlock(rng))) {}
  Tensor operator()(const Tensor& x) const {
    return second(first(x, nn::Mode::inference), nn::Mode::inference);
  }
};

using Names = std::vector<std::string>;

Names state_names(const nn::Layer& layer) {
  Names names;
  for (const auto& entry : layer.state()) names.push_back(entry.first);
  return names;
}

Names block_names(const std::string& prefix) {
  return {prefix + "dense/bias", prefix + "dense/kernel", prefix + "gain", prefix + "noise",
          prefix + "unused_buffer"};
}

}  // namespace

TEST_CASE("a module lists, saves and loads what was added, and its copies share it") {
  Rng rng(1);
  const NoisyBlock block(rng);
  NoisyBlock other(rng);
  CHECK(state_names(block) == block_names(""));
  CHECK(block.variables()[2].is(block.gain));
  CHECK(block.trainable_variables().size() == 3);
  nn::Layer(other).load_state(block.state());
  const Tensor x = ones({2, 3});
  CHECK(same(other(x, nn::Mode::training), block(x, nn::Mode::training)));
}

TEST_CASE("a shared member is listed once, under its first name") {
  Rng rng(1);
  OpenModule module;
  const nn::Dense dense = module.add_layer("a", nn::Dense(2, 2, rng));
  module.add_layer("b", dense);
  CHECK(module.add_variable("tied", dense.variables()[0]).is(dense.variables()[0]));
  CHECK(state_names(module) == Names{"a/bias", "a/kernel"});
}

TEST_CASE("freezing nests, and reaches what is added later") {
  OpenModule outer, inner;
  outer.add_layer("inner", inner);
  const Variable early = inner.add_variable("early", ones({1}));
  outer.set_trainable(false);
  inner.set_trainable(false);
  const Variable late = inner.add_variable("late", ones({1}));
  CHECK(state_names(outer) == Names{"inner/early", "inner/late"});
  outer.set_trainable(true);
  CHECK(outer.trainable_variables().empty());
  inner.set_trainable(true);
  CHECK((early.trainable() && late.trainable()));
}

TEST_CASE("a bad member is refused with the caller's line, and changes nothing") {
  Rng rng(1);
  OpenModule module, holder;
  module.add_layer("a", nn::Dense(2, 2, rng));
  holder.add_layer("part", module);
  holder.add_variable("part/b", ones({1}));
  const Tensor position = rng.state();
  CHECK(throws<InvalidArgument>([&] { return module.add_variable("a", ones({1})); },
                                {"'a'", "twice", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return module.add_variable("a/bias", ones({1})); },
                                {"'a/bias'", "twice"}));
  CHECK(throws<InvalidArgument>([&] { return module.add_variable("b", ones({1})); }, {"'part/b'", "twice"}));
  CHECK(throws<InvalidArgument>([&] { return module.add_generator("a", rng); }, {"twice"}));
  CHECK(throws<InvalidArgument>([&] { return module.add_variable("", ones({1})); }, {"name"}));
  CHECK(throws<InvalidArgument>([&] { return module.add_variable("c", Tensor()); }, {"undefined", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return module.add_layer("self", module); }, {"holds this module"}));
  CHECK(throws<InvalidArgument>([&] { return module.add_layer("parent", holder); },
                                {"holds this module", __FILE__}));
  CHECK(state_names(module) == Names{"a/bias", "a/kernel"});
  CHECK(same(rng.state(), position));
}

TEST_CASE("a model lists a module as one member, as a step or in a function") {
  Rng rng(1);
  const NoisyBlock block(rng, {.name = "block"});
  const Tensor position = block.noise->state();
  const nn::Sequential steps({{3}}, {block, relu, block});
  nn::Model function({nn::Input{{3}}},
                     [=](const Tensors& in, nn::Mode mode) { return Tensors{block(in[0], mode)}; });
  CHECK(state_names(steps) == block_names("block/"));
  CHECK(state_names(function) == block_names("block/"));
  CHECK(mentions(steps.summary(), {"block  Module  [batch, 3]"}));
  CHECK(same(block.noise->state(), position));
  CHECK(!same(steps(ones({1, 3}), nn::Mode::training), steps(ones({1, 3}))));
  function.set_trainable(false);
  CHECK(steps.trainable_variables().empty());
}

TEST_CASE("a model takes the outermost module of which it uses all the weights") {
  Rng rng(1);
  const TwoBlocks both(rng);
  const auto of = [](const Function& f) {
    return nn::Model({nn::Input{{3}}}, [=](const Tensors& in, nn::Mode) { return Tensors{f(in[0])}; });
  };
  CHECK(of(both).state().contains("module/second/gain"));
  CHECK(state_names(nn::Sequential({{3}}, {both})) == state_names(of(both)));
  CHECK(state_names(of([&](const Tensor& x) { return both.second(x, nn::Mode::inference); })) ==
        block_names("module/"));
  CHECK(state_names(of(both.first.dense)) == Names{"dense/bias", "dense/kernel"});
}

TEST_CASE("a module around a model's steps, or around one layer, does not change its names") {
  Rng rng(1);
  const TwoBlocks both(rng);
  CHECK(nn::Sequential({{3}}, {both.first, both.second}).state().contains("module_1/gain"));
  OpenModule wrapper({.name = "wrapper"});
  wrapper.add_layer("both", both);
  wrapper.add_variable("buffer", zeros({}), false);
  const nn::Model function({nn::Input{{3}}},
                           [=](const Tensors& in, nn::Mode) { return Tensors{both(in[0])}; });
  CHECK(state_names(function) == state_names(nn::Sequential({{3}}, {both})));
}

TEST_CASE("a module may hold a model that reuses its earlier members") {
  Rng rng(1);
  OpenModule module;
  const nn::Dense a = module.add_layer("a", nn::Dense(3, 3, rng, {.bias = false}));
  const nn::Dense b = module.add_layer("b", nn::Dense(3, 3, rng, {.bias = false}));
  module.add_layer("function", nn::Model({nn::Input{{3}}},
                                         [=](const Tensors& in, nn::Mode) { return Tensors{b(a(in[0]))}; }));
  module.add_layer("steps", nn::Sequential({{3}}, {a, b, nn::Dense(3, 1, rng, {.bias = false})}));
  CHECK(state_names(module) == Names{"a/kernel", "b/kernel", "steps/dense_2/kernel"});
}

TEST_CASE("a model saves the generator of a module that it uses in part") {
  Rng rng(1);
  const NoisyBlock block(rng, {.name = "block"});
  nn::Sequential model({{3}}, {[=](const Tensor& x) { return x * block.gain + block.noise->normal({3}); }});
  CHECK(state_names(model) == Names{"block/gain", "block/noise"});
  const NamedTensors saved = model.state();
  const Tensor first = model(ones({1, 3}));
  model.load_state(saved);
  CHECK(same(model(ones({1, 3})), first));
}

TEST_CASE("a class that adds to a stock layer is one member") {
  struct LowRank : nn::Dense {
    Variable down = add_variable("down", ones({3, 1}));
    nn::Dense up;
    explicit LowRank(Rng& rng) : Dense(3, 3, rng), up(add_layer("up", Dense(1, 3, rng, {.bias = false}))) {}
    Tensor operator()(const Tensor& x) const {
      const Tensor update = up(matmul(x, down));
      return Dense::operator()(x) + update;
    }
  };
  Rng rng(1);
  const LowRank layer(rng);
  const Names names = {"dense/bias", "dense/down", "dense/kernel", "dense/up/kernel"};
  CHECK(state_names(nn::Sequential({{3}}, {layer})) == names);
  CHECK(state_names(nn::Sequential({{3}}, {[=](const Tensor& x) { return layer(x); }})) == names);
}

TEST_CASE("a model is built with the example of an extent, and then takes any") {
  Rng rng(1);
  const nn::Conv1d frames(1, 2, 400, rng);
  CHECK(throws<InvalidArgument>([&] { return nn::Sequential({{nn::any_extent, 1}}, {frames}); },
                                {"256", "any_extent_like", __FILE__}));
  const nn::Sequential model({{nn::any_extent_like(400), 1}}, {frames});
  CHECK(model(ones({1, 410, 1})).shape() == Shape{1, 11, 2});
  CHECK(throws<InvalidArgument>([] { return nn::any_extent_like(0); }, {"example", __FILE__}));
}

TEST_CASE("a model takes any extent where it is told to") {
  Rng rng(1);
  const nn::Sequential model({{nn::any_extent, 2}}, {nn::Conv1d(2, 4, 9, rng), nn::Gru(4, 3, rng)});
  CHECK(model(ones({2, 9, 2})).shape() == Shape{2, 1, 3});
  CHECK(model(ones({1, 40, 2})).shape() == Shape{1, 32, 3});
  CHECK(mentions(model.summary(), {"[batch, 8, 3]", "any_extent of 16"}));
  CHECK(throws<InvalidArgument>([&] { return model(ones({2, 9, 3})); }, {"[2, 9, 3]", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return model(ones({2, 2})); }, {"[2, 2]"}));
  const nn::Embedding positions(3, 2, rng);
  const auto placed = [=](const Tensor& x) { return x + positions(arange(0, x.dim(1))); };
  CHECK(nn::Sequential({{nn::any_extent, 2}}, {placed})(ones({1, 3, 2})).dim(1) == 3);
  CHECK(throws<InvalidArgument>([&] { return nn::Sequential({{nn::any_extent, 2}}, {nn::Dense(5, 1, rng)}); },
                                {"[2, 4, 2]"}));
}

TEST_CASE("part of a state loads, and the report says what was left out") {
  Rng rng(1);
  NoisyBlock block(rng);
  const NamedTensors before = block.state();
  CHECK(throws<InvalidArgument>(
      [&] { return block.load_partial_state({{"gain", zeros({3})}, {"dense/bias", ones({4})}}); },
      {"dense/bias", "[4]", __FILE__}));
  CHECK(near(block.gain, {1, 1, 1}));
  const nn::LoadReport report =
      block.load_partial_state({{"gain", zeros({3})}, {"noise", Rng(9).state()}, {"head", ones({1})}});
  CHECK(report.missing == Names{"dense/bias", "dense/kernel", "unused_buffer"});
  CHECK(report.unused == Names{"head"});
  CHECK(near(block.gain, {0, 0, 0}));
  CHECK(same(block.noise->state(), Rng(9).state()));
  CHECK(same(block.state().at("dense/kernel"), before.at("dense/kernel")));
}
