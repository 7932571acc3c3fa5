// A few cases past the usual thresholds, with odd layouts.
#include "support/checks.h"

TEST_CASE("a large matrix plus its transpose") {
  constexpr std::size_t n = 2100;
  const Tensor x = Rng(1).uniform({n, n});
  const auto in = x.to_vector<float>(), out = (x + transpose(x)).to_vector<float>();
  int wrong = 0;
  for (std::size_t i = 0; i < n * n; ++i) wrong += out[i] != in[i] + in[i % n * n + i / n] ? 1 : 0;
  CHECK(wrong == 0);
}

TEST_CASE("relu of a large batch of images, seen as NCHW") {
  const Tensor x = Rng(1).uniform({21, 28, 28, 256}, -1, 1);
  CHECK(relu(transpose(x, {0, 3, 1, 2})).to_vector<float>() ==
        transpose(relu(x), {0, 3, 1, 2}).to_vector<float>());
}

TEST_CASE("a bfloat16 output layer with a vocabulary of odd size") {
  const Tensor ids = cast(arange(0, 50257), DType::float32);
  const Tensor last_digit = ids - 10 * floor(ids / 10);
  const Tensor table = cast(expand_dims(last_digit, 1) * ones({128}), DType::bfloat16);
  CHECK(same(cast(matmul(ones({128}, DType::bfloat16), transpose(table)), DType::float32), 128 * last_digit));
}

TEST_CASE("a dot product of twenty million elements") {
  CHECK(near(matmul(full({20'000'000}, 0.1), ones({20'000'000})), {2e6}, 1e-5));
}
