#include <algorithm>
#include <optional>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {

void CpuBackend::pool(PoolOp op, const Window& window, Views inputs, const View& out) {
  if (out.size == 0) return;
  const bool writes_image = op == PoolOp::unpick || op == PoolOp::spread;
  // A gradient's pixel is a running sum over all the windows that cover it.
  const auto covering = [&](const WindowAxis& axis, int along) {
    return std::min(divide_up(axis.taps, axis.stride), inputs[0]->shape[along]);
  };
  const bool long_sums = writes_image && covering(window.height, 1) * covering(window.width, 2) >
                                             thresholds.longest_running_sum / 16;
  const DenseInput x(*inputs[0], long_sums ? DType::float64 : compute_dtype(inputs[0]->dtype));
  const std::optional<DenseInput> choices =
      inputs.size() > 1 ? std::make_optional<DenseInput>(*inputs[1]) : std::nullopt;
  const std::int32_t* chosen = choices ? (*choices)->as<std::int32_t>() : nullptr;
  const Tensor widened =
      is_float(out.dtype) && out.dtype != x->dtype ? detail::allocate(out.with(x->dtype)) : Tensor();
  const View& written = widened.defined() ? impl_of(widened) : out;
  const View& image = writes_image ? out : *x;
  const View& result = writes_image ? *x : out;
  const PoolArguments arguments{window,         image.shape[1],  image.shape[2],
                                image.shape[3], result.shape[1], result.shape[2],
                                x->data,        chosen,          written.data};
  const PoolLoop loop = simd().pool_loop(x->dtype);
  parallel_for(out.shape[0] * out.shape[1], image.size + result.size,
               [&](std::int64_t first, std::int64_t last) { loop(op, arguments, first, last); });
  if (widened.defined()) copy(written, out);
}

}  // namespace tape::detail::cpu
