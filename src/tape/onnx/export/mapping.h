// How each primitive is written in ONNX's ops. One with no mapping is refused.
#pragma once

#include <limits>

#include "tape/onnx/export/value.h"

namespace tape::detail::exporter {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// One output of one op in a trace.
struct OpUse {
  Value operator[](std::size_t i) const { return inputs[i]; }
  // A value that no file can hold.
  Value refuse(std::string reason) const;

  OnnxGraph& graph;
  const Structure& structure;
  const AttributeList& attributes;
  Values inputs;
  std::uint32_t output;
  const TensorSpec& result;
};

struct Mapping {
  enum class Inputs : std::uint8_t {
    widened,  // 16-bit floats to float32 and uint8 to int32, since runtimes lack kernels for them
    as_they_are
  };

  std::string_view primitive;
  // Its result is then cast to the op's dtype.
  Value (*write)(const OpUse& op);
  Inputs inputs = Inputs::widened;
};

std::span<const Mapping> elementwise_mappings();
std::span<const Mapping> layout_mappings();
std::span<const Mapping> indexing_mappings();
std::span<const Mapping> reduction_mappings();
std::span<const Mapping> row_mappings();
std::span<const Mapping> product_mappings();
std::span<const Mapping> window_mappings();

// What several families need.

// Ordered as x is, but that NaN is above +inf, or else below -inf. No key is NaN, and only NaN's is infinite.
Value order_key(Value x, bool nan_is_largest = true);
// Of the last axis. A row of -inf gives zeros.
Value softmax(Value x);
Value times_softmax_jacobian(Value vector, Value probabilities);

}  // namespace tape::detail::exporter
