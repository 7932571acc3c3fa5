#include "support/checks.h"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

namespace tape::testing {

std::ostream& operator<<(std::ostream& out, const Verdict& verdict) {
  return out << (verdict ? "holds" : verdict.complaint);
}

Verdict near(const Tensor& actual, const Values& expected, double tolerance) {
  const Values values = actual.to_vector<double>();
  if (values.size() != expected.size())
    return {fmt::format("has {} elements, not {}", values.size(), expected.size())};
  double scale = 0;
  for (const double e : expected)
    scale = std::isfinite(e) ? std::fmax(scale, std::fmin(std::abs(e), 1)) : scale;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double a = values[i];
    const double e = expected[i];
    const bool close =
        std::isfinite(e) && std::abs(a - e) <= tolerance * std::fmax(std::abs(e), scale > 0 ? scale : 1);
    if (!close && a != e && !(std::isnan(a) && std::isnan(e)))
      return {fmt::format("element {} is {}, not {}", i, a, e)};
  }
  return {};
}

Verdict same(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    std::ostringstream text;
    text << "is " << actual.dtype() << ' ' << actual.shape() << ", not " << expected.dtype() << ' '
         << expected.shape();
    return {text.str()};
  }
  // A double cannot hold every int64.
  if (actual.dtype() == DType::int64 && tolerance == 0 &&
      actual.to_vector<std::int64_t>() != expected.to_vector<std::int64_t>()) {
    return {"the integers differ; " + near(actual, expected.to_vector<double>(), 0).complaint};
  }
  return near(actual, expected.to_vector<double>(), tolerance);
}

Verdict mentions(const std::string& text, const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    if (text.find(word) == std::string::npos) return {fmt::format("no '{}' in: {}", word, text)};
  }
  return {};
}

Tensor slope(const Function& function, const Tensor& x) {
  GradientTape tape;
  tape.watch(x);
  return tape.gradient(function(x), x);
}

std::size_t extra_bytes(const std::function<void()>& action) {
  const std::size_t before = memory_stats().live_bytes;
  reset_peak_memory();
  action();
  return memory_stats().peak_bytes - before;
}

}  // namespace tape::testing
