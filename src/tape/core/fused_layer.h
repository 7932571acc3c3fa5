// A product or a convolution in float32, and light ops on its results while they are in the cache. A
// convolution has one group, or one for each channel.
#pragma once

#include "tape/core/fusion.h"
#include "tape/core/tensor_impl.h"
#include "tape/core/window.h"

namespace tape::detail {

struct FusedLayer {
  struct Ending {
    ElementOp op;
    SmallVector<BufferView, 2> operands;  // dense: one number, one for each column, or one for each result
  };

  bool is_depthwise() const { return weights.view.shape[-2] != x.view.shape[-1]; }

  BufferView x, weights, out;  // only the weights may have any layout; a matrix x has contiguous rows
  std::optional<Window> window;
  std::vector<Ending> endings{};
  // Its address is that of host_packed_weights(weights), or null. The bits are the same either way.
  std::optional<BufferId> packed{};
};
// Whether there is such a kernel for the convolution, and it is likely to beat the op's own.
bool host_layer_suits(const Window& window, const Shape& image, const Shape& filter, const Shape& result);
Tensor host_packed_weights(const View& weights, bool is_depthwise);
std::unique_ptr<Kernel> host_layer_kernel(FusedLayer layer);

}  // namespace tape::detail
