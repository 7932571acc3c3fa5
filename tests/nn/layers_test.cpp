#include <tape/nn.h>

#include <cmath>
#include <sstream>

#include "support/checks.h"

namespace {

using nn::Mode;
const nn::LayerOptions precise{.dtype = DType::float64};

// So that zero biases and unit scales hide nothing.
void randomize(const nn::Layer& layer, Rng& rng) {
  for (Variable& variable : layer.trainable_variables())
    variable.assign(rng.normal(variable.shape(), variable.dtype()));
}

double largest(const Tensor& x) { return max(abs(x)).item<double>(); }

std::string layout(const nn::Layer& layer) {
  std::ostringstream text;
  for (const Variable& variable : layer.variables()) text << variable.name() << variable.shape();
  return text.str();
}

}  // namespace

TEST_CASE("layers have Keras' variables") {
  Rng rng(1);
  CHECK(layout(nn::Dense(2, 3, rng, {.name = "head"})) == "head/kernel[2, 3]head/bias[3]");
  CHECK(layout(nn::Conv2d(2, 3, {4, 5}, rng)) == "conv2d/kernel[4, 5, 2, 3]conv2d/bias[3]");
  CHECK(layout(nn::Embedding(2, 3, rng)) == "embedding/embeddings[2, 3]");
  CHECK(layout(nn::LayerNorm(2)) == "layer_norm/gamma[2]layer_norm/beta[2]");
  CHECK(layout(nn::BatchNorm(2, {.name = "n"})) == "n/gamma[2]n/beta[2]n/moving_mean[2]n/moving_variance[2]");
  CHECK(layout(nn::Lstm(2, 3, rng)) == "lstm/kernel[2, 12]lstm/recurrent_kernel[3, 12]lstm/bias[12]");
  CHECK(layout(nn::MultiHeadAttention(6, 2, rng, {.name = "a"})) ==
        "a/query/kernel[6, 2, 3]a/query/bias[2, 3]a/key/kernel[6, 2, 3]a/key/bias[2, 3]"
        "a/value/kernel[6, 2, 3]a/value/bias[2, 3]a/output/kernel[2, 3, 6]a/output/bias[6]");
  CHECK(nn::Dropout(0.5, rng).variables().empty());
}

TEST_CASE("layers start as Keras' do") {
  Rng rng(1);
  const auto check_uniform = [](const nn::Layer& layer, double limit) {
    const Tensor unit = layer.variables()[0] / limit;
    CHECK(largest(unit) <= 1);
    CHECK(near(stack({mean(unit), variance(unit)}), {0, 1.0 / 3}, 0.03));
  };
  check_uniform(nn::Dense(100, 50, rng), std::sqrt(6.0 / 150));
  check_uniform(nn::Conv2d(20, 30, 3, rng), std::sqrt(6.0 / (9 * 50)));
  check_uniform(nn::Embedding(100, 50, rng), 0.05);
  check_uniform(nn::Lstm(100, 20, rng), std::sqrt(6.0 / 180));
  CHECK(near(nn::Dense(1, 2, rng).variables()[1], {0, 0}));

  const Tensor recurrent = nn::Lstm(1, 9, rng, precise).variables()[1];
  CHECK(same(matmul(recurrent, transpose(recurrent)), eye(9, DType::float64), 1e-12));
  CHECK(near(nn::Lstm(1, 2, rng).variables()[2], {0, 0, 1, 1, 0, 0, 0, 0}));
}

TEST_CASE("the plain layers are their ops") {
  Rng rng(2);
  const Tensor x = rng.normal({2, 5, 5, 3});
  const nn::Dense dense(3, 4, rng);
  const nn::Conv2d conv(3, 4, 2, rng, {.strides = 2, .padding = Padding::same});
  const nn::LayerNorm norm(3);
  const nn::Embedding embedding(5, 2, rng);
  for (const nn::Layer& layer : std::vector<nn::Layer>{dense, conv, norm}) randomize(layer, rng);
  CHECK(same(dense(x), matmul(x, dense.variables()[0]) + dense.variables()[1], 1e-5));
  CHECK(same(conv(x), conv2d(x, conv.variables()[0], {2, Padding::same}) + conv.variables()[1], 1e-5));
  CHECK(same(norm(x), layer_norm(x, norm.variables()[0], norm.variables()[1])));
  CHECK(same(embedding(tensor<int>({{4, 0}}))[0][0], embedding.variables()[0].value()[4]));
}

