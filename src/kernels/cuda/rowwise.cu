// Softmax, cross entropy and normalisation: a team makes a few passes over one row, while it is in the cache.
#include <optional>

#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/indices.cuh"
#include "kernels/cuda/team.cuh"
#include "tape/core/dense_input.h"

namespace tape::detail::cuda {
namespace {

struct RowPlan {
  RowOp op;
  std::array<const std::byte*, 3> inputs;
  std::byte* out;
  std::int64_t rows, width;
  double epsilon;
  int team_size;
};

// Every member of the block calls the same functions, also for the rows past the last, which have no width.
template <class T>
class TeamRow {
  static constexpr T infinity = std::numeric_limits<T>::infinity();

 public:
  __device__ TeamRow(const RowPlan& plan, std::int64_t row)
      : plan_(plan),
        team_(plan.team_size),
        row_(row),
        exists_(row < plan.rows),
        start_(exists_ ? row * plan.width : 0) {}

  __device__ void run() const {
    switch (plan_.op) {
      case RowOp::softmax: return softmax();
      case RowOp::log_softmax: return log_softmax();
      case RowOp::logsumexp: return logsumexp();
      case RowOp::softmax_grad: return softmax_grad();
      case RowOp::log_softmax_grad: return log_softmax_grad();
      case RowOp::normalize:
      case RowOp::rms_normalize: return normalize();
      default: return normalize_grad();
    }
  }

  // A bad class id gives a loss of 0, and no gradient.
  __device__ void run(const IndexReader& ids) const {
    const Exponentials e = exponentials();
    std::int64_t label = 0;
    const bool valid = exists_ && ids.locate(row_, label);
    if (plan_.op == RowOp::cross_entropy)
      return set_result(valid ? e.log_total() - (first(label) - e.shift) : 0);
    const T gradient = valid ? reinterpret_cast<const T*>(plan_.inputs[2])[row_] : 0;
    const T scale = e.scale();
    fill([&](std::int64_t i) {
      const T gap = first(i) - e.shift;
      return chain(gradient, i == label && gap == 0 ? static_cast<T>(-e.excess) * scale
                                                    : std::exp(gap) * scale - (i == label ? 1 : 0));
    });
  }

 private:
  // A row that is all -inf gets a shift of 0 and a total of 0, so that its probabilities are 0 and not NaN.
  struct Exponentials {
    T top, shift;
    double excess;  // the total less the maximum's 1, which would round a clear winner's rivals away

    __device__ T scale() const { return excess == -1 ? 0 : static_cast<T>(1 / (1 + excess)); }
    __device__ T log_total() const { return excess == -1 ? 0 : static_cast<T>(std::log1p(excess)); }
  };

  struct SplitSum {
    double chosen, others;
  };

  // The mean is held in two parts, so that data far from 0 keeps its precision.
  struct Standardized {
    const T* x;
    T center, residue, scale;

    __device__ T operator()(std::int64_t i) const { return (x[i] - center - residue) * scale; }
  };

  __device__ void softmax() const {
    const Exponentials e = exponentials();
    const T scale = e.scale();
    fill([&](std::int64_t i) { return std::exp(first(i) - e.shift) * scale; });
  }
  __device__ void log_softmax() const {
    const Exponentials e = exponentials();
    const T log_total = e.log_total();
    fill([&](std::int64_t i) { return first(i) - e.shift - log_total; });
  }
  __device__ void logsumexp() const {
    const Exponentials e = exponentials();
    set_result(std::isfinite(e.top) ? e.top + e.log_total() : e.top);
  }
  __device__ void softmax_grad() const {
    const auto dot = static_cast<T>(sum([&](std::int64_t i) { return chain(first(i), second(i)); }));
    fill([&](std::int64_t i) { return chain(first(i) - dot, second(i)); });
  }
  // For a class that leads, g - p (g + others) would cancel, so it is g (1 - p) - p others.
  __device__ void log_softmax_grad() const {
    const auto leads = [&](std::int64_t i) { return second(i) > static_cast<T>(leading_log_probability); };
    const SplitSum sums = split_sum(leads, [&](std::int64_t i) { return first(i); });
    const auto others = static_cast<T>(sums.others);
    const auto total = static_cast<T>(sums.chosen + sums.others);
    fill([&](std::int64_t i) {
      const T kept = leads(i) ? chain(first(i), -std::expm1(second(i))) : first(i);
      return kept - chain(leads(i) ? others : total, std::exp(second(i)));
    });
  }
  __device__ void normalize() const { fill(standardized(input(0))); }
  __device__ void normalize_grad() const {
    const Standardized z = standardized(input(1));
    const auto level = static_cast<T>(centers() ? mean([&](std::int64_t i) { return first(i); }) : 0);
    const auto tilt = static_cast<T>(mean([&](std::int64_t i) { return chain(first(i), z(i)); }));
    fill([&](std::int64_t i) { return chain(first(i) - level - chain(z(i), tilt), z.scale); });
  }

