// x is read where it lies, however it is strided, so the cost is that of the output. A bad index gives zeros.
#include "kernels/cuda/indices.cuh"
#include "kernels/cuda/move.cuh"
#include "kernels/cuda/walk.cuh"
#include "tape/core/dense_input.h"

namespace tape::detail::cuda {
namespace {

struct GatherSource {
  enum Offset : std::uint8_t { in_x, in_indices };

  Walk<2> walk;
  IndexReader indices;
  const std::byte* x;

  template <class Bits>
  __device__ std::int64_t fetch(std::int64_t i, Bits& value) const {
    auto offsets = walk(i);
    if (indices.locate(offsets[in_indices], offsets[in_x])) value = read_at<Bits>(x + offsets[in_x]);
    return i;
  }
};

// Each axis of the output moves through x, or through the indices, or for Indexing::Kind::elements both.
Walk<2> gather_walk(const View& out, Strides x_steps, const Shape& indices, const IndexedAxes& axes,
                    bool by_element) {
  const Strides index_steps = dense_strides(dims_of(indices, 0, axes.index_rank));
  if (by_element) {
    x_steps[axes.first] = 0;
    return {out.shape, {x_steps, index_steps}};
  }
  const Strides outer(x_steps.begin(), x_steps.begin() + axes.first);
  const Strides inner(x_steps.begin() + axes.last, x_steps.end());
  return {out.shape,
          {joined(joined(outer, Strides(index_steps.size())), inner),
           joined(joined(Strides(outer.size()), index_steps), Strides(inner.size()))}};
}

__global__ void check_indices_kernel(const __grid_constant__ IndexReader indices, std::int64_t count) {
  for (const std::int64_t i : thread_share(count)) {
    std::int64_t unused = 0;
    indices.locate(i, unused);
  }
}

}  // namespace

void IndexReader::check_only(const Queue& queue, std::int64_t count) const {
  if (depth_ > 0) queue.launch(check_indices_kernel, grid_for(count), *this, count);
}

void CudaBackend::gather(const View& x, const View& indices, Indexing indexing, const View& out) {
  const Queue queue(gpu_);
  const DenseInput dense(indices);
  const IndexedAxes axes(indices.shape, indexing);
  const Strides steps = byte_steps(x, x.shape);
  const IndexReader reader(queue, *dense, dims_of(x.shape, axes.first, axes.last),
                           steps.begin() + axes.first);
  if (out.size == 0) return reader.check_only(queue, axes.count);

  GatherSource source{gather_walk(out, steps, indices.shape, axes, indexing.kind == Indexing::Kind::elements),
                      reader, x.data};
  const std::int64_t element = size_of(x.dtype);
  const auto& inner = source.walk.axes[0];
  std::int64_t unit = element;
  if (inner.steps[GatherSource::in_x] == element && inner.steps[GatherSource::in_indices] == 0) {
    Alignment alignment(x.data, out.data, inner.extent.value() * element);
    for (int axis = 1; axis < source.walk.rank; ++axis)
      alignment.add(source.walk.axes[axis].steps[GatherSource::in_x]);
    for (int axis = axes.first; axis < axes.last; ++axis) alignment.add(steps[axis]);
    unit = alignment.bytes();
    source.walk.group(0, unit / element);
  }
  move_units(queue, source, unit, out.bytes() / unit, out.data);
}

}  // namespace tape::detail::cuda
