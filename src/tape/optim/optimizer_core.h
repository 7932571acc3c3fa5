#pragma once

#include <limits>
#include <span>
#include <vector>

#include "tape/api/optim.h"
#include "tape/core/kernel_options.h"

namespace tape::detail {

// What copies of an Optimizer share. The optimizers differ only in their UpdateStep.
class OptimizerCore {
 public:
  OptimizerCore(Variables variables, const UpdateStep& settings);

  const Variables& variables() const { return variables_; }
  double learning_rate() const { return settings_.learning_rate; }
  void set_learning_rate(double learning_rate);
  void apply(std::span<const Tensor> gradients);
  NamedTensors state() const;
  void load_state(const NamedTensors& state);

 private:
  // What is remembered of one variable. Moments of 16-bit variables are float32.
  struct History {
    std::int64_t steps = 0;
    Tensors moments;
  };

  Variables variables_;
  UpdateStep settings_;
  std::vector<History> histories_;
};

// Throws unless the variables are floats, at least one, and all different.
void check_optimized(const Variables& variables);
inline constexpr double unbounded = std::numeric_limits<double>::infinity();
// Throws unless low <= value < high.
void check_setting(const char* name, double value, double low, double high);
// Throws unless the count is at least 1.
void check_count(const char* name, std::int64_t count);
// Throws InvalidArgument with every entry of `given` that is missing, extra or unlike that of `expected`.
void check_state(const NamedTensors& expected, const NamedTensors& given);

}  // namespace tape::detail
