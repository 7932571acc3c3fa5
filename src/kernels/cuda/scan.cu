// A thread scans one chunk of one row. A long sum takes three steps: the chunks' totals, a scan of those, and
// the chunks again from their carries. Float products and recurrences keep a row in one chunk, because in any
// other order a part could overflow where the whole does not, and 0 times that would be NaN.
#include <cmath>

#include "kernels/cuda/walk.cuh"

namespace tape::detail::cuda {
namespace {

struct ScanPlan {
  Scan scan;
  std::array<const std::byte*, 2> inputs;
  std::array<std::int64_t, 2> steps;
  Walk<2> rows;
  std::int64_t width, chunk_width;
  Divisor chunks;
  std::int64_t threads;
  const std::byte* carries = nullptr;  // the scanned totals
  std::byte* totals = nullptr;
  std::byte* out = nullptr;
};

template <class Wide>
class RunningTotal {
 public:
  __device__ explicit RunningTotal(Wide start) : total_(start) {}

  __device__ Wide value() const { return total_ + lost_; }
  __device__ void take(Scan scan, Wide a, Wide b) {
    if constexpr (std::integral<Wide>) {
      const auto total = static_cast<std::uint64_t>(total_);
      total_ = static_cast<Wide>(scan == Scan::sum ? total + a : total * a);
    } else if (scan == Scan::sum) {
      // Knuth's two-sum recovers what the addition rounded away.
      const double next = total_ + a;
      const double taken = next - total_;
      const double error = (total_ - (next - taken)) + (a - taken);
      if (std::isfinite(error)) lost_ += error;
      total_ = next;
    } else if (scan == Scan::product) {
      total_ *= a;
    } else {
      total_ =
          (total_ == 0 || a == 0 ? 0 : total_ * a) + b;  // it carries gradients, for which zero stays zero
    }
  }

 private:
  Wide total_;
  Wide lost_ = -Wide{0};  // which leaves a product of -0.0 as it is
};

template <class T>
__global__ void scan_kernel(const __grid_constant__ ScanPlan plan) {
  using Wide = Total<T>;
  for (const std::int64_t i : thread_share(plan.threads)) {
    std::int64_t row = i;
    const std::int64_t first = plan.chunks.split(row) * plan.chunk_width;
    const auto offsets = plan.rows(row);
    const auto input = [&](int which, std::int64_t column) {
      return convert<Wide>(read_at<T>(plan.inputs[which] + offsets[which] + column * plan.steps[which]));
    };
    const bool carried = plan.carries != nullptr && first > 0;
    RunningTotal<Wide> total(carried                      ? reinterpret_cast<const Wide*>(plan.carries)[i - 1]
                             : plan.scan == Scan::product ? 1
                                                          : 0);
#pragma unroll 1
    for (std::int64_t column = first; column < std::min(first + plan.chunk_width, plan.width); ++column) {
      total.take(plan.scan, input(0, column), plan.scan == Scan::recurrence ? input(1, column) : 0);
      if (plan.out != nullptr)
        reinterpret_cast<T*>(plan.out)[row * plan.width + column] = from_total<T>(total.value());
    }
    if (plan.totals != nullptr) reinterpret_cast<Wide*>(plan.totals)[i] = total.value();
  }
}

// An element's gradient is the product before it, times all the gradient that reaches its own result.
// `totals` has room for the first of those.
template <class T>
__global__ void product_gradient_kernel(const __grid_constant__ ScanPlan plan) {
  for (const std::int64_t row : thread_share(plan.threads)) {
    const auto offsets = plan.rows(row);
    const auto input = [&](int which, std::int64_t column) {
      return convert<double>(read_at<T>(plan.inputs[which] + offsets[which] + column * plan.steps[which]));
    };
    const auto chain = [](double a, double b) { return a == 0 || b == 0 ? 0 : a * b; };
    double* before = reinterpret_cast<double*>(plan.totals) + row * plan.width;
    double carried = 1;
#pragma unroll 1
    for (std::int64_t column = 0; column < plan.width; carried *= input(0, column++))
      before[column] = carried;
    carried = 0;
#pragma unroll 1
    for (std::int64_t column = plan.width; column-- > 0;) {
      const double reaching = carried + input(1, column);
      reinterpret_cast<T*>(plan.out)[row * plan.width + column] = convert<T>(chain(reaching, before[column]));
      carried = chain(reaching, input(0, column));
    }
  }
}

}  // namespace

void CudaBackend::scan(Scan scan, Views inputs, const View& out) {
  if (out.size == 0) return;
  const Queue queue(gpu_);
  constexpr std::int64_t parallel_chunk_width = 64;
  const std::int64_t width = out.shape[-1];
  const std::int64_t rows = out.size / width;
  const bool in_chunks = scan == Scan::sum || !is_float(out.dtype);
  const std::int64_t chunk_width = in_chunks ? parallel_chunk_width : width;
  const std::int64_t chunks = divide_up(width, chunk_width);
  const Strides a_steps = byte_steps(*inputs.front(), out.shape);
  const Strides b_steps = byte_steps(*inputs.back(), out.shape);
  ScanPlan plan{scan,
                {inputs.front()->data, inputs.back()->data},
                {a_steps.back(), b_steps.back()},
                Walk<2>(dims_of(out.shape, 0, out.rank() - 1), {a_steps, b_steps}),
                width,
                chunk_width,
                Divisor(chunks),
                rows * chunks};
  if (scan == Scan::product_gradient) {
    const Workspace before = queue.workspace(out.size * size_of(DType::float64));
    plan.totals = before.data();
    plan.out = out.data;
    return queue.launch(
        out.dtype == DType::float64 ? product_gradient_kernel<double> : product_gradient_kernel<float>,
        grid_for(rows), plan);
  }
  const auto launch = [&](const std::byte* carries, std::byte* totals, std::byte* results) {
    plan.carries = carries;
    plan.totals = totals;
    plan.out = results;
    visit_stored(out.dtype, [&]<class T>() { queue.launch(scan_kernel<T>, grid_for(plan.threads), plan); });
  };
  if (chunks == 1) return launch(nullptr, nullptr, out.data);

  const TensorSpec spec{{rows, chunks}, is_float(out.dtype) ? DType::float64 : DType::int64, out.device};
  const Workspace totals = queue.workspace(plan.threads * size_of(spec.dtype));
  const Workspace carries = queue.workspace(plan.threads * size_of(spec.dtype));
  const View totals_view(spec, totals.data());
  launch(nullptr, totals.data(), nullptr);
  this->scan(scan, std::array{&totals_view}, View(spec, carries.data()));
  launch(carries.data(), nullptr, out.data);
}

}  // namespace tape::detail::cuda
