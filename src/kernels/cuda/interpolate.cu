// linspace and linear resizing, with one thread for each result.
#include "kernels/common/interpolation.h"
#include "kernels/common/long_sum.h"
#include "kernels/cuda/walk.cuh"
#include "tape/core/dense_input.h"

namespace tape::detail::cuda {
namespace {

template <class T>
__global__ void linspace_kernel(EvenSteps steps, std::int64_t count, T* out) {
  for (const std::int64_t i : thread_share(count)) out[i] = convert<T>(steps.at(static_cast<double>(i)));
}

// From dense [outer, given, inner] to [outer, made, inner].
struct ResamplePlan {
  ResizedLine line;
  std::int64_t given, made, inner, count;
};

template <class T>
__global__ void resample_kernel(ResamplePlan plan, const T* x, T* out) {
  for (const std::int64_t at : thread_share(plan.count)) {
    const std::int64_t row = at / plan.inner;
    const std::int64_t position = row % plan.made;
    const T* sources = x + row / plan.made * plan.given * plan.inner + at % plan.inner;
    const ResizedLine::Taps taps = plan.line.taps_of(position);
    LongSum<T> total;
    for (std::int64_t tap = taps.first; tap < taps.first + taps.count; ++tap)
      total.add(sources[tap * plan.inner] * static_cast<T>(plan.line.weight(position, tap)));
    out[at] = static_cast<T>(total.value());
  }
}

}  // namespace

void CudaBackend::linspace(double first, double last, const View& out) {
  if (out.size == 0) return;
  const Queue queue(gpu_);
  visit_dtype(out.dtype, [&]<class T>() {
    if constexpr (!std::integral<T>)
      queue.launch(linspace_kernel<T>, grid_for(out.size), EvenSteps(first, last, out.size), out.size,
                   out.as<T>());
  });
}

void CudaBackend::resample(const Resampling& resampling, int axis, const View& x, const View& out) {
  if (out.size == 0) return;
  const Queue queue(gpu_);
  const DenseInput source(x);
  const ResamplePlan plan{ResizedLine(resampling), x.shape[axis], out.shape[axis],
                          extent_product(out.shape, axis + 1, out.rank()), out.size};
  visit_dtype(out.dtype, [&]<class T>() {
    if constexpr (std::floating_point<T>)
      queue.launch(resample_kernel<T>, grid_for(out.size), plan, source->as<T>(), out.as<T>());
  });
}

}  // namespace tape::detail::cuda
