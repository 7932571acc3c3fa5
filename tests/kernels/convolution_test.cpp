#include "support/checks.h"

TEST_CASE("a convolution and its gradients are the same when threads share the batch") {
  const std::int64_t batch = GENERATE(6, 25);
  Rng rng(1);
  // Small whole numbers, so that every order of summation gives the same result.
  const auto whole = [&](const Shape& shape) { return cast(rng.integers(shape, -3, 4), DType::float32); };
  const Tensor images = whole({batch, 13, 11, 8});
  const Tensor filter = whole({3, 3, 8, 16});
  const Tensor seed = whole({batch, 13, 11, 16});
  const auto results_on = [&](int threads) {
    const ThreadCount scope(threads);
    GradientTape tape;
    tape.watch({images, filter});
    const Tensor result = conv2d(images, filter, {.padding = Padding::same});
    Tensors results = tape.gradient(result, {images, filter}, {.output_gradients = {seed}});
    results.push_back(result);
    return results;
  };
  const Tensors alone = results_on(1);
  const Tensors shared = results_on(3);
  for (std::size_t i = 0; i < alone.size(); ++i) CHECK(same(shared[i], alone[i]));
}

TEST_CASE("the image's gradient under strided windows that overlap equals a plain loop") {
  const ThreadCount threads(GENERATE(1, 2, 3));
  Rng rng(2);
  const Tensor filter = cast(rng.integers({3, 4, 5, 67}, -3, 4), DType::float32);
  const Tensor seed = cast(rng.integers({6, 11, 7, 67}, -3, 4), DType::float32);
  const Tensor images = zeros({6, 24, 22, 5});
  const std::vector<double> weights = filter.to_vector<double>(), seeds = seed.to_vector<double>();
  Values expected(images.size());
  for (int pixel = 0; pixel < 6 * 11 * 7; ++pixel) {
    for (int tap = 0; tap < 3 * 4; ++tap) {
      const int row = pixel / 77 * 24 + pixel / 7 % 11 * 2 + tap / 4, column = pixel % 7 * 3 + tap % 4;
      for (int i = 0; i < 5 * 67; ++i)
        expected[(row * 22 + column) * 5 + i / 67] += weights[tap * 5 * 67 + i] * seeds[pixel * 67 + i % 67];
    }
  }
  const auto convolve = [&](const Tensor& x) { return conv2d(x, filter, {.strides = {2, 3}}); };
  CHECK(near(vjp(convolve, images, seed).second, expected, 0));
}
