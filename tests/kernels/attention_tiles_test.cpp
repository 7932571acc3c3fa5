// Attention's tiles, bands and stripes, against plain loops.
#include <tape/compile.h>
#include <tape/functional.h>

#include <cmath>
#include <random>

#include "kernels/hard_conditions.h"
#include "ops/layouts.h"

namespace {

// On [batch, heads, positions, features], where any axis of the inputs but the features may broadcast.
class AttentionByLoops {
 public:
  AttentionByLoops(const Tensors& inputs, const AttentionOptions& options, const Tensor& seed)
      : options_(options), seed_(seed), mask_(options.mask) {
    for (const Tensor& x : inputs) inputs_.emplace_back(x);
    for (const Tensor& x : inputs) results_.emplace_back(zeros_like(x));
    results_.emplace_back(zeros_like(seed));
    for (batch_ = 0; batch_ < seed.dim(0); ++batch_) {
      for (head_ = 0; head_ < seed.dim(1); ++head_) {
        for (std::int64_t i = 0; i < seed.dim(2); ++i) add_query(i);
      }
    }
  }
  // The gradient of each input, and then the result.
  const Values& operator[](std::size_t i) const { return results_[i].values; }

 private:
  struct Array {
    explicit Array(const Tensor& x)
        : shape(x.defined() ? x.shape() : Shape()), values(x.defined() ? x.to_vector<double>() : Values()) {}
    Shape shape;
    Values values;
  };

  double& at(Array& x, std::int64_t row, std::int64_t column) const {
    const std::int64_t matrix = batch_ % x.shape[0] * x.shape[1] + head_ / (seed_.shape[1] / x.shape[1]);
    return x.values[(matrix * x.shape[2] + row % x.shape[2]) * x.shape[3] + column % x.shape[3]];
  }
  double dot(Array& a, std::int64_t i, Array& b, std::int64_t j) const {
    double sum = 0;
    for (std::int64_t f = 0; f < a.shape[3]; ++f) sum += at(a, i, f) * at(b, j, f);
    return sum;
  }
  void add_row(Array& to, std::int64_t i, double factor, Array& from, std::int64_t j) const {
    for (std::int64_t f = 0; f < to.shape[3]; ++f) at(to, i, f) += factor * at(from, j, f);
  }

  void add_query(std::int64_t i) {
    Array &q = inputs_[0], &k = inputs_[1], &v = inputs_[2], &out = results_.back();
    const double scale = options_.scale.value_or(1 / std::sqrt(q.shape[3]));
    const bool biased = inputs_.size() > 3;
    Values weights(k.shape[2]);
    double total = 0;
    for (std::int64_t j = 0; j < k.shape[2]; ++j) {
      if ((options_.causal && j > i + options_.causal_offset) ||
          (options_.mask.defined() && at(mask_, i, j) == 0))
        continue;
      total += weights[j] = std::exp(scale * dot(q, i, k, j) + (biased ? at(inputs_[3], i, j) : 0));
    }
    if (total == 0) return;
    for (std::int64_t j = 0; j < k.shape[2]; ++j) add_row(out, i, weights[j] /= total, v, j);
    const double mean = dot(seed_, i, out, i);
    for (std::int64_t j = 0; j < k.shape[2]; ++j) {
      const double slope = weights[j] * (dot(seed_, i, v, j) - mean);
      add_row(results_[0], i, scale * slope, k, j);
      add_row(results_[1], j, scale * slope, q, i);
      add_row(results_[2], j, weights[j], seed_, i);
      if (biased) at(results_[3], i, j) += slope;
    }
  }

  const AttentionOptions& options_;
  Array seed_, mask_;
  std::vector<Array> inputs_, results_;
  std::int64_t batch_ = 0, head_ = 0;
};

// The gradients of the inputs from `first_watched` on, and then the result.
Tensors attend_and_pull_back(const Tensors& x, AttentionOptions options, const Tensor& seed,
                             std::ptrdiff_t first_watched = 0) {
  const Tensors watched(x.begin() + first_watched, x.end());
  GradientTape tape;
  tape.watch(watched);
  if (x.size() > 3) options.bias = x[3];
  const Tensor y = attention(x[0], x[1], x[2], options);
  Tensors results = tape.gradient(y, watched, {{seed}});
  results.push_back(y);
  return results;
}

void check_random_attention(unsigned seed, std::int64_t least_positions, std::int64_t spread) {
  std::mt19937 random(seed);
  Rng rng(seed);
  const auto up_to = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(random() % most); };
  const auto or_one = [&](std::int64_t extent) { return up_to(3) == 1 ? 1 : extent; };
  const std::int64_t batch = up_to(3), shared = up_to(2), heads = shared * up_to(2);
  const std::int64_t queries = or_one(least_positions + up_to(spread) - 1),
                     keys = least_positions + up_to(spread) - 1;
  const std::int64_t features = up_to(spread / 2 + 2), width = up_to(spread / 2 + 2);
  const DType dtype = float_dtypes[seed % 4];
  const auto laid_out = [&](const Tensor& x) { return layouts[random() % layouts.size()](x); };
  const auto of_scores = [&] { return Shape{or_one(batch), or_one(heads), or_one(queries), or_one(keys)}; };
  Tensors x;
  for (const Shape& shape :
       {Shape{or_one(batch), heads, queries, features}, Shape{batch, shared, keys, features},
        Shape{or_one(batch), or_one(shared), keys, width}})
    x.push_back(laid_out(rng.normal(shape, dtype)));
  if (up_to(2) == 1) x.push_back(laid_out(rng.normal(of_scores(), dtype)));
  AttentionOptions options{.causal = up_to(2) == 1};
  if (options.causal && up_to(2) == 1) options.causal_offset = up_to(keys) - up_to(queries);
  if (up_to(3) == 1) options.scale = 0.3;
  if (up_to(2) == 1) options.mask = laid_out(rng.uniform(of_scores()) < (up_to(2) == 1 ? 0.1 : 0.8));
  const Tensor cotangent = laid_out(rng.normal({batch, heads, queries, width}, dtype));
  const std::ptrdiff_t first_watched = up_to(3) == 1 ? up_to(std::ssize(x) - 1) : 0;