TEST_CASE("Lstm is the plain recurrence") {
  Rng rng(3);
  const nn::Lstm lstm(3, 2, rng, precise);
  randomize(lstm, rng);
  const Variables w = lstm.variables();
  const Tensor x = rng.normal({2, 4, 3}, DType::float64);
  const Tensor outputs = lstm(x);
  for (int row = 0; row < 2; ++row) {
    Values h(2);
    Values c(2);
    for (int t = 0; t < 4; ++t) {
      const Values z = (matmul(x[row][t], w[0]) + matmul(from_span(h, {2}), w[1]) + w[2]).to_vector<double>();
      const auto gate = [&](std::size_t i) { return 1 / (1 + std::exp(-z[i])); };
      for (std::size_t i = 0; i < 2; ++i) {
        c[i] = gate(2 + i) * c[i] + gate(i) * std::tanh(z[4 + i]);
        h[i] = gate(6 + i) * std::tanh(c[i]);
      }
      CHECK(near(outputs[row][t], h, 1e-12));
    }
  }
  CHECK_NOTHROW(check_gradients([&](const Tensors& in) { return Tensors{lstm(in[0])}; }, {x}));
  CHECK(lstm(zeros({2, 0, 3}, DType::float64)).shape() == Shape{2, 0, 2});
  CHECK(lstm(zeros({0, 4, 3}, DType::float64)).shape() == Shape{0, 4, 2});
}

TEST_CASE("MultiHeadAttention is Keras' sum over heads, with a mask for each example") {
  Rng rng(4);
  const nn::MultiHeadAttention attend(6, 2, rng, precise);
  randomize(attend, rng);
  const Variables w = attend.variables();
  const Tensor x = rng.normal({2, 3, 6}, DType::float64);
  const auto expected = [&](const Tensor& allowed) {
    const auto project = [&](std::size_t i) { return einsum("btf,fhd->bthd", {x, w[i]}) + w[i + 1]; };
    const Tensor scores = einsum("bqhd,bkhd->hbqk", {project(0), project(2)}) / std::sqrt(3.0);
    const Tensor mixed = einsum("hbqk,bkhd->bqhd", {softmax(where(allowed, scores, -infinity)), project(4)});
    return einsum("bqhd,hdf->bqf", {mixed, w[6]}) + w[7];
  };
  const Tensor padding = tensor<bool>({{{1, 1, 0}}, {{1, 0, 1}}});
  CHECK(same(attend(x), expected(tensor<bool>(1)), 1e-10));
  CHECK(same(attend(x, {.mask = padding}), expected(padding), 1e-10));
  CHECK(same(attend(x, {.mask = expand_dims(padding, 1)}), expected(padding), 1e-10));
  CHECK(same(attend(x, {.causal = true}), expected(expand_dims(arange(0, 3), 1) >= arange(0, 3)), 1e-10));
  CHECK(attend(zeros({0, 3, 6}, DType::float64)).shape() == Shape{0, 3, 6});
}

TEST_CASE("BatchNorm learns from a batch in training, and only then") {
  Rng rng(5);
  nn::BatchNorm norm(3, precise);
  randomize(norm, rng);
  const Variables w = norm.variables();
  const Tensor x = rng.normal({4, 2, 3}, DType::float64) * 3 + 5;
  const Tensor center = mean(x, {0, 1});
  const Tensor spread = variance(x, {0, 1});
  CHECK(same(norm(x, Mode::training), (x - center) / sqrt(spread + 1e-3) * w[0] + w[1], 1e-12));

  const Tensor inferred = (x - w[2]) / sqrt(w[3] + 1e-3) * w[0] + w[1];
  CHECK(same(norm(x, Mode::inference), inferred, 1e-12));
  CHECK(norm(zeros({0, 3}, DType::float64), Mode::training).shape() == Shape{0, 3});
  norm.set_trainable(false);
  CHECK(same(norm(x, Mode::training), inferred, 1e-12));
  CHECK(same(w[2], 0.01 * center, 1e-12));
  CHECK(same(w[3], 0.99 + 0.01 * spread, 1e-12));

  norm.set_trainable(true);
  CHECK(norm.non_trainable_variables().size() == 2);
  CHECK_NOTHROW(check_gradients([&](const Tensors& in) { return Tensors{norm(in[0], Mode::training)}; }, {x},
                                {.order = 2}));
}

