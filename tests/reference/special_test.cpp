// The special functions against mpmath and SciPy. TAPE_TEST_DEVICE=cuda runs it all on that device.
#include <tape/special.h>

#include <cmath>
#include <cstdlib>
#include <map>
#include <numbers>
#include <sstream>

#include "ops/op_case.h"
#include "support/files.h"

namespace {

struct SpecialPoint {
  double x;
  Values derivatives;  // from order 0
};

std::map<std::string, std::vector<SpecialPoint>> special_points() {
  std::map<std::string, std::vector<SpecialPoint>> points;
  std::istringstream lines(read_file(source_path("tests/reference/special_values.txt")));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    Values numbers;
    // Streams read neither inf nor subnormals.
    for (std::string word; words >> word;) numbers.push_back(std::strtod(word.c_str(), nullptr));
    points[name].push_back({numbers[0], {numbers.begin() + 1, numbers.end()}});
  }
  return points;
}

Function special_named(const std::string& name) {
  return [name](const Tensor& x) {
    if (name == "lgamma") return special::lgamma(x);
    if (name == "digamma") return special::digamma(x);
    if (name == "erfc") return special::erfc(x);
    if (name == "erfinv") return special::erfinv(x);
    if (name == "log_ndtr") return special::log_ndtr(x);
    return special::polygamma(std::stoi(name.substr(std::string("polygamma").size())), x);
  };
}

Function reverse_slope_of(const Function& function) {
  return [function](const Tensor& x) { return slope(function, x); };
}
Function forward_slope_of(const Function& function) {
  return [function](const Tensor& x) { return jvp(function, x, ones_like(x)).second; };
}

template <class T>
bool within_ulps(double actual, double expected, double ulps) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::abs(expected) > Limits::max()) return actual == std::copysign(infinity, expected);
  return std::abs(actual - expected) <=
         ulps * std::fmax(std::abs(expected) * Limits::epsilon(), Limits::denorm_min());
}

template <class T>
void check_special_points(Function (*differentiate)(const Function&)) {
  const DeviceScope scope(device_under_test());
  for (auto [name, points] : special_points()) {
    std::erase_if(points,
                  [](const SpecialPoint& p) { return std::isfinite(p.x) && static_cast<T>(p.x) != p.x; });
    std::vector<T> xs;
    xs.reserve(points.size());
    for (const SpecialPoint& point : points) xs.push_back(static_cast<T>(point.x));
    const Tensor x = from_span(xs, {std::ssize(xs)});
    Function function = special_named(name);
    for (std::size_t order = 0; order <= 3; ++order, function = differentiate(function)) {
      const Values actual = function(x).template to_vector<double>();
      for (std::size_t i = 0; i < points.size(); ++i) {
        if (order >= points[i].derivatives.size()) continue;
        const double expected = points[i].derivatives[order];
        INFO(name << " at " << xs[i] << ", order " << order << ": " << actual[i] << " for " << expected);
        CHECK(within_ulps<T>(actual[i], expected, order < 2 && !name.starts_with("polygamma") ? 8 : 64));
      }
    }
  }
}

}  // namespace

TEST_CASE("special functions and three derivatives have their reference values", "[special]") {
  for (const auto differentiate : {reverse_slope_of, forward_slope_of}) {
    check_special_points<float>(differentiate);
    check_special_points<double>(differentiate);
  }
}

TEST_CASE("a special function's result does not depend on its neighbours", "[special]") {
  const DeviceScope scope(device_under_test());
  for (const auto& [name, points] : special_points()) {
    INFO(name);
    const Function function = special_named(name);
    for (const DType dtype : {DType::float32, DType::float64}) {
      Tensors inputs;
      Tensors apart;
      for (const SpecialPoint& point : points) {
        inputs.push_back(cast(full({1}, point.x, DType::float64), dtype));
        apart.push_back(function(broadcast_to(inputs.back(), {16}) * 1)[0]);
      }
      CHECK(same(function(concat(inputs, 0)), stack(apart)));
    }
  }
}

