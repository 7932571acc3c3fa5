// Attention takes a band of queries at a time, with all the keys that they can see. So a band's softmax is
// whole, and the backward pass needs no notes.
#include "kernels/common/element_ops.h"
#include "kernels/common/widening.h"
#include "kernels/cuda/walk.cuh"
#include "tape/core/thresholds.h"

namespace tape::detail::cuda {
namespace {

struct AdjustPlan {
  // The offsets in the bias and the mask, and how far the key lies beyond the query.
  Walk<3> walk;
  const std::byte *bias, *mask;
  std::int64_t farthest, count;
  double hidden;
};

template <class T>
__global__ void adjust_scores_kernel(const __grid_constant__ AdjustPlan plan, T* scores) {
  for (const std::int64_t i : thread_share(plan.count)) {
    const auto at = plan.walk(i);
    T score = scores[i];
    if (plan.bias != nullptr) score += read_at<T>(plan.bias + at[0]);
    const bool shown = at[2] <= plan.farthest && (plan.mask == nullptr || plan.mask[at[1]] != std::byte{0});
    scores[i] = shown ? score : static_cast<T>(plan.hidden);
  }
}

// An axis that broadcasts stays as it is.
View part_of(const View& x, int axis, std::int64_t first, std::int64_t count) {
  return x.shape[axis] == 1 ? x : x.sliced(x.rank() + axis, first, count);
}

class AttentionBands : Pinned {
 public:
  AttentionBands(Backend& backend, const Queue& queue, const AttentionProblem& problem, const View& out)
      : backend_(backend),
        queue_(queue),
        problem_(problem),
        out_(out),
        key_(ever_seen(problem.key), out.dtype),
        value_(ever_seen(problem.value), out.dtype) {}

  void forward() {
    for_each_band(std::array{&out_},
                  [&] { add_product(impl_of(weights()), keys_of(*value_), queries_of(out_)); });
  }

  void backward(const View& gradient, const AttentionGradients& wanted) {
    for_each_band(std::array{wanted.query, wanted.key, wanted.value, wanted.bias}, [&] {
      const Tensor band = weights();
      const View& p = impl_of(band);
      // A row with NaN has it for the hidden keys too.
      adjust(p, nullptr, 0);
      const View g = queries_of(gradient);
      if (wanted.value != nullptr) add_product(with_matrices_transposed(p), g, keys_of(*wanted.value));
      if (wanted.query == nullptr && wanted.key == nullptr && wanted.bias == nullptr) return;
      const Tensor slopes = allocate(p);
      const View& ds = impl_of(slopes);
      multiply(g, with_matrices_transposed(keys_of(*value_)), ds);
      backend_.rowwise(RowOp::softmax_grad, std::array{&ds, &p}, 0, ds);
      if (wanted.bias != nullptr) add_term(ds, scores_of(*wanted.bias));
      if (wanted.query != nullptr) add_product(ds, keys_of(*key_), queries_of(*wanted.query));
      if (wanted.key != nullptr)
        add_product(with_matrices_transposed(ds), queries_of(problem_.query), keys_of(*wanted.key));
    });
  }

 private:
  // Some of the outputs may be null.
  template <class Body>
  void for_each_band(Views outputs, const Body& body) {
    const std::int64_t queries = out_.shape[-2];
    const std::int64_t keys = problem_.key.shape[-2];
    const bool is_empty = out_.size == 0 || keys == 0;
    const std::int64_t scores_in_row = is_empty ? 1 : extent_product(out_.shape, 0, out_.rank() - 2) * keys;
    const std::int64_t rows = std::max<std::int64_t>(
        std::max(thresholds.device_band_scores, 4 * problem_.query.size) / scores_in_row, 1);
    is_only_band_ = !is_empty && rows >= queries && problem_.keys_before(queries, keys) == keys;
    for (const View* output : outputs) {
      if (output != nullptr && output->size > 0 && !is_only_band_)
        queue_->stream.fill(output->data, 0, output->bytes());
    }
    for (first_ = 0; !is_empty && first_ < queries; first_ += rows) {
      queries_ = std::min(rows, queries - first_);
      keys_ = problem_.keys_before(first_ + queries_, keys);
      if (keys_ > 0) body();
    }
  }

