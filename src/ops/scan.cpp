// Running sums and products. The ops work along the last axis.
#include "ops/reduce.h"

namespace tape {
namespace detail {
namespace {

template <Scan scan>
struct ScanKernel {
  static TensorSpec infer(Inputs in) {
    require_number(in[0].dtype);
    return in[0];
  }
  static void compute(Backend& backend, Inputs in, const View& out) { backend.scan(scan, in.views(), out); }
  static constexpr auto batch = batch_as_leading_axis;
};

// Moves every element one place on, and puts `first` in front.
Tensor delayed(const Tensor& x, double first) {
  if (x.size() == 0) return x;
  return concat(
      {constant(first, spec_of(x).with(with_extent(x.shape(), x.rank() - 1, 1))), slice(x, -1, 0, -1)}, -1);
}

struct Cumsum : ScanKernel<Scan::sum> {
  static constexpr const char* name = "cumsum";
  static constexpr RuleClass rule_class = RuleClass::linear;

  static void transpose(Pullback& pull) {
    pull.add(0, flip(apply(Cumsum{}, flip(pull.take_gradient(), -1)), -1));
  }
};

// y[i] = a[i] y[i - 1] + b[i]. Its rule is another recurrence, which gives products every order of derivative
// with no division.
struct Recurrence : ScanKernel<Scan::recurrence> {
  static constexpr const char* name = "recurrence";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves{.inputs = input_bit(0), .output = true};

  // r[i] = a[i + 1] r[i + 1] + g[i]: all the gradient that reaches y[i].
  static Tensor run_backwards(const Tensor& a, const Tensor& g);
  static void vjp(Pullback& pull) {
    const Tensor total = run_backwards(pull.input(0), pull.take_gradient());
    if (pull.needs(0)) pull.add(0, chain(total, delayed(pull.output(), 0)));
    if (pull.needs(1)) pull.add(1, total);
  }
};

Tensor Recurrence::run_backwards(const Tensor& a, const Tensor& g) {
  return flip(apply(Recurrence{}, delayed(flip(a, -1), 0), flip(g, -1)), -1);
}

struct Cumprod : ScanKernel<Scan::product> {
  static constexpr const char* name = "cumprod";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  // A running product, forwards or backwards, may be out of float32's range where its derivatives are not.
  static Tensor doubled(const Tensor& x) { return narrowed(x, DType::float64); }
  static Tensor product_before(const Tensor& x) { return apply(Cumprod{}, delayed(x, 1)); }
  static Tensor tangent_of(const Tensor& x, const Tensor& before, const Tensor& tangent) {
    return apply(Recurrence{}, x, chain(tangent, before));
  }
  static void vjp(Pullback& pull) { pull.add(0, cumprod_gradient(pull.input(0), pull.take_gradient())); }
  static Tensor jvp(const Tensor& tangent, const SavedValues& v) {
    const Tensor x = doubled(v.input(0));
    return narrowed(tangent_of(x, product_before(x), doubled(tangent)), tangent.dtype());
  }
};

// Of x and g: product_before(x) run_backwards(x, g). It is a gradient, so its Jacobian in x is symmetric.
struct CumprodGrad : ScanKernel<Scan::product_gradient> {
  static constexpr const char* name = "cumprod_grad";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  static void vjp(Pullback& pull) {
    const DType dtype = pull.input(0).dtype();
    const Tensor x = Cumprod::doubled(pull.input(0));
    const Tensor v = Cumprod::doubled(pull.take_gradient());
    const Tensor before = Cumprod::product_before(x);
    const Tensor tangent = Cumprod::tangent_of(x, before, v);
    if (pull.needs(1)) pull.add(1, narrowed(tangent, dtype));
    if (!pull.needs(0)) return;
    const Tensor reaching = Recurrence::run_backwards(x, Cumprod::doubled(pull.input(1)));
    const Tensor change = Recurrence::run_backwards(x, flip(delayed(flip(chain(v, reaching), -1), 0), -1));
    pull.add(0, narrowed(chain(reaching, delayed(tangent, 0)) + chain(change, before), dtype));
  }
};

Tensor call_scan(OpRef op, Operand& x, std::int64_t axis) {
  const Call call(op.type->name, x);
  const Tensor& input = tensor_of(x);
  const int along = resolve_axis(axis, input.shape());
  return call.result(
      narrowed(swap_axes(apply(op, swap_axes(widened(input), along, -1)), along, -1), input.dtype()));
}

}  // namespace

Tensor cumprod_gradient(const Tensor& x, const Tensor& gradient) { return apply(CumprodGrad{}, x, gradient); }

}  // namespace detail

Tensor cumsum(Operand x, detail::Integer axis) { return detail::call_scan(detail::Cumsum{}, x, axis); }
Tensor cumprod(Operand x, detail::Integer axis) { return detail::call_scan(detail::Cumprod{}, x, axis); }

}  // namespace tape
