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
