#include <cmath>
#include <numbers>

#include "ops/support.h"
#include "tape/api/optim.h"

namespace tape {
namespace detail {
namespace {

void require_step(std::int64_t step) {
  if (step < 0) fail("a schedule starts at step 0, but was asked for step {}", step);
}

}  // namespace
}  // namespace detail

namespace optim {

Schedule step_decay(double rate, detail::Integer period, double factor) {
  using namespace detail;
  const Call call("step_decay");
  check_setting("rate", rate, 0, unbounded);
  check_count("period", period);
  check_setting("factor", factor, 0, unbounded);
  return [=](std::int64_t step) {
    require_step(step);
    const std::int64_t periods = step / period;
    return rate * std::pow(factor, periods);
  };
}

Schedule cosine_decay(double rate, detail::Integer steps, double final_rate) {
  using namespace detail;
  const Call call("cosine_decay");
  check_setting("rate", rate, 0, unbounded);
  check_count("steps", steps);
  check_setting("final_rate", final_rate, 0, unbounded);
  return [=](std::int64_t step) {
    require_step(step);
    const double elapsed = std::min(static_cast<double>(step) / static_cast<double>(steps), 1.0);
    return std::lerp(final_rate, rate, (1 + std::cos(std::numbers::pi * elapsed)) / 2);
  };
}

Schedule warm_up(detail::Integer steps, Schedule after) {
  using namespace detail;
  const Call call("warm_up");
  if (steps < 0) fail("steps is {}, but must not be negative", steps);
  if (!after) fail("the schedule that follows is empty");
  return [steps, after = std::move(after)](std::int64_t step) {
    require_step(step);
    if (step >= steps) return after(step - steps);
    return after(0) * (static_cast<double>(step + 1) / static_cast<double>(steps));
  };
}

}  // namespace optim
}  // namespace tape
