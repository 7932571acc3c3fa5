// Failures, singular matrices, repeated values and empty matrices.
#include <tape/compile.h>
#include <tape/functional.h>

#include <nlohmann/json.hpp>

#include "linalg/matrices.h"
#include "support/files.h"

namespace {

constexpr DType wide = DType::float64;

template <class Action>
Verdict fails_with(Action action, const std::vector<std::string>& words) {
  return throws<NumericsError>([&] { action(), synchronize(); }, words);
}

// By expansion along the first row.
Tensor expanded_det(const Tensor& a) {
  const std::int64_t n = a.dim(0);
  if (n == 1) return a(0, 0);
  Tensor total = zeros({}, wide);
  for (std::int64_t j = 0; j < n; ++j) {
    const Tensor below = slice(a, 0, 1, n);
    total += (j % 2 == 0 ? 1 : -1) * a(0, j) *
             expanded_det(concat({slice(below, 1, 0, j), slice(below, 1, j + 1, n)}, 1));
  }
  return total;
}

Tensor reference_call(const std::string& call, const Tensors& in) {
  const Tensor& a = in[0];
  if (call == "eigh") return linalg::eigh(a).values;
  if (call == "svd") return linalg::svd(a).s;
  if (call == "solve") return linalg::solve(a, in[1]);
  if (call == "lstsq") return linalg::lstsq(a, in[1]);
  if (call == "inverse") return linalg::inverse(a);
  if (call == "det") return linalg::det(a);
  if (call == "log_abs_det") return linalg::slogdet(a).log_abs;
  if (call == "qr") return linalg::qr(a).r;
  if (call == "cholesky") return linalg::cholesky(a);
  if (call == "cofactors") return slope(linalg::det, a);
  REQUIRE(call == "expm");
  return linalg::expm(a);
}

}  // namespace

TEST_CASE("hard matrices give mpmath's and SciPy's values", "[linalg]") {
  const DeviceScope scope(device_under_test());
  const auto tensor_in = [](const nlohmann::json& json) {
    return from_span(json.at("values").get<Values>(), json.at("shape").get<std::vector<std::int64_t>>());
  };
  for (const auto& json :
       nlohmann::json::parse(read_file(source_path("tests/reference/linalg_values.json")))) {
    INFO(json.at("call") << " of " << json.at("name"));
    Tensors inputs;
    std::ranges::transform(json.at("inputs"), std::back_inserter(inputs), tensor_in);
    CHECK(within_units(reference_call(json.at("call"), inputs), tensor_in(json.at("result")),
                       json.at("units")));
  }
}

TEST_CASE("a failure names its batch entry, or gives NaN there alone", "[linalg]") {
  const DeviceScope scope(device_under_test());
  for (const std::int64_t n : {2, 40}) {
    const Tensor unit = eye(n);
    const Tensor bad = unit * cast(arange(0, n, 1, DType::int64) < n - 1, DType::float32);
    const Tensor a = reshape(stack({unit, unit, unit, unit, bad, bad}), {2, 3, n, n});
    const Tensor b = ones({n});
    CHECK(fails_with([&] { linalg::cholesky(a); },
                     {"cholesky:", "[1, 1]", "not positive definite", "hard_points_test.cpp"}));
    CHECK(fails_with([&] { linalg::solve(a, b); }, {"solve:", "[1, 1]", "singular"}));
    CHECK(fails_with([&] { linalg::inverse(a); }, {"inverse:", "[1, 1]", "singular"}));
    CHECK(fails_with([&] { linalg::solve_triangular(a, b); }, {"solve_triangular:", "[1, 1]", "singular"}));
    CHECK(fails_with([&] { vmap([](const Tensor& x) { return linalg::cholesky(x); })(a); }, {"[1, 1]"}));
    const auto unused = compile([](const Tensor& x) { return linalg::cholesky(x), x + 1; });
    CHECK(same(unused(unit), unit + 1));
    CHECK(fails_with([&] { unused(bad); }, {"cholesky:", "the matrix is not positive definite"}));
    for (const Tensor& quiet :
         {linalg::cholesky(a, {.check = false}), linalg::inverse(a, {.check = false})}) {
      CHECK(same(quiet[1][0], unit));
      CHECK(all(is_nan(quiet[1][1])).item<bool>());
    }
    CHECK(near(linalg::det(a), {1, 1, 1, 1, 0, 0}));
    CHECK(near(linalg::slogdet(a[1]).sign, {1, 0, 0}));
    CHECK(near(linalg::slogdet(a[1]).log_abs, {0, -infinity, -infinity}));
  }
}

TEST_CASE("a matrix that is not finite gives NaN, and spares the others", "[linalg]") {
  const DeviceScope scope(device_under_test());
  const double poison = GENERATE(not_a_number, infinity);
  for (const std::int64_t n : {3, 36}) {
    Tensor a = stack({eye(n), zeros({n, n})});
    a = a.at(1, n - 1, 0).set(poison);
    const Tensor b = ones({n});
    for (const Tensor& result :
         {linalg::cholesky(a), linalg::solve(a, b), linalg::inverse(a), linalg::lstsq(a, b), linalg::det(a),
          linalg::slogdet(a).sign, linalg::qr(a).q, linalg::eigh(a).values, linalg::svd(a).vt,
          linalg::solve_triangular(a, b), linalg::expm(a), slope(linalg::det, a)}) {
      CHECK(all(is_finite(result[0])).item<bool>());
      CHECK(any(is_nan(result[1])).item<bool>());
    }
  }
}

