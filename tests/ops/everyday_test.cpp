// Remainders, searches, losses and draws, at the points that the op table does not reach.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/layouts.h"

TEST_CASE("floor_divide and mod follow NumPy for every sign, and never trap") {
  for (const DType dtype : {DType::int32, DType::int64, DType::float16, DType::float64}) {
    const Tensor a = cast(tensor({7, -7, 7, -7, 6, -6}), dtype),
                 b = cast(tensor({3, 3, -3, -3, -3, 3}), dtype);
    CHECK(near(floor_divide(a, b), {2, -3, -3, 2, -2, -2}, 0));
    CHECK(near(mod(a, b), {1, 2, -2, -1, 0, 0}, 0));
  }
  const Tensor lowest = tensor<std::int64_t>(INT64_MIN);
  CHECK(floor_divide(lowest, -1).item<std::int64_t>() == INT64_MIN);
  CHECK(mod(lowest, -1).item<std::int64_t>() == 0);
  CHECK(mod(lowest, INT64_MAX).item<std::int64_t>() == INT64_MAX - 1);
  CHECK(near(floor_divide(tensor<std::uint8_t>(255), 255), {1}));
  // floor(1 / 0.1) would be 10, which does not go with a remainder of almost 0.1.
  CHECK(near(floor_divide(tensor<double>(1), 0.1), {9}, 0));
  CHECK(near(mod(tensor<double>(1e300), 7), {std::fmod(1e300, 7)}, 0));
  CHECK(same_bits(mod(tensor({6, -6}), tensor({-3, 3})), tensor({-0.0, 0.0})));
  CHECK(near(mod(tensor({1, 1, -1}), tensor({0, infinity, infinity})), {not_a_number, 1, infinity}));
  CHECK(near(floor_divide(tensor({1, 0, -1}), tensor({0, 0, infinity})), {infinity, not_a_number, -1}));
}

TEST_CASE("an integer divided by 0 throws, and loses nothing") {
  Tensor a = tensor<int>({4, 5});
  CHECK(throws<InvalidArgument>([&] { return mod(std::move(a), tensor<int>({2, 0})); },
                                {"mod", "by 0", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return floor_divide(a, 0); }, {"by 0"}));
  CHECK(throws<InvalidArgument>([&] { return floor_divide(3, a - 4); }, {"by 0"}));
  CHECK(near(a, {4, 5}));
}

TEST_CASE("the smooth functions are right at their extremes") {
  const Tensor far = tensor({-infinity, -1e30, -50, 0, 50, 1e30, infinity});
  CHECK(near(log_sigmoid(far), {-infinity, -1e30, -50, -std::numbers::ln2, 0, 0, 0}));
  CHECK(near(log_sigmoid(tensor(50)) * 1e22, {-1.9287498}));
  CHECK(near(gelu_tanh(far), {0, 0, 0, 0, 50, 1e30, infinity}));
  CHECK(near(slope(gelu_tanh, far), {0, 0, 0, 0.5, 1, 1, 1}));
  CHECK(near(slope(tape::asinh, tensor(1e30)) * 1e30, {1}));
  CHECK(near(slope(tape::acosh, tensor(1e30)) * 1e30, {1}));
  CHECK(near(log2(tensor({8, 0x1p-140})), {3, -140}, 0));
  CHECK(near(hypot(tensor({3e30, 3e-30}), tensor({4e30, 4e-30})) * tensor({1e-30, 1e30}), {5, 5}));
  CHECK(near(slope([](const Tensor& x) { return hypot(x, 0); }, tensor({0, -2e38})), {0, -1}));
  const Tensor leg = full({1}, 60000, DType::float16);
  CHECK(cast(slope([&](const Tensor& x) { return hypot(x, 60000); }, leg), DType::float32).item<float>() ==
        0.70703125F);
  const Tensor a = tensor({-infinity, -infinity, 1000, infinity}), b = tensor({-infinity, 2, 1000, infinity});
  CHECK(near(logaddexp(a, b), {-infinity, 2, 1000 + std::numbers::ln2, infinity}));
  CHECK(near(slope([&](const Tensor& x) { return logaddexp(a, x); }, b), {0, 1, 0.5, 0.5}));
  CHECK(near(hessian([](const Tensor& x) { return logaddexp(x, 1); }, tensor(1)), {0.25}));
}

TEST_CASE("rms_norm matches a plain formula on long rows, and takes values whose squares overflow",
          "[table]") {
  Rng rng(1);
  const Tensor x = transpose(rng.normal({1301, 3}, DType::float64)) + 2,
               weights = rng.normal({3, 1301}, DType::float64);
  const Function plain = [&](const Tensor& v) {
    return v * rsqrt(mean(square(v), -1, true) + 1e-6) * weights;
  };
  const Function fused = [&](const Tensor& v) { return rms_norm(v, weights); };
  CHECK(same(fused(x), plain(x), 1e-13));
  CHECK(same(slope(fused, x), slope(plain, x), 1e-12));
  CHECK(near(rms_norm(tensor({3e38, -3e38}), 2), {2, -2}));
  CHECK(near(rms_norm(zeros({2}), 2), {0, 0}));
}

