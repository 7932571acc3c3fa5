// cuBLAS multiplies floats. It has no wrapping integers, and cannot leave out zeros, so a plain kernel does
// those.
#include <optional>

#include "kernels/common/element_ops.h"
#include "kernels/common/long_sum.h"
#include "kernels/common/widening.h"
#include "kernels/cuda/long_product.h"
#include "kernels/cuda/walk.cuh"
#include "tape/core/tensor_impl.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cuda {
namespace {

struct DotPlan {
  Walk<2> starts;
  const std::byte *a, *b;
  std::int64_t a_step, b_step, length, count;
};

// An integer product is written whole. A float product is only mended where it is NaN.
template <class T>
__global__ void dot_kernel(const __grid_constant__ DotPlan plan, T* out) {
  for (const std::int64_t at : thread_share(plan.count)) {
    if (std::floating_point<T> && out[at] == out[at]) continue;
    const auto starts = plan.starts(at);
    T wrapped = 0;
    LongSum<T> sum;
#pragma unroll 1
    for (std::int64_t i = 0; i < plan.length && sum.total == sum.total; ++i) {
      const T a = read_at<T>(plan.a + starts[0] + i * plan.a_step);
      const T b = read_at<T>(plan.b + starts[1] + i * plan.b_step);
      if constexpr (std::integral<T>) {
        wrapped = combine_elements<ElementOp::add>(wrapped, combine_elements<ElementOp::multiply>(a, b));
      } else if (a != 0 && b != 0) {
        sum.add(a * b);
      }
    }
    out[at] = std::integral<T> ? wrapped : static_cast<T>(sum.value());
  }
}

void launch_dots(const Queue& queue, const View& a, const View& b, const View& out) {
  const int row_axis = out.rank() - 2;
  const int column_axis = out.rank() - 1;
  const std::int64_t length = a.shape[-1];
  Strides a_steps = byte_steps(a, with_extent(out.shape, column_axis, length));
  Strides b_steps = byte_steps(b, with_extent(out.shape, row_axis, length));
  const std::int64_t a_step = std::exchange(a_steps[column_axis], 0);
  const std::int64_t b_step = std::exchange(b_steps[row_axis], 0);
  const DotPlan plan{
      Walk<2>(out.shape, {a_steps, b_steps}), a.data, b.data, a_step, b_step, length, out.size};
  visit_stored(out.dtype, [&]<class T>() {
    if constexpr (!HalfType<T>) queue.launch(dot_kernel<T>, grid_for(out.size), plan, out.as<T>());
  });
}

// One side of a product, copied only if cuBLAS cannot read it where it lies, or would need many calls to.
class Factor {
 public:
  Factor(const View& x, const Shape& batch) {
    if (adopt(x, batch)) return;
    copy_ = copy_of(x, x.dtype);
    adopt(impl_of(copy_), batch);
  }

  const Strides& batch_strides() const { return batch_strides_; }
  Matrices at(std::int64_t offset_bytes, std::int64_t batch_step) const {
    return {first_.data + offset_bytes, first_.leading, batch_step, first_.transposed};
  }

 private:
  bool adopt(const View& x, const Shape& batch) {
    const Shape own_batch = dims_of(x.shape, 0, x.rank() - 2);
    batch_strides_ = broadcast_strides(own_batch, x.strides, batch);
    const Walk<1> own(own_batch, {x.strides});
    if (own.rank > 1 || own.axes[0].steps[0] < 0) return false;
    for (const bool transposed : {false, true}) {
      const int inner = x.rank() - (transposed ? 2 : 1);
      const int outer = x.rank() - (transposed ? 1 : 2);
      first_ = {x.data, x.shape[outer] == 1 ? x.shape[inner] : x.strides[outer], 0, transposed};
      if ((x.shape[inner] == 1 || x.strides[inner] == 1) && first_.leading >= x.shape[inner]) return true;
    }
    return false;
  }

  Tensor copy_;
  Matrices first_{};
  Strides batch_strides_;
};

// cuBLAS steps through one axis of batches, the longest. Others remain only where the factors broadcast.
void multiply_batches(Backend& backend, const Queue& queue, const View& a, const View& b, const View& out,
                      Precision precision) {
  const Shape batch = dims_of(out.shape, 0, out.rank() - 2);
  const Factor left(a, batch);
  const Factor right(b, batch);
  Walk<3> walk(batch, {left.batch_strides(), right.batch_strides(), out.strides});
  auto* axes = walk.axes.data();
  std::iter_swap(axes, std::max_element(axes, axes + walk.rank, [](const auto& x, const auto& y) {
                   return x.extent.value() < y.extent.value();
                 }));
  const std::int64_t batches = axes[0].extent.value();
  for (std::int64_t call = 0; call < walk.size() / batches; ++call) {
    std::array<std::int64_t, 3> bytes{};
    for (std::int64_t axis = 1, rest = call; axis < walk.rank; rest /= axes[axis++].extent.value()) {
      for (std::size_t i = 0; i < bytes.size(); ++i)
        bytes[i] +=
            rest % axes[axis].extent.value() * axes[axis].steps[i] * size_of(i < 2 ? a.dtype : out.dtype);
    }
    multiply_in_parts(backend, queue,
                      {a.dtype,
                       out.dtype,
                       batches,
                       out.shape[-2],
                       out.shape[-1],
                       a.shape[-1],
                       left.at(bytes[0], axes[0].steps[0]),
                       right.at(bytes[1], axes[0].steps[1]),
                       {out.data + bytes[2], out.shape[-1], axes[0].steps[2]},
                       false,
                       precision});
  }
}

}  // namespace

bool CudaBackend::gains_from(Precision /*precision*/) { return gpu_.blas.rounds_factors(); }

void CudaBackend::matmul(const View& a, const View& b, const View& out, Precision precision) {
  if (out.size == 0) return;
  const Queue queue(gpu_);
  if (a.shape[-1] == 0) return queue->stream.fill(out.data, 0, out.bytes());
  if (!is_float(out.dtype)) return launch_dots(queue, a, b, out);
  if (queue->blas.takes(a.dtype, b.dtype, out.dtype))
    return multiply_batches(*this, queue, a, b, out, precision);
  multiply_widened(*this, {thresholds.device_widened_elements}, a, b, out);
}

void CudaBackend::mend_product(const View& a, const View& b, const View& out) {
  if (out.size > 0 && a.shape[-1] > 0) launch_dots(Queue(gpu_), a, b, out);
}

}  // namespace tape::detail::cuda
