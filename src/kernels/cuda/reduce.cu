// A team of threads folds a fixed part of each result's elements, and further passes fold the parts. The tree
// depends on the shape alone, so the bits repeat. Floats are folded in double.
#include <optional>

#include "kernels/common/element_ops.h"
#include "kernels/common/kernel_rules.h"
#include "kernels/common/products_apart.h"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/walk.cuh"
#include "tape/core/tensor_impl.h"

namespace tape::detail::cuda {
namespace {

// `length` elements, `step` bytes apart, for each position of `results`.
struct ReduceInput {
  const std::byte* data;
  DType dtype;
  Walk<1> results;
  std::int64_t length, step;
  // Whether neighbouring threads take neighbouring elements of one result, or neighbouring results.
  bool along_rows;
};

struct ReducePlan {
  ReduceInput x;
  Reduction reduction;
  bool packed = false;
  int team = 1;
  std::int64_t results = 0, items = 0,
               part_items = 0;  // an item is a pack along a row, and otherwise an element
  Divisor parts{};
  std::int64_t tiles = 0;
  double divisor = 1;
  DType out_dtype{};
  std::byte* out = nullptr;  // [results, parts]
};

template <ElementOp op, class Wide>
constexpr Wide fold_identity() {
  using Limits = std::numeric_limits<Wide>;
  if (op == ElementOp::maximum) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  if (op == ElementOp::minimum) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return op == ElementOp::multiply ? Wide{1} : -Wide{0};  // only -0.0 leaves a sum of -0.0 as it is
}

template <ElementOp op, class T>
__device__ Total<T> fold_items(const ReducePlan& plan, const std::byte* x, Share items) {
  auto total = fold_identity<op, Total<T>>();
  if (!plan.x.along_rows) {
#pragma unroll 4
    for (const std::int64_t i : items)
      total = combine_elements<op>(total, convert<Total<T>>(read_at<T>(x + i * plan.x.step)));
    return total;
  }
  constexpr int lanes = std::min(lanes_of<T>, 4);
#pragma unroll 1
  for (const std::int64_t i : items) {
    const std::int64_t count = plan.x.length - i * lanes;
    const auto pack = Pack<T, lanes>::load(x + i * lanes * plan.x.step, plan.x.step, count, plan.packed);
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      if (lane < count) total = combine_elements<op>(total, convert<Total<T>>(pack[lane]));
    }
  }
  return total;
}

template <class Wide>
__device__ void store_total(const ReducePlan& plan, std::int64_t at, Wide total) {
  if constexpr (std::floating_point<Wide>) total /= plan.divisor;
  constexpr DType first = std::integral<Wide> ? DType::uint8 : DType::float16;
  constexpr DType last = std::integral<Wide> ? DType::int64 : DType::float64;
  select_case<first, last>(plan.out_dtype, [&]<DType dtype>() {
    reinterpret_cast<Stored<dtype>*>(plan.out)[at] = from_total<Stored<dtype>>(total);
  });
}

// A tile is one part of as many results as the block has teams.
template <class T>
__global__ void reduce_kernel(const __grid_constant__ ReducePlan plan) {
  __shared__ std::array<Total<T>, block_threads> totals;
  const int thread = static_cast<int>(threadIdx.x);
  const int teams = static_cast<int>(blockDim.x) / plan.team;
  const int team = plan.x.along_rows ? thread / plan.team : thread % teams;
  const int member = plan.x.along_rows ? thread % plan.team : thread / teams;
  const int spacing = plan.x.along_rows ? 1 : teams;
  for (std::int64_t tile : block_share(plan.tiles)) {
    const std::int64_t part = plan.parts.split(tile);
    const std::int64_t result = tile * teams + team;
    const bool active = result < plan.results;
    const std::int64_t first = part * plan.part_items;
    const Share items{first + member, active ? std::min(first + plan.part_items, plan.items) : 0, plan.team};
    const std::byte* x = plan.x.data + (active ? plan.x.results(result)[0] : 0);
    constexpr Reduction last = std::integral<Total<T>> ? Reduction::minimum : Reduction::norm;
    select_case<Reduction::mean, last>(plan.reduction, [&]<Reduction reduction>() {
      constexpr ElementOp op = combining_op(reduction);
      totals[thread] = fold_items<op, T>(plan, x, items);
      for (int half = plan.team / 2; half > 0; half /= 2) {
        __syncthreads();
        if (member < half)
          totals[thread] = combine_elements<op>(totals[thread], totals[thread + half * spacing]);
      }
    });
    if (active && member == 0) store_total(plan, result * plan.parts.value() + part, totals[thread]);
    __syncthreads();
  }
}

int power_of_two_for(std::int64_t count, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::min<std::int64_t>(count, most))));
}

