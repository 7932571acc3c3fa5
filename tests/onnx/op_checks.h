// What the tests of single ops share.
#pragma once

#include <tape/compile.h>

#include "model_text.h"
#include "support/checks.h"

namespace tape::testing {

inline constexpr int newest = 29;

// 1, 2, 3, ...
inline Tensor ramp(const Shape& shape) { return reshape(cumsum(reshape(ones(shape), {-1}), 0), shape); }

inline Verdict refuses_to_load(const std::string& op, std::size_t inputs,
                               const std::vector<std::string>& words, int opset = newest) {
  return throws<FileError>([&] { return one_node(op, Tensors(inputs, ones({})), opset); }, words);
}
inline Verdict rejects(const std::string& op, const Tensors& inputs, const std::vector<std::string>& words) {
  return throws<InvalidArgument>([&] { return run_node(op, inputs, newest, 1); }, words);
}

// Checks two orders of derivatives in the float64 inputs, and that compiling changes nothing.
inline void check_op(const std::string& op, const Tensors& inputs, int outputs = 1) {
  CAPTURE(op);
  const onnx::Model model = one_node(op, inputs, newest, outputs);
  Tensors floats = inputs;
  std::erase_if(floats, [](const Tensor& x) { return !x.defined() || x.dtype() != DType::float64; });
  const MultiFunction function = [&](const Tensors& varied) {
    Tensors all;
    auto next = varied.begin();
    for (const Tensor& x : inputs) {
      if (x.defined()) all.push_back(x.dtype() == DType::float64 ? *next++ : x);
    }
    return model(all);
  };
  CHECK_NOTHROW(check_gradients(function, floats, {.order = 2}));
  CHECK(same(compile(function)(floats)[0], function(floats)[0], 1e-12));
}

}  // namespace tape::testing
