#include <cmath>

#include "ops/support.h"
#include "tape/core/philox.h"
#include "tape/dispatch/interceptor.h"

namespace tape {
namespace detail {
namespace {

// The generator's state is an input, so the op itself is a pure function.
struct Random {
  static constexpr const char* name = "random";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  Distribution distribution;
  TensorSpec spec;

  TensorSpec infer(Inputs /*in*/) const { return spec; }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.random(distribution, in[0], out);
  }
};

// The generator moves on only if the op succeeds.
Tensor draw_tensor(RngState& generator, const Distribution& distribution, const TensorSpec& spec) {
  RngState next = generator;
  const RngState drawn = draw_through(this_thread.interceptor, next);
  Tensor result = apply(Random{distribution, spec}, upload(&drawn, {{2}, DType::int64, spec.device}));
  generator = next;
  return result;
}

}  // namespace
}  // namespace detail

Rng Rng::split() {
  const auto words = detail::philox(detail::draw_through(detail::this_thread.interceptor, state_), 0);
  return Rng(detail::join_words(words[0], words[1]));
}

Tensor Rng::normal(const Shape& shape, DType dtype) {
  const detail::Call call("normal");
  detail::require_float(dtype);
  return detail::draw_tensor(state_, {detail::Distribution::Kind::normal}, {shape, dtype, default_device()});
}

Tensor Rng::uniform(const Shape& shape, double low, double high, DType dtype) {
  using namespace detail;
  const Call call("uniform");
  require_float(dtype);
  if (!std::isfinite(low) || !std::isfinite(high) || !(round_towards(low, dtype, true) < high)) {
    fail("[{}, {}) must be finite, and hold a value of {}", low, high, dtype);
  }
  return draw_tensor(state_, {Distribution::Kind::uniform, low, high}, {shape, dtype, default_device()});
}

Tensor Rng::integers(const Shape& shape, detail::Integer low, detail::Integer high) {
  using namespace detail;
  const Call call("integers");
  if (low >= high) fail("the range [{}, {}) is empty", low, high);
  return draw_tensor(state_, {Distribution::Kind::integers, std::int64_t{low}, std::int64_t{high}},
                     {shape, DType::int64, default_device()});
}

Tensor Rng::permutation(detail::Integer n) {
  const detail::Call call("permutation");
  Rng next = *this;
  Tensor order = argsort(next.integers({n}, INT64_MIN, INT64_MAX));
  *this = next;
  return order;
}

Tensor Rng::state() const { return detail::upload(&state_, {{2}, DType::int64, Device::cpu()}); }

void Rng::load_state(const Tensor& state) {
  const detail::Call call("load_state");
  if (state.dtype() != DType::int64 || state.shape() != Shape{2}) {
    detail::fail("a generator's state is int64 [2], but this is {} {}", state.dtype(), state.shape());
  }
  detail::backend_for(state.device()).download(detail::impl_of(state), DType::int64, &state_);
}

Tensor dropout(Operand x, double rate, Rng& rng) {
  using namespace detail;
  const Call call("dropout", x);
  const Tensor& input = tensor_of(x);
  require_float(input.dtype());
  if (std::isnan(rate) || rate < 0 || rate >= 1) fail("the rate is {}, but must be in [0, 1)", rate);
  RngState next = Access::state(rng);
  const Tensor dropped =
      draw_tensor(next, {Distribution::Kind::uniform, 0, 1}, spec_of(input).with(DType::float32)) < rate;
  Tensor result = call.result(narrowed(where(dropped, 0, widened(input) * (1 / (1 - rate))), input.dtype()));
  Access::state(rng) = next;
  return result;
}

}  // namespace tape