  const AttentionByLoops expected(x, options, cotangent);
  const Tensors actual = attend_and_pull_back(x, options, cotangent, first_watched);
  const double tolerance = std::array{2e-3, 1e-2, 3e-5, 1e-12}[seed % 4];
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(seed, i, first_watched);
    // Some gradients cancel to 0, so the errors are taken against at least 1.
    const Tensor wanted = from_span(expected[i + first_watched], actual[i].shape());
    CHECK(max(abs(cast(actual[i], DType::float64) - wanted) / maximum(abs(wanted), 1)).item<double>() <
          tolerance);
  }
}

}  // namespace

TEST_CASE("attention and its gradients equal plain loops, in tiles of any size") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    const ThreadCount threads(1 + static_cast<int>(seed % 3));
    const WithThresholds scope(shrunk_thresholds(seed / 4));
    check_random_attention(seed, 1, seed % 5 == 0 ? 40 : 12);
  }
}

TEST_CASE("attention equals plain loops across the usual tiles") {
  const ThreadCount threads(3);
  for (unsigned seed = 200; seed < 204; ++seed) check_random_attention(seed, 257, 4);
}

TEST_CASE("NaN behind a mask reaches nothing, in any tile") {
  const WithThresholds scope(shrunk_thresholds(GENERATE(0, 1, 3)));
  const DType dtype = GENERATE(DType::float32, DType::bfloat16);
  Rng rng(1);
  const Tensor real = rng.uniform({2, 1, 19, 1}) < 0.6;
  const Tensor clean = rng.normal({2, 2, 19, 3}, dtype), seed = rng.normal({2, 2, 19, 3}, dtype);
  const AttentionOptions options{logical_and(real, transpose(real, {0, 1, 3, 2})), true};
  const Tensor dirty = where(real, clean, GENERATE(not_a_number, infinity));
  const Tensors expected = attend_and_pull_back({clean, clean + 0, clean * 1}, options, seed);
  const Tensors actual = attend_and_pull_back({dirty, dirty + 0, dirty * 1}, options, seed);
  for (std::size_t i = 0; i < actual.size(); ++i)
    CHECK(same(actual[i], expected[i], dtype == DType::float32 ? 1e-5 : 1e-2));
}

TEST_CASE("attention's memory is linear in the length, also compiled and under vmap") {
  const WithThresholds scope([] {
    detail::Thresholds small = detail::usual_thresholds;
    small.attention_tile_queries = small.attention_tile_keys = 32;
    small.device_band_scores = 1 << 13;
    return small;
  }());
  const Function gradient =
      grad([](const Tensor& x) { return sum(square(attention(x, x, x, {.causal = true}))); });
  const Tensor x = Rng(1).normal({1, 512, 2});
  const std::size_t scores = sizeof(float) * 512 * 512;
  CHECK(extra_bytes([&] { gradient(x); }) < scores / 4);
  CHECK(extra_bytes([&] { compile(gradient)(x); }) < scores / 4);
  CHECK(extra_bytes([&] { vmap(gradient)(x); }) < scores / 4);
}

TEST_CASE("keys that a batch or a vmap shares get one gradient") {
  Rng rng(1);
  const Tensor queries = rng.normal({300, 2, 16}), keys = rng.normal({100, 16});
  const Function batched = [&](const Tensor& k) { return attention(queries, k, k); };
  const Function mapped = [&](const Tensor& k) {
    return vmap([&](const Tensor& q) { return attention(q, k, k); })(queries);
  };
  CHECK(same(slope(mapped, keys), slope(batched, keys), 1e-4));
  const std::size_t for_each_entry = sizeof(float) * 300 * 100 * 16;
  CHECK(extra_bytes([&] { slope(batched, keys); }) < for_each_entry / 2);
  CHECK(extra_bytes([&] { slope(mapped, keys); }) < for_each_entry / 2);
}

TEST_CASE("the gradients of attention do not drift over many queries") {
  constexpr std::int64_t count = 60'000;
  const Tensors x = {ones({count, 1}), zeros({65, 1}), reshape(linspace(0.1, 0.7, 65), {65, 1}), zeros({65})};
  const Tensors many = attend_and_pull_back(x, {}, ones({count, 1}), 1);
  const Tensors one = attend_and_pull_back({ones({1, 1}), x[1], x[2], x[3]}, {}, ones({1, 1}), 1);
  // A GPU keeps one running sum over thousands of terms.
  const double tolerance = default_device() == Device::cpu() ? 1e-5 : 3e-4;
  for (std::size_t i = 0; i < 3; ++i) CHECK(same(many[i] / count, one[i], tolerance));
}

TEST_CASE("scores that fit only once they are scaled are finite") {
  const Tensor x = full({65, 64}, 3e18);
  CHECK(near(attention(x, x, ones({65, 1})), Values(65, 1), 1e-5));
}
