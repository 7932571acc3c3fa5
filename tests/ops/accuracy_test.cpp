// Rounding errors: of the mathematical functions, of long sums, and of conversions.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <sstream>

#include "ops/layouts.h"

namespace {

struct MathFunction {
  const char* name;
  Tensor (*op)(Operand);
  long double (*exact)(long double);
};

// clang-format off
#define LIKE_STD(name) MathFunction{#name, tape::name, [](long double v) { return std::name(v); }}
const std::array math_functions = {
    LIKE_STD(exp), LIKE_STD(expm1), LIKE_STD(log), LIKE_STD(log1p), LIKE_STD(sin), LIKE_STD(cos), LIKE_STD(tan),
    LIKE_STD(asin), LIKE_STD(acos), LIKE_STD(atan), LIKE_STD(sinh), LIKE_STD(cosh), LIKE_STD(tanh), LIKE_STD(erf),
    LIKE_STD(sqrt), LIKE_STD(log2), LIKE_STD(log10), LIKE_STD(asinh), LIKE_STD(acosh), LIKE_STD(atanh),
    MathFunction{"rsqrt", rsqrt, [](long double v) { return 1 / std::sqrt(v); }},
    MathFunction{"sigmoid", sigmoid, [](long double v) { return 1 / (1 + std::exp(-v)); }},
    MathFunction{"softplus", softplus, [](long double v) { return std::fmax(v, 0.0L) + std::log1p(std::exp(-std::abs(v))); }},
    MathFunction{"elu", elu, [](long double v) { return v > 0 ? v : std::expm1(v); }}};
#undef LIKE_STD
// clang-format on

// Every binade, the usual range, the zeros of sine and cosine, and the edges of overflow and underflow.
template <class T>
std::vector<T> hard_arguments() {
  using Limits = std::numeric_limits<T>;
  std::mt19937_64 random(1);
  const auto fraction = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  std::vector<T> points = {
      0, 1, Limits::max(), Limits::min(), Limits::denorm_min(), Limits::infinity(), Limits::quiet_NaN()};
  for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; ++exponent) {
    for (int i = 0; i < 1000 / Limits::max_exponent + 1; ++i)
      points.push_back(static_cast<T>(std::ldexp(1 + fraction() * 0.999, exponent)));
  }
  for (int i = 0; i < 1500; ++i) {
    const double near_edge = fraction() * 1.5 - 0.75;
    for (const double point :
         {fraction() * 2, fraction() * 12, fraction() * 100, i * std::numbers::pi / 2,
          static_cast<double>(random() % 100000) * std::numbers::pi / 2, 1 + std::ldexp(near_edge, -(i % 50)),
          std::log(Limits::max()) + near_edge, near_edge / 10 - std::log(Limits::min())}) {
      points.push_back(static_cast<T>(point));
    }
  }
  for (std::size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);
  return points;
}

// `exact_at` gives the true result for one of the points.
template <class T>
Verdict within_8_ulp(const char* name, const Tensor& actual, const std::vector<T>& points,
                     const std::function<long double(std::size_t)>& exact_at) {
  using Limits = std::numeric_limits<T>;
  const std::vector<T> results = actual.to_vector<T>();
  for (std::size_t i = 0; i < points.size(); ++i) {
    const long double exact = exact_at(i);
    const auto rounded = static_cast<T>(exact);
    bool good = results[i] == rounded || (std::isnan(results[i]) && std::isnan(rounded));
    if (std::isfinite(points[i]) && std::isfinite(rounded)) {
      const long double allowed =
          std::isnormal(rounded) ? std::ldexp(8.0L * Limits::epsilon(), std::ilogb(rounded)) : Limits::min();
      good = std::abs(results[i] - exact) <= allowed;
    }
    if (good) continue;
    std::ostringstream text;
    text.precision(Limits::max_digits10);
    text << name << '(' << points[i] << ") is " << results[i] << ", not " << rounded;
    return {text.str()};
  }
  return {};
}

template <class T>
Verdict within_8_ulp(const MathFunction& function, const std::vector<T>& points) {
  return within_8_ulp(function.name, function.op(from_span(points, {points.size()})), points,
                      [&](std::size_t i) { return function.exact(points[i]); });
}

