// The layers' options, and the layers that carry a state or take a second input.
#include <tape/nn.h>

#include "support/checks.h"

namespace {

constexpr DType doubles = DType::float64;

template <class L>
L with_random_weights(L layer, Rng& rng) {
  for (Variable variable : layer.trainable_variables())
    variable.assign(rng.normal(variable.shape(), variable.dtype()));
  return layer;
}

// A layer without a bias must equal one whose bias is 0.
template <class Make, class... Rest>
void check_without_bias(Make make, const Shape& input, Rest... rest) {
  Rng rng(1);
  const auto bare = with_random_weights(make(rng, nn::LayerOptions{.bias = false}), rng);
  auto full = make(rng, nn::LayerOptions{});
  const nn::LoadReport report = full.load_partial_state(bare.state());
  CHECK((report.unused.empty() && !report.missing.empty()));
  NamedTensors zeroed;
  for (const std::string& name : report.missing) {
    CHECK((name.ends_with("bias") || name == "beta"));
    zeroed[name] = zeros_like(full.state().at(name));
  }
  full.load_partial_state(zeroed);
  const Tensor x = rng.normal(input);
  CHECK(same(bare(x, rest...), full(x, rest...)));
}

}  // namespace

TEST_CASE("layers can do without a bias") {
  using Options = const nn::LayerOptions&;
  check_without_bias([](Rng& rng, Options o) { return nn::Dense(4, 3, rng, o); }, {2, 4});
  check_without_bias([](Rng& rng, Options o) { return nn::Conv1d(4, 3, 2, rng, {}, o); }, {2, 5, 4});
  check_without_bias([](Rng& rng, Options o) { return nn::Conv2d(4, 3, 2, rng, {}, o); }, {2, 3, 3, 4});
  check_without_bias([](Rng& rng, Options o) { return nn::Lstm(4, 3, rng, o); }, {2, 5, 4});
  check_without_bias([](Rng& rng, Options o) { return nn::Gru(4, 3, rng, o); }, {2, 5, 4});
  check_without_bias([](Rng& rng, Options o) { return nn::MultiHeadAttention(4, 2, rng, o); }, {2, 5, 4});
  check_without_bias([](Rng&, Options o) { return nn::LayerNorm(4, o); }, {2, 4});
  check_without_bias([](Rng&, Options o) { return nn::GroupNorm(2, 4, o); }, {2, 3, 4});
  for (const nn::Mode mode : {nn::Mode::inference, nn::Mode::training})
    check_without_bias([](Rng&, Options o) { return nn::BatchNorm(4, o); }, {5, 4}, mode);
}

TEST_CASE("normalisations take an epsilon, and BatchNorm a momentum") {
  const Tensor x = tensor({{1, -1}});
  CHECK(near(nn::LayerNorm(2, {.epsilon = 3})(x), {0.5, -0.5}));
  CHECK(near(nn::RmsNorm(2, {.epsilon = 3})(x), {0.5, -0.5}));
  CHECK(near(nn::GroupNorm(1, 2, {.epsilon = 3})(x), {0.5, -0.5}));
  const nn::BatchNorm norm(1, {.epsilon = 3, .momentum = 0.75});
  CHECK(near(norm(transpose(x) + 4, nn::Mode::training), {0.5, -0.5}));
  CHECK(near(norm(tensor({{5}}), nn::Mode::inference), {2}));
}

TEST_CASE("a layer refuses a setting that it does not have") {
  Rng rng(1);
  const Tensor position = rng.state();
  CHECK(throws<InvalidArgument>([&] { return nn::Dense(1, 1, rng, {.momentum = 0.9}); },
                                {"Dense", "momentum", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return nn::Gru(1, 1, rng, {.epsilon = 1}); }, {"epsilon"}));
  CHECK(throws<InvalidArgument>([&] { return nn::Dropout(0.5, rng, {.bias = false}); }, {"bias"}));
  CHECK(throws<InvalidArgument>([&] { return nn::Conv1d(1, 1, 2, rng, {.pads = {{1, -1}}}); }, {"negative"}));
  CHECK(throws<InvalidArgument>([] { return nn::LayerNorm(1, {.epsilon = -1}); }, {"epsilon"}));
  CHECK(throws<InvalidArgument>([] { return nn::BatchNorm(1, {.momentum = 2}); }, {"momentum"}));
  CHECK(throws<InvalidArgument>([] { return nn::GroupNorm(2, 5); }, {"5 channels"}));
  CHECK(throws<InvalidArgument>([] { return nn::Sequential({{1}}, {relu}, {.bias = false}); }, {"bias"}));
  CHECK(same(rng.state(), position));
}

