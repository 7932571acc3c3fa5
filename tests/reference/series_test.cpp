// The vector forms of exp, sin and pow, against the C library in long double.
#include <tape/compile.h>

#include <cmath>
#include <numbers>

#include "ops/op_case.h"

namespace {

// The largest error in units of the result's rounding, where that is a normal number.
template <class T>
double worst_error(const Tensor& actual, const Tensor& x,
                   const std::function<long double(long double)>& exact) {
  const Values results = actual.to_vector<double>(), arguments = x.to_vector<double>();
  double worst = 0;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const long double expected = exact(arguments[i]);
    if (!std::isnormal(static_cast<T>(expected))) continue;
    const auto error =
        static_cast<double>(std::abs(results[i] / expected - 1) / std::numeric_limits<T>::epsilon());
    worst = std::isnan(error) ? infinity : std::max(worst, error);
  }
  return worst;
}

template <class T>
void check_small_powers(DType dtype) {
  Rng rng(1);
  const double range = std::log(std::numeric_limits<T>::max());
  const Tensor x =
      concat({rng.uniform({301}, -3, 3, dtype), exp(rng.uniform({300}, -range, range, dtype))}, 0);
  const Tensor edges = cast(tensor<double>({0.0, -0.0, 1, -1, infinity, -infinity, not_a_number}), dtype);
  for (int halves = -34; halves <= 34; ++halves) {
    const double e = halves / 2.0;
    INFO(dtype << " to the " << e);
    CHECK(worst_error<T>(pow(x, e), x, [e](long double v) { return std::pow(v, e); }) <= 8);
    // Lanes with other exponents take another path, to the same bits.
    const Tensor mixed = where(mod(arange(0, x.size(), 1, DType::int32), 3) == 0, full({}, e, dtype), 0.3);
    CHECK(same(slice(pow(x, mixed), 0, 0, x.size(), 3), slice(pow(x, e), 0, 0, x.size(), 3)));
    std::vector<T> expected = edges.to_vector<T>();
    for (T& value : expected) value = std::pow(value, static_cast<T>(e));
    CHECK(same(1 / pow(edges, e), 1 / from_span(expected, edges.shape())));
  }
}

}  // namespace

TEST_CASE("float64 exp, sin and cos are within 2 ulp over their range", "[library]") {
  Rng rng(1);
  const auto between = [&](double low, double high) {
    return rng.uniform({2001}, low, high, DType::float64);
  };
  const Tensor x = concat({between(-1, 1), between(-710, 710), between(-2e6, 2e6), exp(between(-700, 700)),
                           round(between(-5e5, 5e5)) * (std::numbers::pi / 2)},
                          0);
  CHECK(worst_error<double>(exp(x), x, [](long double v) { return std::exp(v); }) <= 2);
  CHECK(worst_error<double>(expm1(x), x, [](long double v) { return std::expm1(v); }) <= 2);
  CHECK(worst_error<double>(sin(x), x, [](long double v) { return std::sin(v); }) <= 2);
  CHECK(worst_error<double>(cos(x), x, [](long double v) { return std::cos(v); }) <= 2);
}

TEST_CASE("small whole and half powers are within 8 ulp, and exact at the edges", "[library]") {
  check_small_powers<float>(DType::float32);
  check_small_powers<double>(DType::float64);
}

TEST_CASE("float64 functions have the same bits in a loop and in registers", "[library]") {
  const Tensor x = Rng(1).normal({61}, DType::float64) * 20;
  const MultiFunction f = [](const Tensors& in) {
    const Tensor& v = in[0];
    const Tensor size = abs(v);
    return Tensors{exp(v),
                   expm1(v),
                   log(size),
                   log1p(size),
                   sin(v),
                   cos(v),
                   tanh(v),
                   sigmoid(v),
                   softplus(v),
                   pow(size, v),
                   slope([](const Tensor& y) { return 1 / pow(y, 2.5); }, size)};
  };
  const Tensors eager = f({x}), small = compile(f)(Tensors{x});
  for (std::size_t i = 0; i < eager.size(); ++i) CHECK(same_bits(small[i], eager[i]));
}
