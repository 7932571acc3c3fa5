// Derivatives of functions with several arguments and results.
#include "tape/functional.h"

#include "ops/support.h"
#include "tape/autodiff/tensor_tape.h"

namespace tape {
namespace detail {
namespace {

bool has_derivative(const Tensor& x) { return x.defined() && is_float(x.dtype()); }

// Under new identities, so that they are not confused with each other, or with what the function captures.
Tensors arguments_for(const char* transform, bool has_function, Tensors arguments) {
  const Call call(transform);
  if (!has_function) fail("the function is empty");
  if (std::ranges::none_of(arguments, has_derivative))
    fail("only floats have derivatives, but no argument is one; convert with cast");
  for (Tensor& x : arguments) {
    if (has_derivative(x)) x = identity(x);
  }
  return arguments;
}

// The positions at which both a value and its derivative count.
std::vector<std::size_t> paired(const Tensors& values, const Tensors& derivatives, const char* role) {
  if (derivatives.size() != values.size())
    fail("needs {} {}s, but got {}", values.size(), role, derivatives.size());
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!has_derivative(values[i]) || !derivatives[i].defined()) continue;
    require_derivative_of(values[i], derivatives[i], role);
    positions.push_back(i);
  }
  return positions;
}

class WatchedArguments {
 public:
  explicit WatchedArguments(Tensors arguments) : all_(std::move(arguments)) {
    std::ranges::copy_if(all_, std::back_inserter(floats_), has_derivative);
    tape_.watch(floats_);
  }

  const Tensors& all() const { return all_; }
  Tensors gradients(const Tensors& targets, Tensors seeds) {
    Tensors found = tape_.gradient(targets, floats_, {std::move(seeds), Unconnected::zero});
    Tensors gradients(all_.size());
    for (std::size_t i = 0, next = 0; i < all_.size(); ++i) {
      if (has_derivative(all_[i])) gradients[i] = std::move(found[next++]);
    }
    return gradients;
  }

 private:
  Tensors all_, floats_;
  GradientTape tape_{{.watch_accessed_variables = false}};
};

}  // namespace
}  // namespace detail

std::pair<Tensor, Tensors> value_and_gradients(const std::function<Tensor(const Tensors&)>& scalar_valued,
                                               const Tensors& arguments) {
  using namespace detail;
  constexpr const char* name = "value_and_gradients";
  WatchedArguments watched(arguments_for(name, scalar_valued != nullptr, arguments));
  const Tensor value = scalar_valued(watched.all());
  const Call call(name);
  if (value.size() != 1)
    fail("the function must give one element, but gave shape {}; use sum or vjps", value.shape());
  return {value, watched.gradients({value}, {})};
}

std::pair<Tensors, Tensors> vjps(const MultiFunction& function, const Tensors& arguments,
                                 const Tensors& cotangents) {
  using namespace detail;
  WatchedArguments watched(arguments_for("vjps", function != nullptr, arguments));
  Tensors values = function(watched.all());
  const Call call("vjps");
  Tensors targets;
  Tensors seeds;
  for (const std::size_t i : paired(values, cotangents, "cotangent")) {
    targets.push_back(values[i]);
    seeds.push_back(cotangents[i]);
  }
  return {std::move(values), watched.gradients(targets, std::move(seeds))};
}

std::pair<Tensors, Tensors> jvps(const MultiFunction& function, const Tensors& arguments,
                                 const Tensors& tangents) {
  using namespace detail;
  const Tensors primals = arguments_for("jvps", function != nullptr, arguments);
  std::optional<ForwardAccumulator> accumulator;
  {
    const Call call("jvps");
    for (const std::size_t i : paired(primals, tangents, "tangent")) {
      if (accumulator) {
        accumulator->watch(primals[i], tangents[i]);
      } else {
        accumulator.emplace(primals[i], tangents[i]);
      }
    }
  }
  Tensors values = function(primals);
  Tensors derivatives(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (has_derivative(values[i]))
      derivatives[i] = accumulator ? accumulator->jvp(values[i], Unconnected::zero) : zeros_like(values[i]);
  }
  return {std::move(values), std::move(derivatives)};
}

}  // namespace tape
