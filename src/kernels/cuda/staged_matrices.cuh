// The way into cuSOLVER's layout and out of it. A matrix that is not finite goes in as an identity and comes
// out as NaN, so that no library iterates on it.
#pragma once

#include <limits>
#include <optional>

#include "kernels/cuda/indices.cuh"
#include "tape/core/dense_input.h"

namespace tape::detail::cuda {

// What is known of each matrix of a batch.
struct MatrixStates {
  using Word = unsigned long long;  // as atomicMin spells it
  static constexpr int exponent_bias = 1023;

  __device__ int largest_exponent(std::int64_t i) const {
    return static_cast<int>(~exponents[i]) - exponent_bias;
  }
  __device__ bool is_finite(std::int64_t i) const { return largest_exponent(i) <= exponent_bias; }
  __device__ int scale_exponent(std::int64_t i) const { return scales ? largest_exponent(i) : 0; }

  Word* exponents;  // biased and inverted
  int* info;
  bool scales;
};

template <class T>
__global__ void find_exponents_kernel(const T* a, std::int64_t size, std::int64_t each,
                                      const MatrixStates states) {
  for (const std::int64_t at : thread_share(size)) {
    const auto inverted = ~(std::bit_cast<MatrixStates::Word>(std::abs(static_cast<double>(a[at]))) >> 52U);
    if (inverted < states.exponents[at / each]) atomicMin(states.exponents + at / each, inverted);
  }
}

template <class T>
__global__ void stage_kernel(const T* a, bool symmetric, const MatrixStates states,
                             const ColumnMatrices<T> out) {
  const std::int64_t each = std::int64_t{out.rows} * out.columns;
  for (const std::int64_t at : thread_share(out.count * each)) {
    const std::int64_t matrix = at / each;
    const std::int64_t i = at % out.rows;
    const std::int64_t j = at % each / out.rows;
    const T* const from = a + matrix * each;
    const T value =
        symmetric ? from[i * out.columns + j] / 2 + from[j * out.columns + i] / 2 : from[i * out.columns + j];
    out.data[at] =
        states.is_finite(matrix) ? std::ldexp(value, -states.scale_exponent(matrix)) : T(i == j ? 1 : 0);
  }
}

// Where the elements of one output lie, and what becomes of them.
template <class T>
struct FactorSource {
  enum class Part : std::uint8_t { all, lower, upper };

  const T* data;
  std::int64_t batch_step, down, across;
  Part part = Part::all;
  bool has_scale = false;
  // Triangles laid out as the staged matrices. Row i of an upper part takes the sign of their element (i, i),
  // and so does column i of a whole.
  const T* signs = nullptr;
};

template <class T, class Out>
__global__ void unstage_kernel(const FactorSource<T> from, const ColumnMatrices<T> staged,
                               const MatrixStates states, bool hides_failures, std::int64_t rows,
                               std::int64_t columns, Out* out) {
  using Part = typename FactorSource<T>::Part;
  for (const std::int64_t at : thread_share(staged.count * rows * columns)) {
    const std::int64_t matrix = at / (rows * columns);
    const std::int64_t i = at / columns % rows;
    const std::int64_t j = at % columns;
    T value = from.data[matrix * from.batch_step + i * from.down + j * from.across];
    if (from.signs != nullptr) {
      const std::int64_t k = from.part == Part::upper ? i : j;
      value *= std::copysign(T{1}, from.signs[(matrix * staged.columns + k) * staged.rows + k]);
    }
    if (from.has_scale) value = std::ldexp(value, states.scale_exponent(matrix));
    if ((from.part == Part::lower && j > i) || (from.part == Part::upper && j < i)) value = 0;
    const bool lost = !states.is_finite(matrix) || (hides_failures && states.info[matrix] != 0);
    out[at] = lost ? std::numeric_limits<Out>::quiet_NaN() : static_cast<Out>(value);
  }
}

template <class T>
__global__ void report_failures_kernel(const ColumnMatrices<T> staged, const FaultTicket ticket) {
  for (const std::int64_t i : thread_share(staged.count)) {
    if (staged.info[i] != 0) report_bad_index(ticket, i, 0);
  }
}

struct Staging {
  bool symmetric = false;
  bool scales = false;  // each matrix by a power of two, so that its squares stay in range
};

template <class T>
class StagedMatrices {
 public:
  StagedMatrices(const Queue& queue, const View& a, Staging how)
      : queue_(queue),
        batch_(batch_shape(a)),
        count_(countable(a)),
        memory_(queue.workspace(a.size * sizeof(T))),
        exponents_(queue.workspace(count_ * sizeof(MatrixStates::Word))),
        info_(queue.workspace(count_ * sizeof(int))),
        states_{exponents_.data<MatrixStates::Word>(), info_.data<int>(), how.scales},
        matrices_{memory_.data<T>(), count_, static_cast<int>(a.shape[-2]), static_cast<int>(a.shape[-1]),
                  states_.info} {
    queue->stream.fill(exponents_.data(), 0xff, count_ * sizeof(MatrixStates::Word));
    queue->stream.fill(info_.data(), 0, count_ * sizeof(int));
    const DenseInput dense(a, sizeof(T) == 4 ? DType::float32 : DType::float64);
    queue.launch(find_exponents_kernel<T>, grid_for(a.size), dense->as<const T>(), a.size, a.size / count_,
                 states_);
    queue.launch(stage_kernel<T>, grid_for(a.size), dense->as<const T>(), how.symmetric, states_, matrices_);
  }

  const ColumnMatrices<T>& matrices() const { return matrices_; }
  // Row-major results from their column-major elements.
  FactorSource<T> source(typename FactorSource<T>::Part part = FactorSource<T>::Part::all) const {
    return {matrices_.data, std::int64_t{matrices_.rows} * matrices_.columns, 1, matrices_.rows, part};
  }

  void report(MatrixFault fault) const {
    queue_.launch(report_failures_kernel<T>, grid_for(count_), matrices_,
                  queue_->faults.expect(batch_, fault));
  }
  // A vector for each matrix is written as one row.
  void write(const FactorSource<T>& from, const View& out, bool hides_failures = true) const {
    const std::int64_t columns = out.shape[-1];
    const std::int64_t rows = out.size / count_ / columns;
    const auto launch = [&]<class Out>(Out* to) {
      queue_.launch(unstage_kernel<T, Out>, grid_for(out.size), from, matrices_, states_, hides_failures,
                    rows, columns, to);
    };
    size_of(out.dtype) == sizeof(T) ? launch(out.as<T>()) : launch(out.as<float>());
  }

 private:
  // cuSOLVER counts in 32 bits.
  static int countable(const View& a) {
    const std::int64_t each = a.shape[-2] * a.shape[-1];
    if (std::max(each, a.size / each) > std::numeric_limits<int>::max()) fail_too_many_to_factor(a.shape);
    return static_cast<int>(a.size / each);
  }

  const Queue& queue_;
  Shape batch_;
  int count_;
  Workspace memory_, exponents_, info_;
  MatrixStates states_;
  ColumnMatrices<T> matrices_;
};

}  // namespace tape::detail::cuda
