// The optimizers' updates, each as one pass in place. The operands are the weights, the gradient and the
// moments.
#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/map.cuh"

namespace tape::detail::cuda {
namespace {

template <class T>
class OptimizerStep {
  using Rule = UpdateStep::Rule;

 public:
  static constexpr int lanes = lanes_of<T>;

  explicit OptimizerStep(const UpdateStep& step)
      : rule_(step.rule),
        rate_(static_cast<T>(step.learning_rate / step.first_correction)),
        weight_decay_(static_cast<T>(step.weight_decay)),
        shrinkage_(static_cast<T>(step.learning_rate * step.weight_decay)),
        first_{static_cast<T>(step.first_decay),
               static_cast<T>(rule_ == Rule::adam ? 1 - step.first_decay : 1)},
        second_{static_cast<T>(step.second_decay), static_cast<T>(1 - step.second_decay)},
        second_scale_(static_cast<T>(1 / std::sqrt(step.second_correction))),
        epsilon_(static_cast<T>(step.epsilon)) {}

  __device__ void operator()(const MapCursor<lanes>& at) const {
    Pack<T> weights = at.template load<T>(0);
    const Pack<T> gradient = at.template load<T>(1);
    Pack<T> moment = at.template load<T>(2);
    Pack<T> other_moment = at.template load<T>(3);
#pragma unroll
    for (int i = 0; i < lanes; ++i) step(weights[i], gradient[i], moment[i], other_moment[i]);
    at.store(weights);
    if (rule_ != Rule::sgd) at.store(moment, 2);
    if (rule_ == Rule::adam) at.store(other_moment, 3);
  }

 private:
  struct Average {
    T decay, gain;

    // Subnormal moments are stored as 0, as on the CPU.
    __device__ T advance(T& moment, T addend) const {
      const T value = decay * moment + addend;
      moment = std::abs(value) < std::numeric_limits<T>::min() ? 0 : value;
      return value;
    }
  };

  __device__ void step(T& weight, T direction, T& moment, T& other_moment) const {
    if (rule_ == Rule::adam || rule_ == Rule::rms_prop) {
      const T squared = second_.gain * direction * direction;
      const T second =
          rule_ == Rule::adam ? second_.advance(other_moment, squared) : second_.advance(moment, squared);
      if (rule_ == Rule::adam) direction = first_.advance(moment, first_.gain * direction);
      if (direction != 0) direction /= std::sqrt(second) * second_scale_ + epsilon_;
      weight -= shrinkage_ != 0 ? rate_ * direction + shrinkage_ * weight : rate_ * direction;
    } else {
      direction += DeviceFunctions<T>::chain(weight_decay_, weight);
      if (rule_ == Rule::momentum) direction = first_.advance(moment, direction);
      if (rule_ == Rule::nesterov) direction += first_.decay * first_.advance(moment, direction);
      weight -= rate_ * direction;
    }
  }

  Rule rule_;
  T rate_, weight_decay_, shrinkage_;
  Average first_, second_;
  T second_scale_, epsilon_;
};

}  // namespace

void CudaBackend::update(const UpdateStep& step, const View& gradient, const View& weights, Views moments) {
  if (weights.size == 0) return;
  const Queue queue(gpu_);
  std::array<const View*, 3> others = {&gradient};
  std::copy(moments.begin(), moments.end(), others.begin() + 1);
  const Views operands(others.data(), moments.size() + 1);
  if (weights.dtype == DType::float32) return map_packs(queue, weights, operands, OptimizerStep<float>(step));
  map_packs(queue, weights, operands, OptimizerStep<double>(step));
}

}  // namespace tape::detail::cuda
