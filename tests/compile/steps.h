// What describe() shows of a compiled function that agrees with eager code.
#pragma once

#include <tape/compile.h>

#include <algorithm>

#include "ops/layouts.h"

namespace tape::testing {

// The description, once the results are found to be eager's on a second call.
inline std::string checked_steps(const MultiFunction& function, const Tensors& inputs, double tolerance = 0) {
  const auto compiled = compile(function);
  Tensors others;
  for (const Tensor& x : inputs) others.push_back(zeros_like(x));
  compiled(others);
  const Tensors actual = compiled(inputs), expected = function(inputs);
  INFO(compiled.describe());
  for (std::size_t i = 0; i < expected.size(); ++i)
    CHECK((tolerance == 0 ? same_bits(actual[i], expected[i]) : same(actual[i], expected[i], tolerance)));
  CHECK(static_cast<std::size_t>(std::ranges::count(compiled.describe(), '\n')) == compiled.stats().steps);
  return compiled.describe();
}

inline MultiFunction with_its_gradients(const MultiFunction& function) {
  return [function](const Tensors& in) {
    GradientTape tape;
    tape.watch(in);
    Tensors results = function(in);
    for (const Tensor& gradient : tape.gradient(results, in, {.unconnected = Unconnected::zero}))
      results.push_back(gradient);
    return results;
  };
}

// How many steps have that text before their site.
inline int steps_with(const std::string& steps, const std::string& text) {
  int count = 0;
  for (std::size_t line = 0; line < steps.size(); line = steps.find('\n', line) + 1) {
    const std::size_t end = std::min(steps.find("<-", line), steps.find('\n', line));
    count += steps.substr(line, end - line).find(text) != std::string::npos ? 1 : 0;
  }
  return count;
}

}  // namespace tape::testing
