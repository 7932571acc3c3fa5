// The products' tiles, blocks and bands, at sizes on both sides of each edge.
#include "support/checks.h"

namespace {

// Dense, transposed, or with gaps between the rows.
Tensor laid_out(const Tensor& x, DType dtype, int layout) {
  if (layout == 0) return cast(x, dtype);
  if (layout == 1) return transpose(cast(transpose(x), dtype));
  return slice(cast(pad(x, {{0, 0}, {2, 3}}), dtype), 1, 2, x.dim(1) + 2);
}

// Small whole numbers, so that every order of summation gives the same result.
void check_product(Rng& rng, std::int64_t m, std::int64_t n, std::int64_t k) {
  const Tensor a = rng.integers({m, k}, -4, 5);
  const Tensor b = rng.integers({k, n}, -4, 5);
  const Tensor expected = matmul(a, b);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (int layouts = 0; layouts < 9; ++layouts) {
      const Tensor product = matmul(laid_out(a, dtype, layouts / 3), laid_out(b, dtype, layouts % 3));
      if (all(equal(product, cast(expected, dtype))).item<bool>()) continue;
      FAIL("m " << m << ", n " << n << ", k " << k << ", " << dtype << ", layouts " << layouts);
    }
  }
  SUCCEED();
}

}  // namespace

TEST_CASE("float products match integer ones for every edge of a tile", "[product]") {
  Rng rng(1);
  for (std::int64_t m = 1; m <= 14; ++m) {
    for (const std::int64_t n : {1, 2, 4, 5, 8, 9, 16, 17, 24, 32, 35, 48, 63, 64, 80, 131})
      check_product(rng, m, n, 1 + (m * n) % 19);
  }
}

TEST_CASE("float products match integer ones across blocks and threads", "[product]") {
  const ThreadCount threads(GENERATE(1, 3));
  Rng rng(2);
  check_product(rng, 7, 19, 1001);
  check_product(rng, 55, 531, 323);
  check_product(rng, 50, 112, 650);
  check_product(rng, 1203, 21, 50);
  check_product(rng, 1, 1100, 700);
  check_product(rng, 1100, 1, 700);
}

TEST_CASE("a product that is large enough for oneDNN is right", "[product]") {
  Rng rng(3);
  const Tensor a = cast(rng.integers({520, 515}, -4, 5), DType::float32);
  const Tensor b = cast(rng.integers({510, 515}, -4, 5), DType::float32);
  const Tensor in_halves =
      concat({matmul(slice(a, 0, 0, 260), transpose(b)), matmul(slice(a, 0, 260, 520), transpose(b))}, 0);
  CHECK(all(equal(matmul(a, transpose(b)), in_halves)).item<bool>());
}

TEST_CASE("a large 16-bit factor is read in place, on either side", "[product]") {
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  const std::int64_t few = GENERATE(1, 3, 20);
  Rng rng(5);
  const Tensor weights = rng.integers({701, 1003}, -2, 3), x = rng.integers({1003, few}, -2, 3);
  const Tensor expected = cast(matmul(weights, x), dtype), narrow = cast(x, dtype);
  for (const int layout : {0, 1, 2}) {
    const ThreadCount threads(1 + layout % 2);
    const Tensor w = laid_out(weights, dtype, layout);
    CHECK(extra_bytes([&] {
            CHECK(same(matmul(w, narrow), expected));
            CHECK(same(matmul(transpose(narrow), transpose(w)), transpose(expected)));
          }) < 3 * static_cast<std::size_t>(w.size()));
  }
}

TEST_CASE("the gradient of a large transposed weight lies as the weight does", "[product]") {
  Rng rng(6);
  const Tensor x = cast(rng.integers({3, 130}, -4, 5), DType::float32);
  const Variable w(cast(rng.integers({1301, 130}, -4, 5), DType::float32));
  GradientTape tape;
  tape.watch(x);
  const Tensor y = matmul(x, transpose(w));
  const Tensor gradient = tape.gradient(sum(square(y)), w);
  CHECK(same(gradient, matmul(transpose(2 * y), x)));
  CHECK(extra_bytes([&] { reshape(gradient, {-1}); }) == 0);
}

TEST_CASE("batches of products are shared between threads", "[product]") {
  const ThreadCount threads(3);
  Rng rng(4);
  const Tensor a = rng.integers({7, 50, 60}, -4, 5);
  const Tensor b = rng.integers({7, 60, 70}, -4, 5);
  CHECK(same(matmul(cast(a, DType::float32), cast(b, DType::float32)), cast(matmul(a, b), DType::float32)));
}
