// Each order checks J t, for a random direction t in each input, against finite differences: forward mode
// element by element, and reverse mode through a random projection u, as (u J) t = u (J t). The function for
// the next order is the gradient u J.
#include <cmath>

#include "ops/support.h"
#include "tape/api/forward_accumulator.h"
#include "tape/api/transforms.h"

namespace tape {
namespace detail {
namespace {

Tensors floats_among(const Tensors& tensors) {
  Tensors floats;
  std::ranges::copy_if(tensors, std::back_inserter(floats),
                       [](const Tensor& x) { return is_float(x.dtype()); });
  return floats;
}

Tensors float_results(const MultiFunction& function, const Tensors& inputs) {
  const UserCode user_code;
  return floats_among(function(inputs));
}

// Random signs, and magnitudes in [0.5, 1], so that no element can hide behind a small weight.
Tensor random_like(const Tensor& x, Rng& rng) {
  const DeviceScope scope(x.device());
  const Tensor u = rng.uniform(x.shape(), -0.5, 0.5, DType::float64);
  return narrowed(where(u < 0, u - 0.5, u + 0.5), x.dtype());
}

// The gradient of the results' projection on `weights`, by every float input.
MultiFunction projected_gradient(const MultiFunction& function, const Tensors& weights) {
  return [function, weights](Tensors inputs) {
    for (Tensor& input : inputs) input = identity(input);
    GradientTape tape({.watch_accessed_variables = false});
    tape.watch(floats_among(inputs));
    return tape.gradient(float_results(function, inputs), floats_among(inputs), {weights, Unconnected::zero});
  };
}

class GradientCheck {
 public:
  GradientCheck(const Tensors& inputs, double tolerance) : inputs_(inputs), tolerance_(tolerance) {}

  // Returns the function whose first derivative is this one's second.
  MultiFunction check_order(const MultiFunction& function, int order) {
    Tensors weights;
    for (const Tensor& result : float_results(function, inputs_))
      weights.push_back(random_like(result, rng_));
    MultiFunction gradient = projected_gradient(function, weights);
    const Tensors gradients = gradient(inputs_);
    for (std::size_t input = 0, next = 0; input < inputs_.size(); ++input) {
      if (!is_float(inputs_[input].dtype())) continue;
      const Tensor direction = random_like(inputs_[input], rng_);
      const Probe probe{function, input, direction, weights,
                        sum(gradients[next++] * direction).item<double>()};
      check_input(probe, order);
    }
    return gradient;
  }

 private:
  struct Probe {
    const MultiFunction& function;
    std::size_t input;
    const Tensor& direction;
    const Tensors& weights;
    double by_reverse_mode;
  };

  // A wrong rule is wrong at every step size. A right one need only agree at one: a long step may cross a
  // kink, and a short one drowns in rounding.
  void check_input(const Probe& probe, int order) const {
    const Tensors tangents = by_forward_mode(probe);
    std::string first_complaint;
    for (const double step : {1e-4, 1e-6, 1e-3, 1e-8, 1e-2}) {
      const std::string complaint = compare(probe, tangents, by_differences(probe, step));
      if (complaint.empty()) return;
      if (first_complaint.empty()) first_complaint = complaint;
    }
    fail<GradientError>("at order {}, along a random direction in input {}, {}", order, probe.input,
                        first_complaint);
  }

  Tensors by_forward_mode(const Probe& probe) const {
    Tensors inputs = inputs_;
    inputs[probe.input] = identity(inputs[probe.input]);
    ForwardAccumulator accumulator(inputs[probe.input], probe.direction);
    Tensors tangents = float_results(probe.function, inputs);
    for (Tensor& result : tangents) result = accumulator.jvp(result, Unconnected::zero);
    return tangents;
  }

  // The five-point stencil.
  Tensors by_differences(const Probe& probe, double step) const {
    const auto at = [&](double steps) {
      Tensors inputs = inputs_;
      inputs[probe.input] += probe.direction * (steps * step);
      return float_results(probe.function, inputs);
    };
    const std::array<Tensors, 4> values = {at(-2), at(-1), at(1), at(2)};
    Tensors slopes;
    for (std::size_t i = 0; i < probe.weights.size(); ++i) {
      // A result that stays infinite, as a masked one does, has not changed.
      const auto change = [&](const Tensors& from, const Tensors& to) {
        return where(equal(from.at(i), to.at(i)), 0, to[i] - from[i]);
      };
      slopes.push_back((8 * change(values[1], values[2]) - change(values[0], values[3])) / (12 * step));
    }
    return slopes;
  }

  // What disagrees, or nothing.
  std::string compare(const Probe& probe, const Tensors& tangents, const Tensors& slopes) const {
    const auto largest = [](const Tensor& x) { return std::max(max(abs(x)).item<double>(), 0.0); };
    const auto agree = [&](double error, double scale) {
      return std::isfinite(scale) && error <= tolerance_ * std::max(scale, 1.0);
    };
    double projected = 0;
    double scale = 0;
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      projected += sum(slopes[i] * probe.weights[i]).item<double>();
      scale = std::hypot(scale, norm(slopes[i]).item<double>());
    }
    if (!agree(std::abs(projected - probe.by_reverse_mode), scale)) {
      return fmt::format("reverse mode gives {:.9g} but finite differences give {:.9g}",
                         probe.by_reverse_mode, projected);
    }
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      const double error = largest(slopes[i] - tangents[i]);
      if (!agree(error, largest(slopes[i])))
        return fmt::format("forward mode is {:.3g} from finite differences in float result {}", error, i);
    }
    return {};
  }

  const Tensors& inputs_;
  double tolerance_;
  Rng rng_{0};
};

}  // namespace
}  // namespace detail

void check_gradients(const MultiFunction& function, const Tensors& float64_inputs, CheckOptions options) {
  using namespace detail;
  const Call call("check_gradients");
  if (!function) fail("the function is empty");
  if (options.order < 1 || std::isnan(options.tolerance) || options.tolerance <= 0) {
    fail("the order must be at least 1 and the tolerance above 0, but they are {} and {}", options.order,
         options.tolerance);
  }
  const Tensors floats = floats_among(float64_inputs);
  if (floats.empty()) fail("there is no float input to differentiate by");
  for (const Tensor& input : floats) {
    if (input.dtype() != DType::float64)
      fail("finite differences need float64 inputs, but one is {}; convert with cast", input.dtype());
  }
  const NoRecording unrecorded;
  GradientCheck check(float64_inputs, options.tolerance);
  MultiFunction derivative = function;
  for (int order = 1; order <= options.order; ++order) derivative = check.check_order(derivative, order);
}

}  // namespace tape