template <class T>
void check_functions_of_two() {
  const std::vector<T> a = hard_arguments<T>();
  std::vector<T> b = a;
  std::ranges::shuffle(b, std::mt19937(1));
  const Tensor x = from_span(a, {a.size()}), y = from_span(b, {b.size()});
  const auto left = [&](std::size_t i) -> long double { return a[i]; };
  CHECK(within_8_ulp("pow", pow(x, y), a, [&](std::size_t i) { return std::pow(left(i), b[i]); }));
  CHECK(within_8_ulp("atan2", atan2(x, y), a, [&](std::size_t i) { return std::atan2(left(i), b[i]); }));
  CHECK(within_8_ulp("hypot", hypot(x, y), a, [&](std::size_t i) { return std::hypot(left(i), b[i]); }));
  Values remainders;
  for (std::size_t i = 0; i < a.size(); ++i) remainders.push_back(std::fmod(std::abs(a[i]), std::abs(b[i])));
  CHECK(near(mod(abs(x), abs(y)), remainders, 0));
  for (int halves = -34; halves <= 34; ++halves) {
    INFO("to the power of " << halves << " halves");
    CHECK(within_8_ulp("pow", pow(x, halves / 2.0), a,
                       [&](std::size_t i) { return std::pow(left(i), halves / 2.0L); }));
  }
}

// Each base meets each exponent, of those where the result is special or near an end of the range.
template <class T>
void check_edges_of_pow() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> edges = {0,
                          1,
                          T(0.3),
                          2,
                          3,
                          T(10.7),
                          T(127.3),
                          T(1023.3),
                          1 + Limits::epsilon(),
                          1 / Limits::epsilon(),
                          Limits::denorm_min(),
                          Limits::max(),
                          Limits::infinity(),
                          Limits::quiet_NaN()};
  for (std::size_t i = edges.size(); i-- > 0;) edges.push_back(-edges[i]);
  const Tensor bases = from_span(edges, {edges.size()});
  const Tensor table = pow(bases, expand_dims(bases, 1));
  for (std::size_t row = 0; row < edges.size(); ++row) {
    INFO("to the power of " << edges[row]);
    CHECK(within_8_ulp("pow", table[row], edges, [&](std::size_t i) {
      return std::pow(static_cast<long double>(edges[i]), edges[row]);
    }));
    CHECK(same(pow(bases[row], bases), transpose(table)[row]));
  }
}

}  // namespace

TEST_CASE("the mathematical functions are within 8 ulp, and exact at inf and NaN", "[ops][accuracy]") {
  const std::vector<float> singles = hard_arguments<float>();
  const std::vector<double> doubles = hard_arguments<double>();
  for (const MathFunction& function : math_functions) {
    CHECK(within_8_ulp(function, singles));
    CHECK(within_8_ulp(function, doubles));
  }
}

TEST_CASE("the functions of two operands are within 8 ulp", "[ops][accuracy]") {
  check_functions_of_two<float>();
  check_functions_of_two<double>();
  check_edges_of_pow<float>();
  check_edges_of_pow<double>();
}

TEST_CASE("whole powers, their logarithms and whole hypotenuses are exact", "[ops][accuracy]") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const auto powers = [](double base, int count) {
      Values values = {1};
      while (std::ssize(values) < count) values.push_back(values.back() * base);
      return values;
    };
    for (const auto& [base, count] : {std::pair{2, 120}, {3, 16}, {10, 11}})
      CHECK(near(pow(base, arange(0, count, 1, dtype)), powers(base, count), 0));
    CHECK(same(log2(pow(2, arange(-120, 120, 1, dtype))), arange(-120, 120, 1, dtype)));
    const Values tens = powers(10, dtype == DType::float32 ? 11 : 23);
    CHECK(same(log10(cast(from_span(tens, {tens.size()}), dtype)), arange(0, tens.size(), 1, dtype)));
    CHECK(near(log(ones({1}, dtype)), {0}, 0));
    const Tensor k = arange(1, 200, 1, dtype);
    CHECK(same(hypot(3 * k, 4 * k), 5 * k));
    CHECK(same(pow(k * k, 0.5), k));
  }
}

TEST_CASE("an element's result does not depend on its position or its neighbours", "[ops][accuracy]") {
  std::vector<Tensor (*)(Operand)> ops = {gelu, silu, reciprocal, round};
  for (const MathFunction& function : math_functions) ops.push_back(function.op);
  Rng rng(1);
  for (const DType dtype : float_dtypes) {
    const Tensor wild = cast(tensor({1e30, infinity, -1e6, 1e-40, 40000.5}), dtype);
    const Tensor x = concat({rng.normal({30}, dtype) * 3, wild, rng.uniform({32}, -1, 1, dtype)}, 0);
    for (std::size_t i = 0; i < ops.size(); ++i) {
      INFO("op " << i << " in " << dtype);
      Tensors alone = unstack(x);
      for (Tensor& element : alone) element = ops[i](element);
      CHECK(same(ops[i](x), stack(alone)));
      CHECK(same(ops[i](backwards(x)), stack(alone)));
    }
  }
}