TEST_CASE("searchsorted and unique agree with the standard library", "[table]") {
  Rng rng(2);
  for (const int width : {0, 1, 2, 7, 64, 1001}) {
    const Tensor sorted = sort(rng.integers({width}, -20, 20)),
                 sought = with_gaps(rng.integers({3, 50}, -22, 22));
    Values row = sorted.to_vector<double>(), lower, upper;
    for (const double value : sought.to_vector<double>()) {
      lower.push_back(static_cast<double>(std::ranges::lower_bound(row, value) - row.begin()));
      upper.push_back(static_cast<double>(std::ranges::upper_bound(row, value) - row.begin()));
    }
    CHECK(near(searchsorted(sorted, sought), lower, 0));
    CHECK(near(searchsorted(broadcast_to(sorted, {3, width}), sought, {.after_equals = true}), upper, 0));

    const Tensor shuffled = gather(sorted, rng.permutation(width));
    const auto [values, inverse, counts] = unique(shuffled);
    row.erase(std::unique(row.begin(), row.end()), row.end());
    CHECK(near(values, row, 0));
    CHECK(same(gather(values, inverse), shuffled));
    CHECK(same(counts, segment_sum(ones_like(inverse), inverse, row.size())));
  }
  const Tensor odd = tensor({not_a_number, 0.0, 1, -0.0, not_a_number, 1});
  CHECK(near(unique(odd).values, {0, 1, not_a_number}));
  CHECK(near(slope([](const Tensor& x) { return unique(x).values; }, odd), {1, 1, 1, 0, 0, 0}));
  CHECK(near(searchsorted(sort(odd), tensor({infinity, not_a_number})), {4, 4}));
  CHECK(
      throws<InvalidArgument>([] { return searchsorted(ones({2, 3}), ones({3, 3})); }, {"[2, 3]", "[3, 3]"}));
}

TEST_CASE("nonzero and the triangles at their edges") {
  CHECK(nonzero(tensor(3)).shape() == Shape{1, 0});
  CHECK(nonzero(zeros({2, 2})).shape() == Shape{0, 2});
  CHECK(near(nonzero(transpose(tensor({{0.0, not_a_number}, {2, -0.0}}))), {0, 1, 1, 0}));
  const Tensor x = full({2, 1, 2}, infinity);
  CHECK(same(tril(x, INT64_MAX), x));
  CHECK(same(triu(x, INT64_MIN), x));
  CHECK(near(triu(x, 1), {0, infinity, 0, infinity}));
}

TEST_CASE("an ignored class has no loss and no gradient, whatever its logits are") {
  const Tensor logits = tensor({{1, 2}, {not_a_number, infinity}});
  const Function loss = [](const Tensor& x) {
    return cross_entropy(x, tensor<int>({1, -100}), {.label_smoothing = 0.2, .ignored_class = -100});
  };
  const Function plain = [](const Tensor& x) { return softmax_cross_entropy(x, tensor({0.1, 0.9})); };
  CHECK(same(loss(logits), stack({plain(logits[0]), tensor(0)}), 1e-6));
  CHECK(same(slope(loss, logits), stack({slope(plain, logits[0]), zeros({2})}), 1e-6));
  CHECK(same(cross_entropy(logits[0], tensor({0, 1}), {.label_smoothing = 0.2}), plain(logits[0]), 1e-6));
  CHECK(throws<InvalidArgument>([&] { return cross_entropy(logits, 0, {.label_smoothing = 1.5}); },
                                {"label_smoothing"}));
  CHECK(throws<InvalidArgument>([&] { return cross_entropy(logits, logits, {.ignored_class = 0}); },
                                {"class ids"}));
}

TEST_CASE("bernoulli and categorical draw with their probabilities") {
  Rng rng(3);
  constexpr int count = 40000;
  const auto share = [](const Tensor& flags) { return mean(cast(flags, DType::float64), 0); };
  CHECK(near(share(rng.bernoulli({count}, 0.25)), {0.25}, 0.04));
  const Tensor by_column = share(rng.bernoulli({count, 3}, tensor({0, 0.6, 1})));
  CHECK(near(by_column(indexing::Range(0, 3, 2)), {0, 1}, 0));
  CHECK(near(by_column[1], {0.6}, 0.02));

  const Tensor logits = log(tensor({{0, 1, 0, 3, 0}, {2, 0, 1, 0, 1}})) + 500;
  const Tensor frequencies = share(one_hot(transpose(rng.categorical(logits, count)), 5));
  CHECK(near(frequencies, {0, 0.25, 0, 0.75, 0, 0.5, 0, 0.25, 0, 0.25}, 0.015));
  CHECK(same(frequencies == 0, logits == -infinity));
  CHECK(rng.categorical(cast(logits[0], DType::bfloat16)).shape() == Shape{});
  CHECK(rng.categorical(zeros({0, 3})).shape() == Shape{0});
}

TEST_CASE("a draw that is refused leaves its generator alone") {
  Rng rng(4);
  const Tensor before = rng.state();
  for (const double bad : {-0.1, 1.1, not_a_number}) {
    CHECK(throws<InvalidArgument>([&] { return rng.bernoulli({2}, bad); }, {"[0, 1]", __FILE__}));
    CHECK(throws<InvalidArgument>([&] { return rng.bernoulli({2}, tensor({0.5, bad})); }, {"[0, 1]"}));
  }
  for (const double bad : {-infinity, infinity, not_a_number})
    CHECK(
        throws<InvalidArgument>([&] { return rng.categorical(full({2}, bad)); }, {"finite logit", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return rng.categorical(zeros({2, 0})); }, {"no class"}));
  CHECK(throws<InvalidArgument>([&] { return rng.bernoulli({2}, ones({3})); }, {"[3]"}));
  CHECK(same(rng.state(), before));
}

TEST_CASE("an empty result costs nothing, however long its other axes are") {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  CHECK(tril(zeros({0, huge})).shape() == Shape{0, huge});
  CHECK(resize2d(zeros({0, 2, 2, 1}), {huge, 1}).shape() == Shape{0, huge, 1, 1});
  CHECK(near(slope([](const Tensor& x) { return resize2d(x, {0, 3}); }, ones({1, 1, 2, 1})), {0, 0}));
}
