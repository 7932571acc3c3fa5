// A thread makes one element. The transposes gather from the windows that cover it, in order, so need no
// atomics.
#include <optional>

#include "kernels/common/kernel_rules.h"
#include "kernels/common/long_sum.h"
#include "kernels/cuda/pixels.cuh"
#include "tape/core/dense_input.h"

namespace tape::detail::cuda {
namespace {

struct PoolPlan {
  PoolOp op;
  Window window;
  Divisor down_stride, across_stride;
  Pixels image, result;
  const std::byte* x;
  const std::int32_t* choices;
  std::byte* out;
  std::int64_t count;
};

template <class T>
__global__ void pool_kernel(const __grid_constant__ PoolPlan plan) {
  using Real = Computed<T>;
  T* out = reinterpret_cast<T*>(plan.out);
  for (const std::int64_t at : thread_share(plan.count)) {
    const Pixels::Place place = plan.result.place_of(at);
    const Covered rows(plan.window.height, place.y, plan.image.height.value());
    const Covered columns(plan.window.width, place.x, plan.image.width.value());
    const auto pixel = [&](std::int64_t i, std::int64_t j) {
      return reinterpret_cast<const T*>(
          plan.x)[plan.image.element_at({place.image, rows.first + i, columns.first + j, place.channel})];
    };
    if (plan.op == PoolOp::pick) {
      out[at] = pixel(plan.choices[at] / columns.count, plan.choices[at] % columns.count);
      continue;
    }
    double total = 0;
    auto best = convert<Real>(pixel(0, 0));
    std::int64_t chosen = 0;
    for (std::int64_t i = 0; i < rows.count; ++i) {
#pragma unroll 1
      for (std::int64_t j = 0; j < columns.count; ++j) {
        const auto value = convert<Real>(pixel(i, j));
        if (plan.op == PoolOp::average) {
          total += value;
        } else if (!(value <= best) && best == best) {
          best = value;
          chosen = i * columns.count + j;
        }
      }
    }
    if (plan.op == PoolOp::choose_maximum) {
      reinterpret_cast<std::int32_t*>(plan.out)[at] = static_cast<std::int32_t>(chosen);
    } else {
      out[at] = convert<T>(plan.op == PoolOp::average
                               ? static_cast<Real>(total / static_cast<double>(rows.count * columns.count))
                               : best);
    }
  }
}

// The windows along one axis that cover a position.
__device__ Share covering_windows(const WindowAxis& axis, const Divisor& stride, std::int64_t position,
                                  std::int64_t windows) {
  const std::int64_t padded = position + axis.before;
  return {padded < axis.taps ? 0 : stride.quotient(padded - axis.taps) + 1,
          std::min(stride.quotient(padded) + 1, windows), 1};
}

template <class T>
__global__ void unpool_kernel(const __grid_constant__ PoolPlan plan) {
  using Real = Computed<T>;
  for (const std::int64_t at : thread_share(plan.count)) {
    const Pixels::Place place = plan.image.place_of(at);
    LongSum<Real> total;
    for (const std::int64_t i :
         covering_windows(plan.window.height, plan.down_stride, place.y, plan.result.height.value())) {
      const Covered rows(plan.window.height, i, plan.image.height.value());
#pragma unroll 1
      for (const std::int64_t j :
           covering_windows(plan.window.width, plan.across_stride, place.x, plan.result.width.value())) {
        const Covered columns(plan.window.width, j, plan.image.width.value());
        const std::int64_t window = plan.result.element_at({place.image, i, j, place.channel});
        const auto value = convert<Real>(reinterpret_cast<const T*>(plan.x)[window]);
        if (plan.op == PoolOp::spread) {
          total.add(value / static_cast<Real>(rows.count * columns.count));
        } else if (plan.choices[window] == (place.y - rows.first) * columns.count + place.x - columns.first) {
          total.add(value);
        }
      }
    }
    reinterpret_cast<T*>(plan.out)[at] = convert<T>(total.value());
  }
}

}  // namespace

void CudaBackend::pool(PoolOp op, const Window& window, Views inputs, const View& out) {
  if (out.size == 0) return;
  const Queue queue(gpu_);
  if (inputs[0]->size == 0) return queue->stream.fill(out.data, 0, out.bytes());
  const DenseInput x(*inputs[0]);
  std::optional<DenseInput> choices;
  if (inputs.size() > 1) choices.emplace(*inputs[1]);
  const bool transposed = op == PoolOp::unpick || op == PoolOp::spread;
  const PoolPlan plan{op,
                      window,
                      Divisor(window.height.stride),
                      Divisor(window.width.stride),
                      Pixels(transposed ? out.shape : x->shape),
                      Pixels(transposed ? x->shape : out.shape),
                      x->data,
                      choices ? (*choices)->as<std::int32_t>() : nullptr,
                      out.data,
                      out.size};
  visit_dtype(x->dtype, [&]<class T>() {
    if constexpr (!std::integral<T>)
      queue.launch(transposed ? unpool_kernel<T> : pool_kernel<T>, grid_for(out.size), plan);
  });
}

}  // namespace tape::detail::cuda
