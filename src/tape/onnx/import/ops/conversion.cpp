#include "tape/onnx/import/ops/conversion.h"

#include <cmath>

namespace tape::detail::importer {
namespace {

Tensor as_integers(const Tensor& x, const ElementFormat& to) {
  if (to.encoding == Encoding::native && (is_float(x.dtype()) || size_of(x.dtype()) <= size_of(to.dtype)))
    return cast(x, to.dtype);
  const Tensor wide = cast(x, DType::int64);
  // ONNX leaves this undefined, and implementations differ.
  if (to.bits < 8 && is_float(x.dtype())) {
    return checked(cast(wide, to.dtype), (wide >= to.lowest()) & (wide <= to.highest()),
                   "a float does not fit the integer of 2 or 4 bits that it is cast to");
  }
  if (to.bits < 64) return cast(mod(wide - to.lowest(), std::int64_t{1} << to.bits) + to.lowest(), to.dtype);
  const Tensor fits = is_float(x.dtype()) ? (wide >= 0) & (wide < INT64_MAX) : wide >= 0;
  return checked(wide, fits, "a uint64 of 2^63 or more is not handled");
}

// The finite values from 0 up, in the order of their codes.
std::vector<double> magnitudes_of(const ElementFormat& format) {
  std::vector<double> values = format.code_values();
  std::erase_if(values, [](double value) { return !std::isfinite(value) || std::signbit(value); });
  return values;
}

Tensor midpoints(const Tensor& steps) { return (slice(steps, 0, 0, -1) + slice(steps, 0, 1, INT64_MAX)) / 2; }

Tensor as_power_of_two(const Tensor& x, const ElementFormat& to, const SmallFloatRules& rules) {
  const std::vector<double> powers = magnitudes_of(to);
  const Tensor steps = from_span(powers, {powers.size()});
  const Tensor size = abs(x);
  const Tensor inside = clip(size, powers.front(), powers.back());
  const Tensor code = rules.rounding == "up" ? searchsorted(slice(steps, 0, 0, -1), inside)
                      : rules.rounding == "down"
                          ? searchsorted(steps, inside, {.after_equals = true}) - 1
                          : searchsorted(midpoints(steps), inside, {.after_equals = true});
  return where(rules.saturates ? is_nan(x) : not_equal(size, inside), NAN, gather(steps, code));
}

Tensor as_small_float(const Tensor& x, const ElementFormat& to, bool saturates) {
  std::vector<double> values = magnitudes_of(to);
  const double largest = values.back();
  // One more step takes what rounds past the largest.
  values.push_back(2 * largest - values[values.size() - 2]);
  const Tensor bounds = midpoints(from_span(values, {values.size()}));
  const bool has_nan = to.encoding != Encoding::numbers_only;
  values.back() = saturates || !has_nan ? largest : to.encoding == Encoding::ieee_float ? unbounded : NAN;

  // The two differ at a tie, which goes to the even code.
  const Tensor lower = searchsorted(bounds, abs(x));
  const Tensor upper = searchsorted(bounds, abs(x), {.after_equals = true});
  const Tensor size =
      gather(from_span(values, {values.size()}), where(equal(mod(lower, 2), 0), lower, upper));
  const Tensor y = where(is_nan(x), has_nan ? NAN : -0.0, where(x < 0, -size, where(x > 0, size, x)));
  return to.encoding == Encoding::one_zero_float ? where(equal(y, 0), 0, y) : y;
}

}  // namespace

Tensor converted(const Tensor& x, const ElementFormat& to, const SmallFloatRules& rules) {
  if (to.dtype == DType::uint8 || is_index(to.dtype)) return as_integers(x, to);
  if (to.encoding == Encoding::native) return cast(x, to.dtype);
  const Tensor exact = cast(stop_gradient(x), DType::float64);
  return cast(to.encoding == Encoding::power_of_two ? as_power_of_two(exact, to, rules)
                                                    : as_small_float(exact, to, rules.saturates),
              to.dtype);
}

}  // namespace tape::detail::importer
