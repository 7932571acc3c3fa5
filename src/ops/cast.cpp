// The same values in another dtype, on another device, or under another identity.
#include "ops/support.h"

namespace tape {
namespace detail {
namespace {

struct Cast {
  static constexpr const char* name = "cast";
  static constexpr RuleClass rule_class = RuleClass::linear;
  DType dtype;

  void attributes(AttributeList& list) const { list("dtype", dtype); }
  static Structure structure() { return {OpKind::convert}; }
  TensorSpec infer(Inputs in) const { return in[0].with(dtype); }
  std::optional<View> view(const TensorImpl& x, const TensorSpec& /*out*/) const {
    return x.dtype == dtype ? std::optional<View>(x) : std::nullopt;
  }
  static void compute(Backend& backend, Inputs in, const View& out) { backend.copy(in[0], out); }
  static constexpr auto batch = batch_as_leading_axis;
  static void transpose(Pullback& pull) {
    const DType dtype = pull.input_spec(0).dtype;
    Tensor g = pull.take_unrounded_gradient();
    pull.add(0, g.dtype() == dtype ? std::move(g) : narrowed(std::move(g), compute_dtype(dtype)));
  }
};

struct StopGradient {
  static constexpr const char* name = "stop_gradient";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;

  static Structure structure() { return {OpKind::convert}; }
  static TensorSpec infer(Inputs in) { return in[0]; }
  static View view(const TensorImpl& x, const TensorSpec& /*out*/) { return x; }
  static constexpr auto batch = batch_as_leading_axis;
};

struct Checked {
  static constexpr const char* name = "checked";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  const char* complaint;
  bool blames_rule = false;

  void attributes(AttributeList& list) const { list.identity(complaint)("blames_rule", blames_rule); }
  static Structure structure() { return {OpKind::check}; }
  static TensorSpec infer(Inputs in) { return in[0]; }
  Tensor evaluate(Inputs in) const {
    if (all(in.tensor(1)).item<bool>()) return in.tensor(0);
    if (blames_rule) fail<GradientError>("{}", complaint);
    fail("{}", complaint);
  }
  static constexpr auto batch = batch_as_leading_axis;
};

struct Transfer {
  static constexpr const char* name = "to";
  static constexpr RuleClass rule_class = RuleClass::linear;
  static constexpr bool crosses_devices = true;
  Device device;

  void attributes(AttributeList& list) const { list("device", device); }
  TensorSpec infer(Inputs in) const { return {in[0].shape, in[0].dtype, device}; }
  static void compute(Backend& backend, Inputs in, const View& out) {
    const Scratch<std::byte> staged(out.bytes());
    backend_for(in[0].device).download(in[0], out.dtype, staged.data());
    backend.upload(staged.data(), out);
  }
  static constexpr auto batch = batch_as_leading_axis;
  static void transpose(Pullback& pull) { pull.add(0, pull.take_gradient().to(pull.input_spec(0).device)); }
};

}  // namespace

Tensor identity(Operand x) {
  const DType dtype = tensor_of(x).dtype();
  return apply(Cast{dtype}, std::move(x));
}

Tensor checked(const Tensor& x, const Tensor& holds, const char* complaint) {
  return apply(Checked{complaint}, x, holds);
}

void check_in_rule(const Tensor& holds, const char* complaint) {
  apply(Checked{complaint, true}, holds, holds);
}

Tensor widened(const Tensor& x) { return is_half(x.dtype()) ? apply(Cast{DType::float32}, x) : x; }

Tensor narrowed(Tensor x, DType dtype) { return x.dtype() == dtype ? std::move(x) : apply(Cast{dtype}, x); }

Tensor widened_beside(const TensorSpec& other, Operand& x) {
  if (Access::is_number(x)) return scalar(Access::number(x), compute_dtype(other.dtype), other.device);
  require_same_dtype(other, spec_of(tensor_of(x)));
  return widened(tensor_of(x));
}

}  // namespace detail

Tensor cast(Operand x, DType dtype) {
  using namespace detail;
  const Call call(Cast::name, x);
  tensor_or(x, Access::number(x).is_integer ? DType::int64 : DType::float64, default_device());
  return call.result(apply(Cast{dtype}, std::move(x)));
}

Tensor stop_gradient(Operand x) {
  const detail::Call call(detail::StopGradient::name, x);
  return detail::apply(detail::StopGradient{}, std::move(x));
}

Tensor Tensor::to(Device device) const {
  const detail::Call call(detail::Transfer::name);
  return device == this->device() ? detail::identity(*this) : detail::apply(detail::Transfer{device}, *this);
}

}  // namespace tape
