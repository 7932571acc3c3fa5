// Lengths and magnitudes at which a careless sum or intermediate would lose the answer.
#include <tape/nn.h>

#include <algorithm>
#include <cmath>

#include "ops/layouts.h"

namespace {

constexpr std::array half_dtypes = {DType::float16, DType::bfloat16};

// Relative to each expected value, however small.
Verdict close_to(const Tensor& actual, const Values& expected, double tolerance = 1e-5) {
  const Tensor ratios = cast(reshape(actual, {-1}), DType::float64) / from_span(expected, {expected.size()});
  return near(ratios, Values(ratios.size(), 1), tolerance);
}

Tensor tangent_of(const Function& function, const Tensor& x, const Tensor& direction) {
  return jvp(function, x, direction).second;
}

}  // namespace

TEST_CASE("long products do not drift, whatever their shape", "[accuracy]") {
  constexpr std::int64_t k = 400'001;
  for (const DType dtype : {DType::float32, DType::float64}) {
    const double tolerance = dtype == DType::float32 ? 1e-4 : 2e-13;
    const double expected = k * full({}, 0.1, dtype).item<double>();
    for (const auto& [m, n] : {std::pair{1, 1}, {1, 3}, {3, 1}, {2, 5}, {17, 16}}) {
      CAPTURE(dtype, m, n);
      const Tensor a = full({m, k}, 0.1, dtype), b = ones({k, n}, dtype);
      CHECK(close_to(matmul(a, b), {expected}, tolerance));
      if (m < 16) CHECK(close_to(matmul(column_major(a), column_major(b)), {expected}, tolerance));
    }
    const Tensor rows = full({4, k}, 0.1, dtype);
    CHECK(close_to(einsum("bi,bi->b", {rows, ones_like(rows)}), {expected}, tolerance));
  }
}

