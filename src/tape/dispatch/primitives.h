// The one list of primitives. An op whose name is not here, or in the table of elementwise ops, does not
// compile.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "kernels/common/element_ops.h"

namespace tape::detail {

inline constexpr auto primitive_names = [] {
  // clang-format off
  constexpr auto others = std::to_array<std::string_view>({
      // New tensors
      "full", "arange", "linspace", "random", "split_generator",
      // The same values
      "cast", "to", "copy", "stop_gradient", "checked",
      // Layout
      "reshape", "transpose", "broadcast_to", "slice", "region", "update_region", "concat", "pad", "pad_from_edges",
      // Indices
      "gather", "scatter", "scatter_extreme", "last_duplicates", "argsort", "searchsorted",
      // Reductions and scans
      "sum", "mean", "prod", "max", "min", "norm", "root_sum_of_squares", "sum_of_products", "mean_square",
      "cumsum", "cumprod", "cumprod_grad", "recurrence",
      // Rows
      "softmax", "softmax_grad", "log_softmax", "log_softmax_grad", "logsumexp", "normalize", "normalize_grad",
      "rms_normalize", "rms_normalize_grad", "softmax_cross_entropy", "cross_entropy_grad",
      // Products
      "matmul", "masked_matmul", "conv2d", "conv2d_transpose", "conv2d_filter_grad", "attention", "attention_grad",
      // Linear algebra
      "cholesky", "lu", "solve", "solve_triangular", "lstsq", "det", "slogdet", "cofactors", "cofactors_grad",
      "qr", "eigh", "svd", "expm",
      // Pooling and resizing
      "resample",
      "avg_pool2d", "avg_pool2d_grad", "max_pool2d", "max_pool2d_choices", "max_pool2d_pick", "max_pool2d_grad",
      // Training
      "optimizer_step", "collective", "agreement", "ticket",
      // Calls of a user's function
      "custom_op", "first_order_gradients", "recompute"});
  // clang-format on
  std::array<std::string_view, element_table.size() + others.size()> names;
  std::ranges::copy(others, std::ranges::transform(element_table, names.begin(), &ElementTraits::name).out);
  return names;
}();

constexpr bool is_primitive(std::string_view name) { return std::ranges::count(primitive_names, name) == 1; }

}  // namespace tape::detail