TEST_CASE("GroupNorm normalises each example's groups, also far from 0") {
  Rng rng(1);
  const auto norm = with_random_weights(nn::GroupNorm(2, 6, {.dtype = doubles}), rng);
  const Tensor x = rng.normal({2, 3, 5, 6}, doubles), grouped = reshape(x, {2, 15, 2, 3});
  const Tensor plain = (grouped - mean(grouped, {1, 3}, true)) / sqrt(variance(grouped, {1, 3}, true) + 1e-5);
  CHECK(same(norm(x), reshape(plain, x.shape()) * norm.variables()[0] + norm.variables()[1], 1e-12));
  CHECK(near(nn::GroupNorm(1, 2, {.epsilon = 0})(tensor({{1e7, 1e7 + 1}})), {-1, 1}));
  CHECK(norm(zeros({0, 4, 6}, doubles)).shape() == Shape{0, 4, 6});
}

TEST_CASE("Gru follows Keras' equations") {
  Rng rng(1);
  const auto gru = with_random_weights(nn::Gru(3, 2, rng, {.dtype = doubles}), rng);
  const NamedTensors w = gru.state();
  const Tensor x = rng.normal({2, 4, 3}, doubles);
  Tensor h = zeros({2, 2}, doubles);
  for (const Tensor& step : unstack(x, 1)) {
    const Tensors a = split(linear(step, w.at("kernel"), w.at("bias")[0]), 3, 1);
    const Tensors b = split(linear(h, w.at("recurrent_kernel"), w.at("bias")[1]), 3, 1);
    const Tensor z = sigmoid(a[0] + b[0]);
    h = z * h + (1 - z) * tanh(a[2] + sigmoid(a[1] + b[1]) * b[2]);
  }
  CHECK(same(gru(x)(indexing::Range(), -1), h, 1e-13));
  CHECK(same(gru.run(x).state, h, 1e-13));
}

TEST_CASE("a sequence in pieces gives what the whole gives, gradients included") {
  Rng rng(1);
  const nn::Lstm lstm(3, 2, rng, {.dtype = doubles});
  const nn::Gru gru(3, 2, rng, {.dtype = doubles});
  const Tensor x = rng.normal({2, 5, 3}, doubles);
  const auto check_pieces = [&](const auto& layer) {
    const Function in_pieces = [&](const Tensor& whole) {
      Tensors outputs;
      decltype(layer.run(whole).state) state;
      for (const Tensor& piece : split_sizes(whole, {2, 0, 3}, 1)) {
        const auto result = layer.run(piece, state);
        outputs.push_back(result.outputs);
        state = result.state;
      }
      return concat(outputs, 1);
    };
    CHECK(same(in_pieces(x), layer(x), 1e-14));
    CHECK(same(slope(in_pieces, x), slope(layer, x), 1e-13));
  };
  check_pieces(lstm);
  check_pieces(gru);
  CHECK(throws<InvalidArgument>([&] { return gru.run(x, zeros({1, 2}, doubles)); },
                                {"[1, 2]", "[2, 2]", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return lstm.run(x, {{}, zeros({2, 2})}); }, {"float32"}));
}

TEST_CASE("cross-attention is self-attention in which the queries see only the memory") {
  Rng rng(1);
  const auto layer = with_random_weights(nn::MultiHeadAttention(4, 2, rng, {.dtype = doubles}), rng);
  const Tensor x = rng.normal({2, 3, 4}, doubles), memory = rng.normal({2, 5, 4}, doubles);
  const Tensor joint = layer(concat({x, memory}, 1), {.mask = arange(0, 8) >= 4});
  CHECK(same(layer.cross(x, memory, {.mask = arange(0, 5) >= 1}), slice(joint, 1, 0, 3), 1e-12));
  CHECK(throws<InvalidArgument>([&] { return layer.cross(x, ones({3, 5, 4}, doubles)); },
                                {"[3, 5, 4]", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return layer.cross(x, ones({2, 5, 3}, doubles)); }, {"[2, 5, 3]"}));
}
