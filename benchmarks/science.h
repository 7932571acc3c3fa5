// Scientific problems in float64, written as a user would. jax_science.py has the same ones.
#pragma once

#include <tape/functional.h>

#include "harness.h"

namespace bench {

// A formula, so that Python can make the same values.
tape::Tensor wave(const tape::Shape& shape, double c, double scale = 1, double offset = 0,
                  tape::DType dtype = tape::DType::float64);

// All the data are arguments, so that neither compiler can fold them.
struct Problem {
  tape::MultiFunction function;
  tape::Tensors arguments;
};
Step step_for(const Problem& problem);
Workload workload_of(const std::string& name, Problem (*make)(std::int64_t scale));

Problem bundle_adjustment(std::int64_t scale);
Problem tall_jacobian(std::int64_t scale);
Problem rosenbrock_hessian(std::int64_t scale);
Problem per_example_gradients(std::int64_t scale);

}  // namespace bench
