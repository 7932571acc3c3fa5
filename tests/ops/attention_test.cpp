#include <tape/compile.h>
#include <tape/functional.h>

#include <cmath>

#include "kernels/hard_conditions.h"
#include "support/checks.h"

namespace {

// The test runs twice: with plain ops, and with the kernels that long sequences get.
WithThresholds either_way() {
  detail::Thresholds chosen = detail::thresholds;
  chosen.longest_plain_attention = GENERATE(64, 0);
  return WithThresholds(chosen);
}

// One batch, by plain loops.
Values attend_by_loops(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                       bool causal) {
  const Values q = query.to_vector<double>(), k = key.to_vector<double>(), v = value.to_vector<double>();
  const std::vector<bool> visible = mask.to_vector<bool>();
  const std::int64_t keys = key.dim(0), features = key.dim(1), width = value.dim(1);
  Values result(query.dim(0) * width);
  for (std::int64_t i = 0; i < query.dim(0); ++i) {
    double total = 0;
    for (std::int64_t j = 0; j < keys; ++j) {
      if (!visible[i * keys + j] || (causal && j > i)) continue;
      double score = 0;
      for (std::int64_t f = 0; f < features; ++f) score += q[i * features + f] * k[j * features + f];
      const double weight = std::exp(score / std::sqrt(features));
      total += weight;
      for (std::int64_t f = 0; f < width; ++f) result[i * width + f] += weight * v[j * width + f];
    }
    for (std::int64_t f = 0; f < width && total > 0; ++f) result[i * width + f] /= total;
  }
  return result;
}

}  // namespace

TEST_CASE("attention equals plain loops, with broadcast batches and masks") {
  const WithThresholds way = either_way();
  Rng rng(1);
  for (int trial = 0; trial < 40; ++trial) {
    const auto extents = rng.integers({4}, 1, 7).to_vector<std::int64_t>();
    const Tensor q = rng.normal({2, extents[0], extents[2]});
    const Tensor k = rng.normal({extents[1], extents[2]});
    const Tensor v = rng.normal({2, extents[1], extents[3]});
    const bool masked = trial % 2 == 0, causal = trial % 4 < 2;
    const Tensor mask = rng.uniform({2, extents[0], extents[1]}) < (masked ? 0.5 : 1);
    const Tensor y = attention(q, k, v, {masked ? mask : Tensor(), causal});
    REQUIRE(y.shape() == Shape{2, extents[0], extents[3]});
    for (const int b : {0, 1}) CHECK(near(y[b], attend_by_loops(q[b], k, v[b], mask[b], causal), 1e-5));
  }
}

TEST_CASE("attention has third derivatives, also with a row that sees nothing") {
  const WithThresholds way = either_way();
  Rng rng(2);
  const AttentionOptions options{tensor<bool>({{false, true}, {true, true}, {true, false}}), true};
  const Tensors inputs = {rng.normal({2, 3, 2}, DType::float64), rng.normal({2, 2}, DType::float64),
                          rng.normal({1, 2, 2}, DType::float64)};
  const auto attend = [&](const Tensors& x) { return Tensors{attention(x[0], x[1], x[2], options)}; };
  CHECK(near(attend(inputs)[0][1][0], {0, 0}, 0));
  CHECK_NOTHROW(check_gradients(attend, inputs, {.order = 3}));
}

TEST_CASE("what masked positions hold reaches no value and no derivative") {
  const WithThresholds way = either_way();
  const Tensor real = tensor<bool>({{true}, {false}, {true}});
  const Function padded = [&](const Tensor& x) {
    return attention(x, x, x, {logical_and(real, transpose(real))});
  };
  const Function loss = [&](const Tensor& x) { return sum(square(padded(x))); };
  const Tensor clean = Rng(3).normal({3, 2});
  for (const double garbage : {not_a_number, infinity, -infinity}) {
    const Tensor dirty = where(real, clean, garbage);
    CHECK(same(padded(dirty), padded(clean), 1e-6));
    CHECK(same(grad(loss)(dirty), grad(loss)(clean), 1e-6));
    CHECK(same(jvp(padded, dirty, dirty).second, jvp(padded, clean, clean).second, 1e-6));
    CHECK(same(hvp(loss, dirty, clean), hvp(loss, clean, clean), 1e-5));
  }
}

TEST_CASE("under a causal mask NaN reaches later positions only") {
  const WithThresholds way = either_way();
  const Tensor v = tensor<double>({{1}, {not_a_number}, {2}});
  const Tensor one = ones_like(v);
  CHECK(near(attention(one, one, v, {.causal = true}), {1, not_a_number, not_a_number}));
  CHECK(near(attention(one, v, one, {.causal = true}), {1, not_a_number, not_a_number}));
  const Function first_output = [](const Tensor& x) { return attention(x, x, x, {.causal = true})[0]; };
  CHECK(near(slope(first_output, v), {1, 0, 0}));
}

