// Factors multiply back, on every path: odd shapes, layouts, batches and hard spectra.
#include "kernels/hard_conditions.h"
#include "linalg/matrices.h"

namespace {

// As a plain loop would make it, so that no product of the factorisations checks itself.
Tensor summed_product(const Tensor& a, const Tensor& b) {
  return sum(expand_dims(a, -1) * expand_dims(b, -3), -2);
}

void check_square_systems(const Tensor& noise, const Tensor& b, const Function& layout) {
  const std::int64_t n = noise.dim(-1);
  const Tensor unit = eye(n, noise.dtype());
  const Tensor definite = gram_of(noise) + n * unit;
  const Tensor lower = linalg::cholesky(layout(definite + noise - flipped(noise)));
  CHECK(same(lower, tril(lower)));
  CHECK(within_units(summed_product(lower, flipped(lower)), definite, units_for(noise)));

  const auto solves = [&](const Tensor& a, const Tensor& x) {
    const Tensor product = summed_product(a, x);
    return within_units(product, broadcast_to(b, product.shape()), 4 * units_for(a));
  };
  // Its rows must be swapped back.
  const Tensor shuffled = roll(noise + (4 + 3 * std::sqrt(n)) * unit, 1 + n / 3, -2);
  CHECK(solves(shuffled, linalg::solve(layout(shuffled), layout(b))));
  const Tensor through_rule = vjp([&](const Tensor& right) { return linalg::solve(layout(shuffled), right); },
                                  zeros_like(matmul(noise, b)), broadcast_to(b, matmul(noise, b).shape()))
                                  .second;
  CHECK(solves(flipped(shuffled), through_rule));
  const Tensor unread = where(tril(ones_like(unit)) > 0, lower, not_a_number);
  CHECK(solves(lower, linalg::solve_triangular(layout(unread), layout(b))));
  CHECK(solves(flipped(lower),
               linalg::solve_triangular(layout(flipped(unread)), layout(b), linalg::Triangle::upper)));
  CHECK(within_units(linalg::slogdet(layout(definite)).log_abs + 1,
                     2 * sum(log(linalg::diagonal(lower)), -1) + 1, units_for(noise)));
}

void check_everything(Rng& rng, std::int64_t batch, std::int64_t m, std::int64_t n, DType dtype,
                      const Function& layout) {
  INFO(batch << " of " << m << " x " << n << " in " << dtype);
  const Tensor a = layout(rng.normal({batch, m, n}, dtype));
  check_qr(a);
  check_svd(a);
  check_eigh(layout(rng.normal({batch, n, n}, dtype)));
  check_square_systems(rng.normal({batch, n, n}, dtype), rng.normal({n, m}, dtype), layout);
}

}  // namespace

TEST_CASE("factors multiply back, around every size at which a path changes", "[linalg]") {
  const DeviceScope scope(device_under_test());
  Rng rng(1);
  std::size_t turn = 0;
  for (const auto& [m, n] : {std::pair{1, 1},
                             {1, 5},
                             {5, 1},
                             {3, 3},
                             {4, 9},
                             {17, 16},
                             {2, 17},
                             {33, 33},
                             {70, 35},
                             {37, 67},
                             {67, 131}}) {
    for (const DType dtype : {DType::float32, DType::float64})
      check_everything(rng, n < 40 ? 3 : 1, m, n, dtype, layouts[turn++ % layouts.size()]);
  }
}

TEST_CASE("factors multiply back with shrunk thresholds, between guard pages", "[linalg]") {
  const DeviceScope scope(device_under_test());
  const ThreadCount threads(3);
  Rng rng(2);
  for (unsigned seed = 0; seed < 12; ++seed) {
    const WithThresholds shrunk(shrunk_thresholds(seed));
    const GuardPages guard(seed % 2 == 0);
    check_everything(rng, 1 + seed % 4, 1 + seed * 5 % 13, 13 - seed,
                     seed % 3 == 0 ? DType::float32 : DType::float64, layouts[seed % layouts.size()]);
  }
}

TEST_CASE("iterations converge on repeated, graded and vanishing values", "[linalg]") {
  const DeviceScope scope(device_under_test());
  Rng rng(3);
  for (const std::int64_t n : {2, 3, 6, 40}) {
    const Shape shape{n < 40 ? 100 : 2, n, n};
    const auto few = [&](const Shape& of) { return cast(rng.integers(of, -1, 2), DType::float64); };
    const auto magnitudes = [&](const Shape& of) { return exp(rng.uniform(of, -300, 0, DType::float64)); };
    const Tensor turn = linalg::qr(rng.normal(shape, DType::float64)).q;
    const Tensor band = triu(tril(ones({n, n}, DType::float64), 1));
    const Tensor thin = few({shape[0], n, 1 + n / 4});
    for (const Tensor& a :
         {few(shape), few(shape) * band, magnitudes(shape) * band, magnitudes({shape[0], n, 1}) * turn,
          matmul(thin, flipped(thin)), matmul(turn * few({shape[0], 1, n}), flipped(turn)),
          eye(n, DType::float64) + 1e-15 * few(shape), ones(shape, DType::float64),
          zeros(shape, DType::float64), turn * 1e300, turn * 1e-300}) {
      check_qr(a);
      check_eigh(a);
      check_svd(a);
    }
  }
}

TEST_CASE("batches of systems broadcast both ways", "[linalg]") {
  const DeviceScope scope(device_under_test());
  Rng rng(4);
  for (const std::int64_t n : {2, 35}) {
    const Tensor a = rng.normal({2, 1, n, n}, DType::float64) + 3 * n * eye(n, DType::float64);
    const Tensor b = rng.normal({3, n, 2}, DType::float64);
    const Tensor each = broadcast_to(b, {2, 3, n, 2});
    CHECK(same(matmul(a, linalg::solve(a, b)), each, 1e-12));
    CHECK(same(matmul(tril(a), linalg::solve_triangular(a, b)), each, 1e-12));
    CHECK(same(matmul(a, linalg::lstsq(a, b)), each, 1e-12));
    CHECK(same(matmul(a[0][0], linalg::solve(a[0][0], each)), each, 1e-12));
    CHECK(linalg::solve(a, zeros({n}, DType::float64)).shape() == Shape{2, 1, n});
  }
}

TEST_CASE("a large Cholesky factor has its derivatives", "[linalg]") {
  const DeviceScope scope(device_under_test());
  Rng rng(5);
  const Function factor = [](const Tensor& a) { return linalg::cholesky(a); };
  const Tensor a = gram_of(rng.normal({2, 131, 131}, DType::float64)) + 131 * eye(131, DType::float64);
  const Tensor direction = rng.normal(a.shape(), DType::float64),
               weights = rng.normal(a.shape(), DType::float64);
  const Function pulled = [&](const Tensor& x) { return vjp(factor, x, weights).second; };
  const auto difference = [&](const Function& f) {
    return (f(a + 1e-3 * direction) - f(a - 1e-3 * direction)) / 2e-3;
  };
  CHECK(same(sum(pulled(a) * direction), sum(difference(factor) * weights), 1e-7));
  CHECK(same(pulled(a), flipped(pulled(a))));
  for (const Function& f : {factor, pulled})
    CHECK(within_units(jvp(f, a, direction).second, difference(f), 1e8));
}
