#include "ops/shortcuts.h"

#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace tape::detail {
namespace {

// sum(chain(a, b)), of two tensors of one shape.
struct SumOfProducts : ReducedAxes {
  static constexpr const char* name = "sum_of_products";
  static constexpr RuleClass rule_class = RuleClass::bilinear;
  static constexpr Saves saves(InputMask needs) { return saves_other_factor(needs); }

  TensorSpec infer(Inputs in) const { return reduced(in[0]); }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.reduce_products(Reduction::sum, in[0], in[1], axes, out);
  }
  Tensor batch(Batch& factors) const {
    factors.map_all();
    return batch_reduction(*this, factors);
  }
  void transpose(Pullback& pull) const {
    const Tensor g = pull.take_gradient();
    for (const std::size_t i : {0, 1}) {
      if (pull.needs(i)) pull.add(i, chain(aligned(g, pull.input_spec(i).shape), pull.input(1 - i)));
    }
  }
};

struct MeanSquare : ReducedAxes {
  static constexpr const char* name = "mean_square";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  TensorSpec infer(Inputs in) const {
    require_float(in[0].dtype);
    return reduced(in[0]);
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.reduce_products(Reduction::mean, in[0], in[0], axes, out);
  }
  Tensor batch(Batch& x) const { return batch_reduction(*this, x); }
  double half_count(const Tensor& x) const { return static_cast<double>(reduced_count(x.shape(), axes)) / 2; }
  void vjp(Pullback& pull) const {
    const Tensor& x = pull.input(0);
    pull.add(0, chain(aligned(pull.take_gradient() / half_count(x), x.shape()), x));
  }
  Tensor jvp(const Tensor& tangent, const SavedValues& v) const {
    return chain_divide(apply(SumOfProducts{*this}, tangent, v.input(0)), half_count(v.input(0)));
  }
};

struct MultiplyAdd : Elementwise<ElementOp::multiply_add> {
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves(InputMask needs) { return saves_other_factor(needs); }

  static Tensor by_factor(const Tensor& g, const Tensor& x, const Shape& factor) {
    if (x.shape() != g.shape() || factor == g.shape() || this_thread.tracer != nullptr) return chain(g, x);
    return reshape(apply(SumOfProducts{{broadcast_axes(factor, g.shape()), true}}, g, x), factor);
  }
  static void vjp(Pullback& pull) {
    Tensor g = pull.take_gradient();
    if (pull.needs(2)) pull.add_broadcast(2, Tensor(g));
    if (pull.needs(1)) pull.add_broadcast(1, by_factor(g, pull.input(0), pull.input_spec(1).shape));
    if (pull.needs(0)) pull.add_broadcast(0, chain(std::move(g), pull.input(1)));
  }
};

}  // namespace

Tensor multiply_add(Tensor x, const Tensor& factor, const Tensor& shift) {
  if (this_thread.tracer != nullptr) return std::move(x) * factor + shift;
  return apply(MultiplyAdd{}, std::move(x), factor, shift);
}

Tensor mean_square(Tensor x, const Axes& axes, bool keep_dims) {
  if (this_thread.tracer != nullptr) return mean(square(std::move(x)), axes, keep_dims);
  return apply(MeanSquare{{AxisSet(axes, x.shape()), keep_dims}}, x);
}

}  // namespace tape::detail