TEST_CASE("a filter's gradient does not drift, over many images, rows or columns", "[accuracy]") {
  for (const Shape& image : {Shape{400, 32, 32, 4}, Shape{1, 640, 640, 4}, Shape{1, 2, 204'800, 4}}) {
    const auto convolve = [&](const Tensor& w) { return conv2d(full(image, 0.1), w); };
    CHECK(close_to(slope(convolve, ones({1, 1, 4, 8})), {40960}, 1e-4));
  }
  CHECK(close_to(conv2d(full({1, 320, 320, 4}, 0.1), ones({320, 320, 4, 2})), {40960}, 1e-4));
}

TEST_CASE("one long segment does not drift among many short ones", "[accuracy]") {
  constexpr std::int64_t count = 100'000;
  const Tensor ids = concat({zeros({count}, DType::int64), arange(1, 1000)}, 0);
  for (const DType dtype : {DType::float32, DType::float64}) {
    const double tolerance = dtype == DType::float32 ? 2e-7 : 4e-16;
    const Tensor x = full({ids.size()}, 0.1, dtype);
    const auto tenth = x[0].item<double>();
    for (const std::int64_t segments : {2000, 1'000'000}) {
      CHECK(close_to(slice(segment_sum(x, ids, segments), 0, 0, 2), {count * tenth, tenth}, tolerance));
      CHECK(close_to(segment_mean(x, ids, segments)[0], {tenth}, tolerance));
      const auto look_up = [&](const Tensor& table) { return gather(table, ids) * x; };
      CHECK(close_to(slope(look_up, zeros({segments}, dtype))[0], {count * tenth}, tolerance));
    }
    const auto extend = [&](const Tensor& v) { return pad(v, {{0, count - 1}}, PadMode::edge) * x[0]; };
    CHECK(close_to(slope(extend, zeros({1}, dtype)), {count * tenth}, tolerance));
    CHECK(near(segment_sum(x / 0, ids, 1000)[0], {infinity}));
  }
}

TEST_CASE("the terms of a 16-bit gradient are rounded once, in any order", "[accuracy]") {
  for (const DType dtype : half_dtypes) {
    const std::vector<Function> terms = {
        [&](const Tensor& v) { return -5000 * sum(cast(v, DType::float32)); },
        [&](const Tensor& v) { return sum(gather(transpose(v), zeros({3001}, DType::int64))); },
        [&](const Tensor& v) { return sum(v * ones({2051, 1}, dtype)); },
        [&](const Tensor& v) { return sum(matmul(ones({1, 1}, dtype), v)); },
        [&](const Tensor& v) { return sum(v[0]); }};
    std::array order = {0, 1, 2, 3, 4};
    do {
      const auto total = [&](const Tensor& v) {
        Tensor result = tensor(0);
        for (const int i : order) result += cast(terms[i](v), DType::float32);
        return result;
      };
      CHECK(near(slope(total, ones({1, 1}, dtype)), {54}, 0));
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST_CASE("the terms of a 16-bit broadcast or product neither vanish nor overflow one by one", "[accuracy]") {
  const auto half = [](const Tensor& x) { return cast(x, DType::float16); };
  const Tensor small = half(full({8192}, 0x1p-13)), one = half(ones({1, 1})), large = half(tensor({{300}}));
  CHECK(near(vjp([&](const Tensor& scale) { return small * scale; }, one[0], small).second, {0x1p-13}, 0));
  const auto cancelling = [&](const Tensor& w) { return matmul(large, w) + linear(-large, w, 0); };
  CHECK(near(vjp(cancelling, one, large).second, {0}, 0));
  const auto through_float64 = [](const Tensor& x) {
    return cast(x, DType::float64) * 100001 - cast(x, DType::float64) * 1e5;
  };
  CHECK(near(slope(through_float64, one), {1}, 0));
}

TEST_CASE("the gradient of a long window does not drift", "[accuracy]") {
  constexpr std::int64_t taps = 2500;
  const Tensor tenths = full({1, 1, taps, 1}, 0.1, DType::float32);
  const auto pool = [](const Tensor& x) { return avg_pool2d(x, {{1, taps}, 1}); };
  CHECK(close_to(max(vjp(pool, zeros({1, 1, 2 * taps - 1, 1}), tenths).second), {0.1}, 1e-6));
  CHECK(close_to(max(conv2d_transpose(tenths, ones({1, taps, 1, 1}))), {250}, 1e-6));
}

TEST_CASE("a number beside a 16-bit tensor keeps its range and precision", "[accuracy]") {
  const auto half = [](double value) { return full({1}, value, DType::float16); };
  CHECK(same(half(0.25) * 131072, half(32768)));
  CHECK(same(1e5 - half(60000), half(40000)));
  CHECK(same(half(1024) / 131072, half(0x1p-7)));
  CHECK(same(half(32768) * 0x1p-30, half(0x1p-15)));
  CHECK(same(pow(half(1000), 1.3), half(std::pow(1000, 1.3))));
  CHECK(same(full({1}, -256, DType::bfloat16) + 257, ones({1}, DType::bfloat16)));
  CHECK(same(vjp([](const Tensor& x) { return x * 131072; }, half(0), half(0.25)).second, half(32768)));
  CHECK(same(linear(half(-30000), reshape(half(2), {1, 1}), 1e5), half(40000)));
  CHECK(same(layer_norm(half(3), 1e6, 1), half(1)));
  CHECK(same(mean_squared_error(half(2048)[0], 2049), half(1)[0]));
  CHECK(throws<InvalidArgument>([&] { return half(1) * tensor(2); }, {"do not mix"}));
  // Third derivatives, with the number on either side, against float32.
  const Function mixed = [](const Tensor& x) {
    return sum(0.3 / x + pow(x, 1.7) * 0.1 + pow(1.1, x) + atan2(0.3, x) - sigmoid_cross_entropy(x[0], 0.3));
  };
  const Function third = grad(grad(grad([&](const Tensor& x) { return mixed(expand_dims(x, 0)); })));
  CHECK(same(third(half(0.5)[0]), cast(third(tensor(0.5)), DType::float16), 1e-2));
  Variable total(half(-60000));
  total.assign_add(1e5);
  CHECK(same(total.value(), half(40000)));
}

TEST_CASE("a derivative that fits is not lost on the way", "[accuracy]") {
  const auto check_both_modes = [](const Function& function, const Tensor& x, double factor,
                                   double expected) {
    const Tensor weight = full({}, factor, x.dtype());
    CHECK(close_to(vjp(function, x, weight).second, {expected}));
    CHECK(close_to(tangent_of(function, x, weight), {expected}));
  };
  const auto power = [](double exponent) { return [=](const Tensor& x) { return pow(x, exponent); }; };
  check_both_modes(rsqrt, tensor(1e-30), 1e-20, -5e24);
  check_both_modes(rsqrt, tensor(1e36), 1e30, -5e-25);
  check_both_modes(power(-0.5), tensor(1e-30), 1e-20, -5e24);
  check_both_modes(power(-2), tensor(-1e-15), 1e-20, 2e25);
  check_both_modes(power(-1), tensor(-1e25), 1e30, -1e-20);
  check_both_modes(power(-0.5), tensor<double>(1e-300), 1e-200, -5e249);
  check_both_modes([](const Tensor& e) { return pow(1024, e); }, tensor(12.75), 0x1p-100,
                   std::pow(2, 27.5) * std::log(1024));
  check_both_modes(square, tensor(3e38), 1e-10, 6e28);
  check_both_modes(tape::atan, tensor(1e25), 1e30, 1e-20);
  check_both_modes([](const Tensor& x) { return 1e30 / x; }, tensor(1e10), 1e20, -1e30);
  check_both_modes([](const Tensor& x) { return 1e-35 / x; }, tensor(1e-15), 1e-30, -1e-35);

  const Tensor tiny = tensor({3e-15, 4e-15});
  CHECK(close_to(slope([](const Tensor& x) { return (x * rsqrt(sum(square(x))))[0]; }, tiny),
                 {1.28e14, -9.6e13}));
  CHECK(close_to(slope([](const Tensor& x) { return (x / norm(x))[0]; }, tiny * 1e-15), {1.28e29, -9.6e28}));
  const Tensor mixed = tensor({1e30, 1e30, 1e-30, 1e-25, 1e-20});
  CHECK(close_to(slope([](const Tensor& x) { return prod(x); }, mixed)[2], {1e15}));
  CHECK(close_to(slope([](const Tensor& x) { return cumprod(x, 0)[-1]; }, tensor({1e-30, 1, 1e30, 1e30}))[1],
                 {1e30}));
}

TEST_CASE("the losses of a clear winner keep their relative accuracy", "[accuracy]") {
  for (const auto& [dtype, lead] :
       {std::pair{DType::float32, 18}, {DType::float32, 60}, {DType::float64, 100}}) {
    const double tail = std::exp(-lead);
    const Tensor logits = cast(tensor({0, lead, 0}), dtype), label = cast(tensor({0, 1, 0}), dtype);
    for (const Function& loss :
         std::vector<Function>{[](const Tensor& x) { return -log_softmax(x)[1]; },
                               [](const Tensor& x) { return softmax_cross_entropy(x, 1); },
                               [&](const Tensor& x) { return softmax_cross_entropy(x, label); }}) {
      CHECK(close_to(loss(logits), {2 * tail}));
      CHECK(close_to(slope(loss, logits), {tail, -2 * tail, tail}));
      CHECK(close_to(tangent_of(loss, logits, label), {-2 * tail}));
      CHECK(close_to(hvp(loss, logits, label), {-tail, 2 * tail, -tail}));
    }
    const auto binary = [&](const Tensor& x) { return sigmoid_cross_entropy(x, slice(label, 0, 0, 2)); };
    const Tensor scores = cast(tensor({-lead, lead}), dtype);
    CHECK(close_to(binary(scores), {tail, tail}));
    CHECK(close_to(slope(binary, scores), {tail, -tail}));
  }
}

TEST_CASE("BatchNorm is as careful as layer_norm", "[accuracy]") {
  const Tensor pattern = tensor({0, 1, 1, 0, 1, 3}), weights = tensor({1, -2, 4, 0, 3, 1});
  const auto by_batch = [&](const Tensor& x) {
    return squeeze(nn::BatchNorm(1)(expand_dims(x, 1), nn::Mode::training), 1) * weights;
  };
  const auto by_layer = [&](const Tensor& x) { return layer_norm(x, 1, 0, 1e-3) * weights; };
  for (const Tensor& x :
       {pattern + 1e7, pattern * 1e30, pattern * 1e38, pattern * 1e14 - 1e20, pattern * 0 + 1e30}) {
    CHECK(same(by_batch(x), by_layer(x), 1e-5));
    CHECK(same(slope(by_batch, x), slope(by_layer, x), 1e-5));
  }

  nn::BatchNorm trained(1);
  Variable moving_mean = trained.variables()[2];
  moving_mean.assign(1e7);
  CHECK(close_to(trained(tensor({{1e7 + 1}}), nn::Mode::inference), {1 / std::sqrt(1.001)}));
}

TEST_CASE("a weight decay below half an ulp a step still acts", "[accuracy]") {
  const auto trained = [](double decay) {
    Rng rng(1);
    const Variable w(full({1024}, 1.9));
    optim::Adam adam({w}, {.learning_rate = 1e-4, .weight_decay = decay});
    for (int step = 0; step < 200; ++step) adam.apply({rng.normal({1024})});
    return w.value();
  };
  CHECK(close_to(mean(trained(0) - trained(2.5e-4)), {200 * 1e-4 * 2.5e-4 * 1.9}, 0.05));
}