TEST_CASE("attention rounds 16-bit floats once, and takes empty tensors") {
  const WithThresholds way = either_way();
  const Tensor x = Rng(4).normal({5, 4}, DType::bfloat16);
  const Tensor wide = cast(x, DType::float32);
  CHECK(same(attention(x, x, x, {.causal = true}),
             cast(attention(wide, wide, wide, {.causal = true}), x.dtype())));
  for (const bool causal : {false, true}) {
    CHECK(same(attention(ones({2, 3}), ones({0, 3}), ones({0, 4}), {.causal = causal}), zeros({2, 4})));
    CHECK(attention(ones({0, 3}), ones({2, 3}), ones({2, 4}), {.causal = causal}).shape() == Shape{0, 4});
  }
  CHECK(near(attention(ones({1, 0}), ones({2, 0}), tensor({{1}, {3}})), {2}));
}

TEST_CASE("attention takes a cache, a bias, a scale and shared heads") {
  const WithThresholds way = either_way();
  const Tensor values = tensor({{1}, {2}, {3}});
  const auto attend = [&](const AttentionOptions& options) {
    return attention(ones({2, 1}), tensor({{0}, {0}, {1}}), values, options);
  };
  CHECK(near(attend({.causal = true, .scale = 0, .causal_offset = 1}), {1.5, 2}));
  CHECK(near(attend({.causal = true, .causal_offset = -1}), {0, 1}));
  CHECK(near(attend({.causal = true, .scale = std::log(2), .causal_offset = INT64_MAX}), {2.25, 2.25}));
  CHECK(near(attend({.causal = true, .causal_offset = INT64_MIN}), {0, 0}));
  CHECK(near(attend({.bias = tensor<float>({0, -infinity, -1})}), {2, 2}));
  CHECK(near(attention(ones({4, 1, 1}), ones({2, 1, 1}), tensor({{{5}}, {{7}}})), {5, 5, 7, 7}));
}

TEST_CASE("a huge bias on a whole row leaves its gradient right") {
  const WithThresholds way = either_way();
  const Function attend = [](const Tensor& v) {
    return attention(zeros({1, 1}), zeros({4, 1}), v, {.bias = full({4}, -1e30)});
  };
  CHECK(near(slope(attend, ones({4, 1})), {0.25, 0.25, 0.25, 0.25}));
}

TEST_CASE("attention with a bias and shared heads has third derivatives") {
  const WithThresholds way = either_way();
  Rng rng(5);
  const Tensors inputs = {rng.normal({4, 2, 2}, DType::float64), rng.normal({2, 3, 2}, DType::float64),
                          rng.normal({2, 3, 1}, DType::float64), rng.normal({4, 1, 3}, DType::float64)};
  const auto attend = [&](const Tensors& x) {
    return Tensors{
        attention(x[0], x[1], x[2], {.causal = true, .bias = x[3], .scale = -0.7, .causal_offset = 1})};
  };
  CHECK_NOTHROW(check_gradients(attend, inputs, {.order = 3}));
}

TEST_CASE("the gradient of a bias is the same under vmap and compile") {
  const WithThresholds way = either_way();
  Rng rng(6);
  const Tensor q = rng.normal({4, 3, 2}), k = rng.normal({2, 5, 2}), biases = rng.normal({3, 3, 5});
  const Function gradient = grad([&](const Tensor& b) { return sum(sin(attention(q, k, k, {.bias = b}))); });
  const Tensor expected = stack({gradient(biases[0]), gradient(biases[1]), gradient(biases[2])});
  CHECK(same(vmap(gradient)(biases), expected, 1e-5));
  CHECK(same(compile(gradient)(biases[1]), expected[1], 1e-5));
}

TEST_CASE("attention explains bad arguments") {
  const Tensor x = ones({2, 3, 4});
  const auto refuses = [&](const Tensor& key, const Tensor& value, const Tensor& mask, const char* words) {
    return throws<InvalidArgument>([&] { return attention(x, key, value, {mask}); },
                                   {"attention:", "attention_test.cpp", words});
  };
  CHECK(refuses(ones({4}), x, {}, "key [4]"));
  CHECK(refuses(ones({2, 3, 5}), x, {}, "as many features"));
  CHECK(refuses(x, ones({2, 5, 4}), {}, "as many positions"));
  CHECK(refuses(x, ones({3, 3, 4}), {}, "batches"));
  CHECK(refuses(x, cast(x, DType::float64), {}, "cast"));
  CHECK(refuses(x, x, ones({3, 3}), "boolean"));
  CHECK(refuses(x, x, ones({3, 4}, DType::boolean), "[2, 3, 3]"));
  const auto refuses_options = [&](const AttentionOptions& options, const char* words) {
    return throws<InvalidArgument>([&] { return attention(x, x, x, options); }, {"attention:", words});
  };
  CHECK(refuses_options({.bias = ones({3, 4})}, "a bias of shape [3, 4]"));
  CHECK(refuses_options({.bias = ones({3}, DType::float64)}, "cast"));
  CHECK(refuses_options({.scale = not_a_number}, "finite"));
  CHECK(refuses_options({.causal_offset = 1}, ".causal = true"));
  CHECK(throws<InvalidArgument>([] { return attention(ones({8, 1, 1}), ones({2, 1, 1}), ones({4, 1, 1})); },
                                {"heads"}));
}
