// What an op does, in the terms that a pass over a program can work with. Passes never ask for a name.
#pragma once

#include "tape/core/kernel_options.h"
#include "tape/core/view.h"
#include "tape/core/window.h"

namespace tape::detail {

enum class OpKind : std::uint8_t {
  opaque,
  map,      // `element`, on inputs that broadcast
  convert,  // the same values in the result's dtype
  // Views.
  reshape,
  permute,  // by `dims`
  broadcast,
  slice,  // by `cuts`
  // Windows of the result are copies of the inputs.
  join,   // along `axis`. As an op gives it, `dims` has the extent of each piece
  pad,    // with `dims` before the first input, and the second all around
  patch,  // the first input, with the second combined into `cuts`
  reduce,
  gather,
  scatter,
  product,  // of matrices. A pass may give it an addend as a third input
  layer,    // a pass's own: a product, or a convolution by `window`, and then its `endings`
  update,   // output i is input i after a step, which cannot fail
  check,    // throws for some values
  effect    // does more than its result shows, so it runs every time, in its turn
};

// `count` positions of one axis, from `start` in steps of `step`. All of them are in range.
struct Cut {
  int axis;
  std::int64_t start, count, step = 1;
  bool drops_axis = false;
};

inline View cut_from(View whole, std::span<const Cut> cuts) {
  for (const Cut& cut : cuts) {
    whole = whole.sliced(cut.axis, cut.start, cut.count, cut.step);
    if (cut.drops_axis) whole = whole.without_axis(cut.axis);
  }
  return whole;
}

struct Structure {
  OpKind kind = OpKind::opaque;
  ElementOp element{};
  Reduction reduction{};
  AxisSet axes{};
  Combine combine{};
  Indexing indexing{};
  int axis = 0;
  Dims dims{};
  SmallVector<Cut, 1> cuts{};
  std::optional<RowOp> row_op{};  // of an opaque op that is this kernel on the last axis
  bool checks_indices = false;
  bool rectifies = false;  // a product that ends in relu
  Precision precision = Precision::full;
  bool gives_images = false;       // NHWC, as the kernels of its kind also take them
  std::optional<Window> window{};  // also of an opaque op that convolves its first input with the second
  // Each has the result so far as its first input, and the node's next inputs as its others.
  SmallVector<ElementOp, 4> endings{};

  bool is_view() const { return kind >= OpKind::reshape && kind <= OpKind::slice; }
  // Whether the op matters even if nothing uses its result.
  bool must_run() const { return checks_indices || kind == OpKind::check || kind == OpKind::effect; }
};

}  // namespace tape::detail
