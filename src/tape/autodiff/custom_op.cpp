#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "ops/support.h"
#include "tape/api/gradient_tape.h"
#include "tape/api/trace_error.h"
#include "tape/api/transforms.h"
#include "tape/batch/boundary.h"
#include "tape/batch/example_loop.h"
#include "tape/core/fork.h"
#include "tape/dispatch/interceptor.h"
#include "tape/dispatch/observer.h"
#include "tape/functional.h"

namespace tape {
namespace detail {
namespace {

// Tape entries keep only a pointer to their op's name, and may outlive the op. Past a bound, new names are
// not kept, and errors say "custom_op".
const char* lasting_name(std::string_view name) {
  constexpr std::size_t most_names = 4096;
  static constinit std::set<std::string, std::less<>>* names = nullptr;
  const std::lock_guard lock(process_mutex(ProcessLock::op_names));
  if (names == nullptr) names = new std::set<std::string, std::less<>>;
  if (const auto known = names->find(name); known != names->end()) return known->c_str();
  return names->size() < most_names ? names->emplace(name).first->c_str() : "custom_op";
}

// A user's code is judged by its result alone.
template <class Body>
Tensors run_unchecked(Body body) {
  const UserCode user_code;
  const ScopedValue unchecked(this_thread.numerics_checks, 0);
  return body();
}

// Such a value is a constant to whatever differentiates the backward function, so its part would be lost.
class HostReadGuard final : public Interceptor {
 public:
  explicit HostReadGuard(const std::string& name) : name_(name) {}

  void read_on_host(const Tensor& tensor) override {
    if (is_tracked(tensor)) {
      const ScopedValue blamed(this_thread.call, site_);
      fail<NumericsError>(
          "the backward function of '{}' reads on the host a value that is being differentiated, so a higher "
          "derivative would be wrong; compute with ops, or pass {{.first_order_only = true}}",
          name_);
    }
    Interceptor::read_on_host(tensor);
  }

 private:
  const std::string& name_;
  const CallSite* site_ = this_thread.call;
};

struct UserRule {
  std::string name;
  Backward backward;
  CustomOpOptions options;
  std::size_t output_count = 0;
  Precision precision = this_thread.precision;
};

// Ties the gradients of a first_order_only op to what they came from, so that differentiating them is
// refused. A tape that merely records them is no fault.
struct FirstOrderGradients {
  static constexpr const char* name = "first_order_gradients";
  static constexpr RuleClass rule_class = RuleClass::general;
  std::shared_ptr<const UserRule> rule;

  void attributes(AttributeList& list) const { list.identity(rule.get()); }
  FirstOrderGradients batch(const Boundary& /*boundary*/) const { return *this; }
  [[noreturn]] void vjp(Pullback& /*pull*/) const {
    fail<GradientError>("'{}' is first_order_only, so it has neither higher derivatives nor forward mode",
                        rule->name);
  }
};

// What a backward function is given, as one list: the outputs' gradients, the inputs and the outputs.
Tensors in_one_list(Tensors all, const Tensors& inputs, const Tensors& outputs) {
  for (const Tensors* more : {&inputs, &outputs}) all.insert(all.end(), more->begin(), more->end());
  return all;
}

Tensors call_backward(const UserRule& rule, const Tensors& all) {
  const auto count = static_cast<std::ptrdiff_t>(rule.output_count);
  const Tensors inputs(all.begin() + count, all.end() - count);
  const Tensors gradients = run_unchecked([&] {
    const PrecisionScope as_forward(rule.precision);
    return rule.backward({all.begin(), all.begin() + count}, inputs, {all.end() - count, all.end()});
  });
  if (gradients.size() != inputs.size()) {
    fail<GradientError>("the backward function of '{}' gave {} gradients for {} inputs", rule.name,
                        gradients.size(), inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& wanted = spec_of(inputs[i]);
    if (!gradients[i].defined() || !is_float(wanted.dtype)) continue;
    if (const TensorSpec& given = spec_of(gradients[i]); given != wanted) {
      fail<GradientError>("the backward function of '{}' gave {} {} on {} for input {}, which is {} {} on {}",
                          rule.name, given.dtype, given.shape, given.device, i, wanted.dtype, wanted.shape,
                          wanted.device);
    }
  }
  return gradients;
}

struct CustomOp {
  static constexpr const char* name = "custom_op";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_everything;
  std::shared_ptr<const UserRule> rule;

  void attributes(AttributeList& list) const { list.identity(rule.get()); }

  CustomOp with_rule(Backward backward, std::size_t outputs) const {
    return {std::make_shared<const UserRule>(UserRule{rule->name, std::move(backward), {}, outputs})};
  }

  CustomOp batch(const Boundary& boundary) const {
    const MultiFunction of_all =
        boundary.between(rule->output_count, rule->output_count).around([op = *this](const Tensors& all) {
          return op.gradients_of(all);
        });
    const auto backward = [boundary, of_all](const Tensors& g, const Tensors& inputs,
                                             const Tensors& outputs) {
      Tensors gradients = of_all(in_one_list(g, inputs, outputs));
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!boundary.maps(i) && gradients[i].defined() && is_float(inputs[i].dtype()))
          gradients[i] = sum(gradients[i], 0);
      }
      return gradients;
    };
    return with_rule(backward, rule->output_count);
  }