void fold_passes(const Queue& queue, Reduction reduction, const ReduceInput& x, double divisor,
                 const View& out) {
  constexpr std::int64_t least_items_a_thread = 4;
  constexpr std::int64_t most_items_a_thread = 32;
  const std::int64_t element = size_of(x.dtype);
  const std::int64_t lanes = std::min<std::int64_t>(widest_access / element, 4);
  Alignment alignment(x.data);
  for (int axis = 0; axis < x.results.rank; ++axis) alignment.add(x.results.axes[axis].steps[0]);

  ReducePlan plan{x, reduction, x.step == element && alignment.bytes() >= lanes * element};
  plan.results = out.size;
  plan.items = x.along_rows ? divide_up(x.length, lanes) : x.length;
  const int least_teams = x.along_rows ? 1 : power_of_two_for(out.size, warp_threads);
  plan.team = power_of_two_for(divide_up(plan.items, least_items_a_thread), block_threads / least_teams);
  plan.part_items = plan.team * most_items_a_thread;
  const std::int64_t parts = divide_up(plan.items, plan.part_items);
  const int teams = power_of_two_for(out.size, block_threads / plan.team);
  plan.parts = Divisor(parts);
  plan.tiles = divide_up(out.size, teams) * parts;

  const auto launch = [&](std::byte* results, DType dtype) {
    plan.out = results;
    plan.out_dtype = dtype;
    visit_stored(x.dtype,
                 [&]<class T>() { queue.launch(reduce_kernel<T>, {plan.tiles, teams * plan.team}, plan); });
  };
  if (parts == 1) {
    plan.divisor = divisor;
    return launch(out.data, out.dtype);
  }
  const DType wide = is_float(x.dtype) ? DType::float64 : DType::int64;
  const Workspace partial = queue.workspace(out.size * parts * size_of(wide));
  launch(partial.data(), wide);
  const Walk<1> rows({out.size}, {Strides{parts * size_of(wide)}});
  fold_passes(queue, reduction, {partial.data(), wide, rows, parts, size_of(wide), true}, divisor, out);
}

// The reduced axes of x come last. There is no result if they cannot be walked as one.
std::optional<ReduceInput> reduce_input(const View& x, int kept, bool along_rows) {
  const Strides steps = byte_steps(x, x.shape);
  const Walk<1> reduced(dims_from(x.shape, kept), {Strides(steps.begin() + kept, steps.end())});
  if (reduced.rank > 1) return std::nullopt;
  return ReduceInput{x.data,
                     x.dtype,
                     Walk<1>(dims_of(x.shape, 0, kept), {steps}),
                     reduced.size(),
                     reduced.axes[0].steps[0],
                     along_rows};
}

}  // namespace

void CudaBackend::reduce(Reduction reduction, const View& x, AxisSet axes, const View& out) {
  if (out.size == 0) return;
  const Queue queue(gpu_);
  if (x.size == 0) {
    const double result = result_over_nothing(reduction, x.dtype);
    return copy(impl_of(detail::upload(&result, {{}, DType::float64, x.device})), out);
  }
  int kept = 0;
  bool along_rows = true;
  for (int axis = 0; axis < x.rank(); ++axis) {
    kept += axes.contains(axis) ? 0 : 1;
    if (x.shape[axis] > 1) along_rows = axes.contains(axis);
  }
  const View ordered = x.permuted(moved_to_end(axes, x.rank()));
  Tensor copied;
  std::optional<ReduceInput> input = reduce_input(ordered, kept, along_rows);
  if (!input) {
    copied = copy_of(ordered, x.dtype);
    input = reduce_input(impl_of(copied), kept, along_rows);
  }
  fold_passes(queue, reduction, *input, reduction == Reduction::mean ? static_cast<double>(input->length) : 1,
              out);
}

void CudaBackend::reduce_products(Reduction reduction, const View& a, const View& b, AxisSet axes,
                                  const View& out) {
  reduce_products_apart(*this, reduction, a, b, axes, out);
}

}  // namespace tape::detail::cuda
