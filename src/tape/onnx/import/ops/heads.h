// Between attention's two layouts: [batch, heads, positions, features], and [batch, positions, all features].
#pragma once

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

// From either layout. For the first, `heads` may be 0.
inline Tensor heads_second(const Tensor& x, std::int64_t heads) {
  if (x.rank() == 4 && (heads == 0 || heads == x.dim(1))) return x;
  if (x.rank() != 3 || heads < 1 || x.dim(2) % heads != 0)
    fail("shape {} does not divide into the {} heads that the attributes give", x.shape(), heads);
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

inline Tensor packed_heads(const Tensor& x) {
  return reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

}  // namespace tape::detail::importer