  Tensors run_backward(const Tensors& all) const {
    std::optional<NoRecording> unrecorded;
    std::optional<HostReadGuard> guard;
    if (rule->options.first_order_only) {
      if (note_opaque_rule()) return Tensors(all.size() - 2 * rule->output_count);
      unrecorded.emplace();
    } else if (checks_strictly()) {
      guard.emplace(rule->name);
    }
    if (this_thread.mapper == nullptr) return call_backward(*rule, all);
    ExampleLoop loop;
    if (rule->options.first_order_only && loop.serves_jacobian()) loop.begin();
    Tensors gradients = loop.call([&](const Tensors& in) { return call_backward(*rule, in); }, all);
    for (std::size_t i = 0; loop.has_looped() && i < gradients.size(); ++i) {
      const PausedObservers others(
          [&](const Observer& observer) { return !loop.is_hidden_from(observer, i); });
      if (gradients[i].defined() && std::ranges::any_of(all, is_tracked))
        observe_looped(all, i, gradients[i]);
    }
    return gradients;
  }

  // To the tapes inside a vmap, a gradient that a loop has made is the result of one more custom op.
  void observe_looped(const Tensors& all, std::size_t i, Tensor& gradient) const {
    const auto backward = [own = rule, i](const Tensors& g, const Tensors& inputs, const Tensors& outputs) {
      const auto function = [&](const Tensors& in) {
        const Tensor result = call_backward(*own, in)[i];
        return Tensors{result.defined() ? result : zeros_like(outputs[0])};
      };
      return vjps(function, inputs, g).second;
    };
    Tensors outputs = {std::move(gradient)};
    observe_call(with_rule(backward, 1), all, outputs);
    gradient = std::move(outputs[0]);
  }

  Tensors gradients_of(const Tensors& all) const {
    std::optional<Tensors> traced;
    if (this_thread.tracer != nullptr) traced = call_on_every_run(all);
    Tensors gradients = traced ? std::move(*traced) : run_backward(all);
    if (rule->options.first_order_only) tie_to_origins(gradients, all);
    return gradients;
  }

  // Nothing, where the backward function has to be traced as ops: if a higher derivative needs to see them,
  // or if it captures a traced tensor.
  std::optional<Tensors> call_on_every_run(const Tensors& all) const {
    if (!rule->options.first_order_only && std::ranges::any_of(all, is_tracked)) return std::nullopt;
    try {
      return call_in_program([op = *this](const Tensors& in) { return op.gradients_of(in); }, all);
    } catch (const TraceError&) {
      return std::nullopt;
    }
  }

  void tie_to_origins(Tensors& gradients, const Tensors& origins) const {
    Tensors given;
    for (const Tensor& gradient : gradients) {
      if (gradient.defined()) given.push_back(detached(gradient));
    }
    observe_call(FirstOrderGradients{rule}, origins, given);
    auto next = given.begin();
    for (Tensor& gradient : gradients) {
      if (gradient.defined()) gradient = std::move(*next++);
    }
  }

  void vjp(Pullback& pull) const {
    Tensors inputs;
    Tensors outputs;
    Tensors output_gradients;
    for (std::size_t i = 0; i < pull.input_count(); ++i) inputs.push_back(pull.input(i));
    for (std::size_t i = 0; i < pull.output_count(); ++i) {
      outputs.push_back(pull.output(i));
      Tensor g = pull.take_gradient(i);
      output_gradients.push_back(g.defined() ? std::move(g) : constant(0, pull.output_spec(i)));
    }
    Tensors gradients = gradients_of(in_one_list(std::move(output_gradients), inputs, outputs));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!gradients[i].defined() || !pull.needs(i)) continue;
      // It ignores the outputs' gradients.
      if (this_thread.mapper != nullptr && !Batcher::innermost()->maps(gradients[i])) note_opaque_rule();
      pull.add(i, std::move(gradients[i]));
    }
  }
};

Tensors run_forward(const MultiFunction& forward, const Tensors& inputs) {
  const auto run = [&](const Tensors& in) { return run_unchecked([&] { return forward(in); }); };
  if (this_thread.mapper == nullptr) return run(inputs);
  // Inside another op's rule, this op's own rule need not be the transpose of what it does.
  if (std::ranges::any_of(inputs, [](const Tensor& x) { return impl_of(x).mapped; })) note_opaque_rule();
  return ExampleLoop().call(run, inputs);
}

}  // namespace
}  // namespace detail

Tensors custom_op(std::string_view name, const Tensors& inputs, const MultiFunction& forward,
                  Backward backward, detail::Location where) {
  return custom_op(name, inputs, forward, std::move(backward), CustomOpOptions{}, where);
}

Tensors custom_op(std::string_view name, const Tensors& inputs, const MultiFunction& forward,
                  Backward backward, CustomOpOptions options, detail::Location where) {
  using namespace detail;
  const Call call(lasting_name(name), inputs, where);
  if (!forward || !backward) fail("needs both a forward and a backward function");
  if (!std::ranges::all_of(inputs, &Tensor::defined)) fail_undefined();
  const auto rule = std::make_shared<UserRule>(UserRule{std::string(name), std::move(backward), options});
  Tensors outputs;
  if (this_thread.tracer != nullptr) {
    const auto whole_op = [forward, rule, where](const Tensors& in) {
      const PrecisionScope as_traced(rule->precision);
      return custom_op(rule->name, in, forward, rule->backward, rule->options, where);
    };
    outputs = call_in_program(whole_op, inputs);
  } else {
    const NoRecording unrecorded;
    for (const Tensor& result : run_forward(forward, inputs))
      outputs.push_back(call.result(detached(result)));
  }
  rule->output_count = outputs.size();
  observe_call(CustomOp{rule}, inputs, outputs);
  return outputs;
}

}  // namespace tape