TEST_CASE("BatchNorm is accurate far from zero, and in 16 bits") {
  const Tensor x = tensor({{-1}, {1}});
  CHECK(near(nn::BatchNorm(1)(x + 1e6, Mode::training), {-1, 1}, 1e-3));
  const nn::BatchNorm narrow(1, {.dtype = DType::float16});
  CHECK(same(narrow(cast(x * 1000, DType::float16), Mode::training), cast(x, DType::float16)));
  CHECK(near(narrow.variables()[3], {10000.99}));
}

TEST_CASE("Dropout owns a split of the generator") {
  Rng rng(6);
  Rng twin = rng;
  Rng own = twin.split();
  nn::Dropout drop(0.25, rng);
  CHECK(same(rng.state(), twin.state()));
  const Tensor x = ones({50});
  const NamedTensors start = drop.state();
  CHECK(same(drop(x, Mode::inference), x));
  const Tensor first = drop(x, Mode::training);
  CHECK(same(first, dropout(x, 0.25, own)));
  CHECK(!same(drop(x, Mode::training), first));
  drop.load_state(start);
  CHECK(same(drop(x, Mode::training), first));
}

TEST_CASE("every layer runs in 16 bits") {
  Rng rng(7);
  const nn::LayerOptions narrow{.dtype = DType::bfloat16};
  const Tensor x = nn::Embedding(3, 4, rng, narrow)(tensor<int>({{0, 1, 2}}));
  const Tensor y = nn::MultiHeadAttention(4, 2, rng, narrow)(nn::Lstm(4, 4, rng, narrow)(x));
  const Tensor z = nn::Conv2d(4, 2, 1, rng, {}, narrow)(expand_dims(nn::LayerNorm(4, narrow)(y), 0));
  CHECK(nn::Dense(2, 1, rng, narrow)(z).dtype() == DType::bfloat16);
}

TEST_CASE("a layer's errors name it and the caller's line") {
  Rng rng(8);
  const auto refused = [](auto action, std::vector<std::string> words) {
    words.emplace_back(__FILE__);
    return throws<InvalidArgument>(action, words);
  };
  CHECK(refused([&] { return nn::Dense(3, 4, rng)(ones({2, 5})); }, {"Dense", "[2, 5]", "[3, 4]"}));
  CHECK(refused([&] { return nn::Dense(3, 4, rng)(ones({3}, DType::int32)); }, {"int32", "cast"}));
  CHECK(refused([&] { return nn::Conv2d(2, 4, 1, rng)(ones({1, 3, 3, 4})); }, {"Conv2d", "[1, 3, 3, 4]"}));
  CHECK(refused([&] { return nn::BatchNorm(1)(ones({2, 3}), Mode::training); }, {"BatchNorm", "[2, 3]"}));
  CHECK(refused([&] { return nn::LayerNorm(1)(ones({2, 3})); }, {"LayerNorm"}));
  CHECK(refused([&] { return nn::Lstm(3, 2, rng)(ones({2, 3})); }, {"[batch, time, features]"}));
  CHECK(
      throws<IndexError>([&] { return nn::Embedding(3, 2, rng)(tensor<int>(3)); }, {"Embedding", __FILE__}));

  const Tensor before = rng.state();
  CHECK(refused([&] { return nn::Dense(0, 4, rng); }, {"Dense", "in is 0"}));
  CHECK(refused([&] { return nn::Dense(1, 4, rng, {.dtype = DType::int32}); }, {"int32"}));
  CHECK(refused([&] { return nn::Conv2d(1, 4, {3, 0}, rng); }, {"window"}));
  CHECK(refused([&] { return nn::Dropout(1, rng); }, {"rate"}));
  CHECK(refused([&] { return nn::Lstm(1, INT64_MAX, rng); }, {"Lstm"}));
  CHECK(refused([&] { return nn::MultiHeadAttention(5, 2, rng); }, {"5 features", "2 heads"}));
  CHECK(same(rng.state(), before));
}