TEST_CASE("the derivatives of special functions have their limits at the ends", "[special]") {
  const DeviceScope scope(device_under_test());
  const Tensor ends = tensor({-infinity, infinity});
  const Function first = reverse_slope_of(special_named("log_ndtr"));
  CHECK(near(first(ends), {infinity, 0}));
  CHECK(near(slope(first, ends), {-1, 0}));
  CHECK(near(slope(reverse_slope_of(first), ends), {0, 0}));
  CHECK(near(slope(reverse_slope_of(special_named("erfc")), ends), {0, 0}));
  CHECK(near(slope(special_named("erfinv"), tensor({-1, 1, 2})), {infinity, infinity, not_a_number}));
  for (const char* name : {"lgamma", "digamma", "erfc", "erfinv", "log_ndtr"})
    CHECK(near(slope(reverse_slope_of(special_named(name)), tensor({not_a_number})), {not_a_number}));
}

TEST_CASE("log_ndtr's higher derivatives do not cancel on the left", "[special]") {
  const DeviceScope scope(device_under_test());
  Function function = special_named("log_ndtr");
  for (int order = 0; order < 5; ++order) function = reverse_slope_of(function);
  CHECK(near(function(tensor<double>({-1e8})), {24e-40}, 1e-12));
}

TEST_CASE("16-bit special functions and their slopes are rounded once", "[special]") {
  const DeviceScope scope(device_under_test());
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor x = cast(tensor({-30, -2.5, 1e-4, 0.996, 3.5, 370}), dtype);
    const Tensor wide = cast(x, DType::float32);
    // bfloat16 cannot hold the order 999.
    for (const char* name : {"lgamma", "digamma", "polygamma999", "erfc", "erfinv", "log_ndtr"}) {
      INFO(name);
      const Function function = special_named(name);
      CHECK(same(function(x), cast(function(wide), dtype)));
      CHECK(same(slope(function, x), cast(slope(function, wide), dtype)));
    }
  }
}

TEST_CASE("xlogy is 0 where x is, unless y is NaN", "[special]") {
  const DeviceScope scope(device_under_test());
  const Tensor x = tensor({0, 0, 0, 0, 0, 2, 2, 2});
  const Tensor y = tensor({0, -1, infinity, not_a_number, 4, 0, -1, 4});
  const double log4 = 2 * std::numbers::ln2;
  const Function by_x = [&](const Tensor& v) { return special::xlogy(v, y); };
  const auto by_y = [&](const Tensor& v) {
    return slope([&](const Tensor& w) { return special::xlogy(v, w); }, y);
  };
  CHECK(near(by_x(x), {0, 0, 0, not_a_number, 0, -infinity, not_a_number, 2 * log4}));
  CHECK(near(slope(by_x, x),
             {-infinity, not_a_number, infinity, not_a_number, log4, -infinity, not_a_number, log4}));
  CHECK(near(by_y(x), {0, 0, 0, not_a_number, 0, infinity, -2, 0.5}));
  CHECK(near(slope(by_y, x)[4], {0.25}));
}

TEST_CASE("xlogy takes a number on either side, and does not round it to 16 bits", "[special]") {
  const DeviceScope scope(device_under_test());
  const Tensor half = cast(tensor({1.25}), DType::float16);
  const Function left = [](const Tensor& y) { return special::xlogy(70000, y); };
  const Function right = [](const Tensor& x) { return special::xlogy(x, 1e-20); };
  CHECK(near(left(half), {70000 * std::log(1.25)}, 1e-3));
  CHECK(near(slope(left, half), {56000}, 1e-3));
  CHECK(near(right(half), {1.25 * std::log(1e-20)}, 1e-3));
  CHECK(near(slope(right, half), {std::log(1e-20)}, 1e-3));
}

TEST_CASE("polygamma refuses an order outside its range", "[special]") {
  for (const int order : {-1, 1001}) {
    CHECK(throws<InvalidArgument>([&] { return special::polygamma(order, ones({2})); },
                                  {"polygamma:", std::to_string(order), "0 to 1000"}));
  }
}

#ifdef __GLIBC__
TEST_CASE("lgamma leaves signgam alone", "[special]") {
  signgam = 7;
  CHECK(near(special::lgamma(tensor<double>({-0.5, 3})), {1.2655121234846454, std::numbers::ln2}));
  CHECK(signgam == 7);
}
#endif
