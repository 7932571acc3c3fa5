#include <optional>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/indices.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {
namespace {

void check_class_ids(const View& ids, std::int64_t classes) {
  for (std::int64_t i = 0; i < ids.size; ++i) {
    const std::int64_t id = ids.as<std::int64_t>()[i];
    if (id < 0 || id >= classes) fail_index(ids.shape, i, id, classes);
  }
}

// The extent of the last axis in memory, if x lies as [..., width, plane], and else 0.
std::int64_t plane_of(const View& x) {
  const std::int64_t width = x.shape[-1];
  const std::int64_t plane = x.strides.back();
  if (x.dense || width > thresholds.widest_crossed_row || plane < thresholds.shortest_vector_slice ||
      x.size % (width * plane) != 0)
    return 0;
  const std::int64_t images = x.size / (width * plane);
  const std::optional<Strides> found = reshaped_strides(x.shape, x.strides, {images, plane, width});
  return found && (*found)[1] == 1 && (images == 1 || (*found)[0] == width * plane) ? plane : 0;
}

}  // namespace

void CpuBackend::rowwise(RowOp op, Views inputs, double epsilon, const View& out) {
  if (out.size == 0) return;
  const View& x = *inputs.front();
  RowArguments arguments{{}, out.data, x.shape[-1], epsilon};
  std::array<std::optional<DenseInput>, 3> dense;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_ids = is_index(inputs[i]->dtype);
    if (inputs[i]->dtype == x.dtype && inputs[i]->rank() == x.rank() && x.size > 0)
      arguments.planes[i] = plane_of(*inputs[i]);
    const View& input = arguments.planes[i] != 0
                            ? *inputs[i]
                            : *dense[i].emplace(*inputs[i], is_ids ? DType::int64 : x.dtype);
    if (is_ids) check_class_ids(input, arguments.width);
    arguments.inputs[i] = input.data;
  }
  const RowLoop loop = simd().row_loop(op, x.dtype);
  parallel_for(extent_product(x.shape, 0, x.rank() - 1), x.size * 6,
               [&](std::int64_t first, std::int64_t last) { loop(arguments, first, last); });
}

}  // namespace tape::detail::cpu
