// Outputs of 16 MiB and more are written past the caches. Each half of one is not, and so serves as the
// reference.
#include "support/checks.h"

namespace {

void check_against_halves(const Tensor& x, const Function& op) {
  const Tensor whole = op(x);
  const std::int64_t middle = x.dim(0) / 2;
  for (const auto& [first, last] : {std::pair{std::int64_t{0}, middle}, std::pair{middle, x.dim(0)}})
    CHECK(all(equal(slice(whole, 0, first, last), op(slice(x, 0, first, last)))).item<bool>());
}

}  // namespace

TEST_CASE("streamed outputs are right where rows do not start at a cache line") {
  const ThreadCount threads(GENERATE(1, 3));
  const Tensor x = reshape(cast(arange(0, 4201 * 1001), DType::float32), {4201, 1001});
  const Tensor bias = x[5];
  check_against_halves(x, [](const Tensor& v) { return v + v; });
  check_against_halves(x, [&](const Tensor& v) { return v * bias; });
  check_against_halves(x, [](const Tensor& v) { return where(v > 70000, v, -1); });
  check_against_halves(
      x, [](const Tensor& v) { return concat({v, slice(v, 1, 3, 200), slice(v, 1, 0, 1)}, 1); });
  check_against_halves(x, [](const Tensor& v) { return pad(v, {{0, 0}, {3, 130}}); });
}
