// What a row of the op table is made of.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <utility>

#include "support/checks.h"

namespace tape::testing {

inline Device device_under_test() {
  const char* setting = std::getenv("TAPE_TEST_DEVICE");
  const std::string name = setting != nullptr ? setting : "";
  if (name.empty() || name == "cpu") return Device::cpu();
  if (name != "cuda") throw std::invalid_argument("TAPE_TEST_DEVICE must be cpu or cuda, not " + name);
  return Device::cuda();
}

// For the test of empty tensors, every axis of this extent shrinks to 0, in a row's inputs and results.
inline constexpr std::int64_t emptied_extent = 3;

// What a row's call sees. Each input is offered as an rvalue, so it is reused unless the test holds a copy.
struct Arguments {
  Tensors tensors;
  DType dtype;                         // the one under test
  std::int64_t rows = emptied_extent;  // or 0, once emptied
  Tensor&& operator[](std::size_t i) { return std::move(tensors[i]); }
};

inline Tensors as_list(Tensor result) { return {std::move(result)}; }
inline Tensors as_list(Tensors results) { return results; }
inline Tensors as_list(TopK best) { return {std::move(best.values), std::move(best.indices)}; }
inline Tensors as_list(Unique found) { return {found.values, found.inverse, found.counts}; }

struct OpCall {
  std::string declared;  // the function's name in the header
  std::string reported;  // its name in error messages
  std::string location;
  Tensors (*run_on)(Arguments& x);

  Tensors run(Arguments x) const { return run_on(x); }
};

// Keep each use on one line, which is the line that errors must name.
#define OP_AS(declared, reported, ...)                                                \
  OpCall {                                                                            \
    declared, reported, __FILE__ ":" + std::to_string(__LINE__) + ")",                \
        []([[maybe_unused]] Arguments& x) -> Tensors { return as_list(__VA_ARGS__); } \
  }
#define OP(name, ...) OP_AS(#name, #name, tape::name(__VA_ARGS__))

// The dtypes that an op takes. It must refuse the others.
enum class Takes : std::uint8_t { floats, wide_floats, numbers, anything, booleans };

enum class Quirk : std::uint8_t {
  none,
  rounds_each_step,   // 16-bit sums have the bits of the plain loop
  keeps_its_extents,  // an axis must be as long as the emptied ones
  blocks_gradients    // its derivative is 0, whatever finite differences say
};

// The float64 inputs and results take each dtype in turn; the others are indices and masks.
struct OpCase {
  OpCall call;
  Takes takes;
  Tensors inputs;
  Tensors expected;
  Quirk quirk = Quirk::none;
};

using Rows = std::vector<OpCase>;

inline Tensor reals(const detail::Nested& values) { return tensor<double>(values); }
inline Tensor ids(const detail::Nested& values) { return tensor<std::int64_t>(values); }
inline Tensor flags(const detail::Nested& values) { return tensor<bool>(values); }
inline Tensor shaped(const Shape& shape, const Values& values) { return from_span(values, shape); }

}  // namespace tape::testing