TEST_CASE("long sums do not drift, along any axis", "[ops][accuracy]") {
  constexpr int count = 300000;
  for (const DType dtype : {DType::float32, DType::float64}) {
    const double tolerance = dtype == DType::float32 ? 3e-7 : 2e-14;
    const auto tenth = full({}, 0.1, dtype).item<double>();
    const Tensor tall = full({count, 2}, 0.1, dtype);
    for (const Tensor& x : {tall, column_major(tall), broadcast_to(tall[0], tall.shape())}) {
      CHECK(near(sum(x, 0), Values(2, count * tenth), tolerance));
      CHECK(near(mean(x) * 10, {10 * tenth}, tolerance));
      CHECK(near(cumsum(x, 0)[-1], Values(2, count * tenth), tolerance));
      CHECK(near(norm(x, 0), Values(2, std::sqrt(count) * tenth), tolerance));
      CHECK(near(logsumexp(x, 0), Values(2, std::log(count) + tenth), tolerance));
      CHECK(near(sum(reshape(x, {500, 2, -1}), {0, 2}), Values(2, count * tenth), tolerance));
    }
    CHECK(near(slope([&](const Tensor& bias) { return (tall + bias) * 0.1; }, zeros({2}, dtype)),
               Values(2, count * tenth), tolerance));
  }
  const Tensor tenths = full({count}, 0.1), ids = zeros({count}, DType::int32);
  CHECK(near(segment_sum(tenths, ids, 2), {count / 10.0, 0}, 3e-7));
  CHECK(near(segment_mean(tenths, ids, 2) * 10, {1, 0}, 3e-7));
}

TEST_CASE("16-bit floats accumulate in float32", "[ops][accuracy]") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor x = ones({4096}, dtype);
    const Tensor ids = zeros({4096}, DType::int32);
    for (const Tensor& total : {sum(x), cumsum(x, 0)[-1], matmul(x, x), einsum("i,i", {x, x}),
                                square(norm(x)), segment_sum(x, ids, 1), add_n(unstack(x))}) {
      CHECK(near(total, {4096}, 0));
    }
    CHECK(near(mean(x * 4096), {4096}, 0));
    CHECK(near(segment_mean(x * 4096, ids, 1), {4096}, 0));
    for (const Function& spread : std::vector<Function>{
             [&](const Tensor& v) { return gather(v, ids); },
             [&](const Tensor& v) { return tile(v, {4096}); }, [&](const Tensor& v) { return v * x; },
             [&](const Tensor& v) { return pad(v, {{4095, 0}}, PadMode::edge); },
             [&](const Tensor& v) { return pad(zeros({0}, dtype), {{2049, 2047}}, v[0]); },
             [&](const Tensor& v) { return concat(Tensors(4096, v), 0); }}) {
      CHECK(near(slope(spread, ones({1}, dtype)), {4096}, 0));
    }
  }
}

TEST_CASE("statistics keep their precision far from 0, and at the ends of the range", "[ops][accuracy]") {
  const Tensor offset = tensor({0, 1, 1, 0, 0, 1, 1, 0}) + 1e7;
  CHECK(near(variance(offset), {0.25}));
  CHECK(near(slope([](const Tensor& x) { return variance(x); }, offset)[0], {-0.125}));
  CHECK(near(layer_norm(offset, 1, 0, 0), {-1, 1, 1, -1, -1, 1, 1, -1}));
  CHECK(near(layer_norm(tensor({-1e30, 1e30}), 1, 0), {-1, 1}));
  CHECK(near(mean(full({4}, 3e38)), {3e38}));
  CHECK(near(softmax(tensor({3e38, 3e38, -3e38})), {0.5, 0.5, 0}));
  CHECK(near(log_softmax(tensor({1e30, 1e30})), Values(2, -std::numbers::ln2)));
  CHECK(near(softmax_cross_entropy(tensor({1e30, 1e30}), 0), {std::numbers::ln2}));
  CHECK(near(sigmoid_cross_entropy(tensor({-1e4, 1e4, 1e4}), tensor({1, 0, 1})), {1e4, 1e4, 0}));
  CHECK(near(linspace(-1.5e308, 1.5e308, 3, DType::float64), {-1.5e308, 0, 1.5e308}, 0));
}

TEST_CASE("conversions round once, to the nearest", "[ops][accuracy]") {
  // Each is just above a tie, which a detour through a narrower type would turn into the tie itself.
  CHECK(near(cast(tensor<double>(1 + 0x1p-11 + 0x1p-40), DType::float16), {1 + 0x1p-10}, 0));
  CHECK(near(cast(tensor<double>(1 + 0x1p-8 + 0x1p-40), DType::bfloat16), {1 + 0x1p-7}, 0));
  CHECK(near(full({}, 1 + 0x1p-11 + 0x1p-40, DType::float16), {1 + 0x1p-10}, 0));
  CHECK(
      near(cast(tensor<std::int64_t>((1LL << 60) + (1LL << 36) + 1), DType::float32), {0x1p60 + 0x1p37}, 0));
  CHECK(near(cast(tensor({1 + 0x1p-11, 65519, 65520, 0x1p-24, 0x1p-25, not_a_number}), DType::float16),
             {1, 65504, infinity, 0x1p-24, 0, not_a_number}, 0));
}