  View ever_seen(const View& x) const {
    return part_of(x, -2, 0, problem_.keys_before(out_.shape[-2], x.shape[-2]));
  }
  View queries_of(const View& x) const { return part_of(x, -2, first_, queries_); }
  View keys_of(const View& x) const { return part_of(x, -2, 0, keys_); }
  View scores_of(const View& x) const { return part_of(queries_of(x), -1, 0, keys_); }
  TensorSpec matrices(std::int64_t rows, std::int64_t columns) const {
    return out_.with(joined(dims_of(out_.shape, 0, out_.rank() - 2), {rows, columns}));
  }

  // Adds the bias, and writes `hidden` where a query does not see a key.
  void adjust(const View& scores, const View* bias, double hidden) const {
    if (bias == nullptr && !problem_.causal && problem_.mask == nullptr) return;
    const auto steps = [&](const View* x) {
      return x != nullptr ? byte_steps(scores_of(*x), scores.shape) : Strides();
    };
    const auto data = [&](const View* x) { return x != nullptr ? scores_of(*x).data : nullptr; };
    const Strides beyond = joined(Dims(scores.rank() - 2, 0), {-1, 1});
    const AdjustPlan plan{
        Walk<3>(scores.shape, {steps(bias), steps(problem_.mask), beyond}), data(bias),  data(problem_.mask),
        problem_.causal ? first_ + problem_.causal_offset : keys_,          scores.size, hidden};
    if (scores.dtype == DType::float32) {
      queue_.launch(adjust_scores_kernel<float>, grid_for(scores.size), plan, scores.as<float>());
    } else {
      queue_.launch(adjust_scores_kernel<double>, grid_for(scores.size), plan, scores.as<double>());
    }
  }

  Tensor weights() const {
    Tensor band = allocate(matrices(queries_, keys_));
    const View& scores = impl_of(band);
    backend_.matmul(queries_of(problem_.query), with_matrices_transposed(keys_of(*key_)), scores,
                    Precision::full);
    adjust(scores, problem_.bias, -std::numeric_limits<double>::infinity());
    backend_.rowwise(RowOp::softmax, std::array{&scores}, 0, scores);
    return band;
  }

  void multiply(const View& a, const View& b, const View& out) const {
    backend_.matmul(a, b, out, Precision::full);
    if (problem_.hides()) backend_.mend_product(a, b, out);
  }

  // Sums it over the axes along which `total` broadcasts.
  void add_term(const View& term, const View& total) const {
    if (term.shape != total.shape) {
      AxisSet axes;
      for (int axis = 0; axis < term.rank(); ++axis) {
        if (term.shape[axis] != total.shape[axis]) axes.insert(axis);
      }
      const Tensor sum = allocate(total);
      backend_.reduce(Reduction::sum, term, axes, impl_of(sum));
      return add_term(impl_of(sum), total);
    }
    if (is_only_band_) return backend_.copy(term, total);
    backend_.elementwise(ElementOp::add, std::array{&total, &term}, total);
  }

  void add_product(const View& a, const View& b, const View& total) const {
    const TensorSpec spec = matrices(a.shape[-2], b.shape[-1]);
    if (is_only_band_ && spec.shape == total.shape) return multiply(a, b, total);
    const Tensor term = allocate(spec);
    multiply(a, b, impl_of(term));
    add_term(impl_of(term), total);
  }

  Backend& backend_;
  const Queue& queue_;
  const AttentionProblem& problem_;
  const View& out_;
  ConvertedMatrix key_, value_;
  bool is_only_band_ = false;  // so its terms are the outputs themselves
  std::int64_t first_ = 0, queries_ = 0, keys_ = 0;
};

}  // namespace

void CudaBackend::attend(const AttentionProblem& problem, const View& out, const View& notes) {
  const Queue queue(gpu_);
  if (notes.size > 0) queue->stream.fill(notes.data, 0, notes.bytes());
  AttentionBands(*this, queue, problem, out).forward();
}

void CudaBackend::attend_backward(const AttentionProblem& problem, const View& out, const View& /*notes*/,
                                  const View& gradient, const AttentionGradients& wanted) {
  const Queue queue(gpu_);
  AttentionBands(*this, queue, problem, out).backward(gradient, wanted);
}

}  // namespace tape::detail::cuda