  __device__ Exponentials exponentials() const {
    T own = -infinity;
    for (const std::int64_t i : columns()) own = larger(own, first(i));
    const auto top =
        static_cast<T>(team_.combine(double{own}, [](double a, double b) { return larger(a, b); }));
    const T shift = top == -infinity ? 0 : top;
    const auto [ties, rivals] = split_sum([&](std::int64_t i) { return first(i) - shift == 0; },
                                          [&](std::int64_t i) { return std::exp(first(i) - shift); });
    return {top, shift, rivals + (ties - 1)};
  }

  __device__ Standardized standardized(const T* x) const {
    Standardized z{x, 0, 0, 1};
    if (centers()) {
      z.center = static_cast<T>(mean([&](std::int64_t i) { return x[i]; }));
      z.residue = static_cast<T>(mean(z));
    }
    const auto variance_at = [&](double scale) {
      return mean([&](std::int64_t i) { return (z(i) * scale) * (z(i) * scale); });
    };
    double scale = 1;
    double variance = variance_at(scale);
    if constexpr (std::same_as<T, double>) {
      // The squares may overflow. Every row also tries a smaller scale, since teams cannot skip a sum alone.
      constexpr double smaller_scale = 0x1p-640;
      const double smaller_variance = variance_at(smaller_scale);
      if (std::isinf(variance)) {
        scale = smaller_scale;
        variance = smaller_variance;
      }
    }
    z.scale = static_cast<T>(scale / std::sqrt(variance + plan_.epsilon * scale * scale));
    return z;
  }

  template <class Term>
  __device__ double sum(Term term) const {
    double own = 0;
#pragma unroll 2
    for (const std::int64_t i : columns()) own += term(i);
    return team_.combine(own, [](double a, double b) { return a + b; });
  }
  template <class Choice, class Term>
  __device__ SplitSum split_sum(Choice is_chosen, Term term) const {
    SplitSum own{};
#pragma unroll 2
    for (const std::int64_t i : columns()) {
      const double value = term(i);
      own =
          is_chosen(i) ? SplitSum{own.chosen + value, own.others} : SplitSum{own.chosen, own.others + value};
    }
    return team_.combine(
        own, [](SplitSum a, SplitSum b) { return SplitSum{a.chosen + b.chosen, a.others + b.others}; });
  }
  template <class Term>
  __device__ double mean(Term term) const {
    return sum(term) / static_cast<double>(plan_.width);
  }
  template <class Value>
  __device__ void fill(Value value) const {
#pragma unroll 1
    for (const std::int64_t i : columns()) reinterpret_cast<T*>(plan_.out)[start_ + i] = value(i);
  }
  __device__ void set_result(T value) const {
    if (exists_ && team_.leads()) reinterpret_cast<T*>(plan_.out)[row_] = value;
  }

  __device__ static T chain(T a, T b) { return DeviceFunctions<T>::chain(a, b); }
  __device__ bool centers() const {
    return plan_.op == RowOp::normalize || plan_.op == RowOp::normalize_grad;
  }
  __device__ Share columns() const { return team_.share(0, exists_ ? plan_.width : 0); }
  __device__ const T* input(int which) const {
    return reinterpret_cast<const T*>(plan_.inputs[which]) + start_;
  }
  __device__ T first(std::int64_t i) const { return input(0)[i]; }
  __device__ T second(std::int64_t i) const { return input(1)[i]; }

  const RowPlan& plan_;
  Team team_;
  std::int64_t row_;
  bool exists_;
  std::int64_t start_;
};

template <class T>
__global__ void row_kernel(const __grid_constant__ RowPlan plan) {
  for (const std::int64_t row : Team(plan.team_size).rows(plan.rows)) TeamRow<T>(plan, row).run();
}

template <class T>
__global__ void cross_entropy_kernel(const __grid_constant__ RowPlan plan,
                                     const __grid_constant__ IndexReader ids) {
  for (const std::int64_t row : Team(plan.team_size).rows(plan.rows)) TeamRow<T>(plan, row).run(ids);
}

}  // namespace

void CudaBackend::rowwise(RowOp op, Views inputs, double epsilon, const View& out) {
  if (out.size == 0) return;
  const Queue queue(gpu_);
  const View& x = *inputs.front();
  const std::int64_t width = x.shape[-1];
  RowPlan plan{
      op, {}, out.data, extent_product(x.shape, 0, x.rank() - 1), width, epsilon, Team::size_for(width)};
  std::array<std::optional<DenseInput>, 3> dense;
  for (std::size_t i = 0; i < inputs.size(); ++i) plan.inputs[i] = dense[i].emplace(*inputs[i])->data;
  const Grid grid = grid_for(plan.rows * plan.team_size);
  const bool single = x.dtype == DType::float32;
  if (op != RowOp::cross_entropy && op != RowOp::cross_entropy_grad)
    return queue.launch(single ? row_kernel<float> : row_kernel<double>, grid, plan);
  constexpr std::int64_t step = 1;
  queue.launch(single ? cross_entropy_kernel<float> : cross_entropy_kernel<double>, grid, plan,
               IndexReader(queue, **dense[1], {width}, &step));
}

}  // namespace tape::detail::cuda