TEST_CASE("det has its derivatives at every rank", "[linalg]") {
  const DeviceScope scope(device_under_test());
  Rng rng(1);
  for (std::int64_t n = 2; n <= 4; ++n) {
    for (std::int64_t rank = 0; rank <= n; ++rank) {
      INFO(n << " x " << n << " of rank " << rank);
      const auto whole = [&](const Shape& shape) { return cast(rng.integers(shape, -2, 3), wide); };
      const Tensor a = matmul(whole({n, rank}), whole({rank, n}));
      Function ours = linalg::det;
      Function plain = expanded_det;
      for (int order = 1; order <= 3; ++order) {
        CHECK(max(abs(slope(ours, a) - slope(plain, a))).item<double>() < 1e-10);
        const auto along = [direction = whole({n, n})](const Function& f) -> Function {
          return [=](const Tensor& x) { return sum(slope(f, x) * direction) + 0 * sum(x); };
        };
        ours = along(ours);
        plain = along(plain);
      }
    }
  }
}

TEST_CASE("a determinant survives partial products that do not", "[linalg]") {
  const DeviceScope scope(device_under_test());
  CHECK(near(linalg::det(linalg::diag(tensor<double>({1e200, -1e200, 1e-200, 1e-200}))), {-1}, 1e-14));
  CHECK(near(linalg::slogdet(1e-5 * eye(100, wide)).log_abs, {-500 * std::numbers::ln10}, 1e-14));
  CHECK(near(slope(linalg::det, 1e-90 * eye(4, wide))(0, 0), {1e-270}, 1e-12));
}

TEST_CASE("a loss that ignores the basis has its gradient at repeated values", "[linalg]") {
  const DeviceScope scope(device_under_test());
  for (const DType dtype : {DType::float32, wide}) {
    Rng rng(2);
    const Tensor turn = linalg::qr(rng.normal({4, 4}, wide)).q;
    const Tensor weights = rng.normal({4, 4}, wide);
    const Tensor a = matmul(turn * tensor<double>({2, 2, 2, 5}), flipped(turn));
    const auto weighted = [&](const Tensor& x) { return sum(cast(x, wide) * weights); };
    const Function projector = [&](const Tensor& x) {
      return weighted(gram_of(flipped(slice(linalg::eigh(x).vectors, 1, 0, 3))));
    };
    const Function polar = [&](const Tensor& x) {
      const auto [u, s, vt] = linalg::svd(x);
      return weighted(matmul(u, vt));
    };
    const Function nuclear = [](const Tensor& x) { return cast(sum(linalg::svd(x).s), wide); };
    for (const Function& loss : {projector, polar, nuclear}) {
      const Tensor direction = rng.normal({4, 4}, wide);
      const Tensor difference = (loss(a + 1e-6 * direction) - loss(a - 1e-6 * direction)) / 2e-6;
      CHECK(same(sum(cast(slope(loss, cast(a, dtype)), wide) * direction), difference, 1e-4));
      CHECK(same(jvp(loss, cast(a, dtype), cast(direction, dtype)).second, difference, 1e-4));
    }
  }
}

TEST_CASE("lstsq has the derivatives of a fit whose rank stays", "[linalg]") {
  const DeviceScope scope(device_under_test());
  Rng rng(3);
  const MultiFunction fit = [](const Tensors& in) {
    return Tensors{linalg::lstsq(matmul(in[0], in[1]), in[2])};
  };
  CHECK_NOTHROW(check_gradients(
      fit, {rng.normal({6, 2}, wide), rng.normal({2, 4}, wide), rng.normal({6}, wide)}, {.order = 2}));
}

TEST_CASE("matrices may have no rows or columns", "[linalg]") {
  const DeviceScope scope(device_under_test());
  const Tensor none = zeros({2, 0, 0});
  CHECK(near(linalg::det(none), {1, 1}));
  CHECK(near(linalg::slogdet(none).log_abs, {0, 0}));
  CHECK(near(linalg::trace(none), {0, 0}));
  CHECK(near(linalg::lstsq(zeros({0, 3}), zeros({0})), {0, 0, 0}));
  CHECK(linalg::qr(zeros({4, 0})).q.shape() == Shape{4, 0});
  CHECK(linalg::svd(zeros({0, 4})).vt.shape() == Shape{0, 4});
  CHECK(linalg::cross(zeros({0, 3}), ones({3})).shape() == Shape{0, 3});
  for (const Function& call :
       std::vector<Function>{linalg::expm, linalg::det, [](const Tensor& a) { return linalg::cholesky(a); },
                             [](const Tensor& a) { return linalg::inverse(a); },
                             [](const Tensor& a) { return linalg::eigh(a).vectors; }})
    CHECK(slope(call, none).shape() == none.shape());
}

TEST_CASE("shapes that make no system are refused", "[linalg]") {
  CHECK(throws<InvalidArgument>([] { return linalg::cholesky(zeros({2, 3})); },
                                {"cholesky:", "square", "[2, 3]"}));
  CHECK(throws<InvalidArgument>([] { return linalg::qr(zeros({3})); }, {"qr:", "matrices"}));
  CHECK(throws<InvalidArgument>([] { return linalg::solve(zeros({5, 3, 3}), zeros({5, 3})); },
                                {"solve:", "3 rows", "one axis"}));
  CHECK(throws<InvalidArgument>([] { return linalg::solve(zeros({5, 3, 3}), zeros({2, 3, 1})); },
                                {"solve:", "broadcast"}));
  CHECK(
      throws<InvalidArgument>([] { return linalg::cross(zeros({2}), zeros({2})); }, {"cross:", "axis of 3"}));
}
