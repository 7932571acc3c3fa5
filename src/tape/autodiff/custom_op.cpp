#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "ops/support.h"
#include "tape/api/gradient_tape.h"
#include "tape/api/trace_error.h"
#include "tape/api/transforms.h"
#include "tape/core/fork.h"
#include "tape/dispatch/interceptor.h"
#include "tape/dispatch/observer.h"
#include "tape/dispatch/tracing.h"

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
};

// Ties the gradients of a first_order_only op to what they came from, so that differentiating them is
// refused. A tape that merely records them is no fault.
struct FirstOrderGradients {
  static constexpr const char* name = "first_order_gradients";
  static constexpr RuleClass rule_class = RuleClass::general;
  std::shared_ptr<const UserRule> rule;

  void attributes(AttributeList& list) const { list.identity(rule.get()); }
  [[noreturn]] void vjp(Pullback& /*pull*/) const {
    fail<GradientError>("'{}' is first_order_only, so it has neither higher derivatives nor forward mode",
                        rule->name);
  }
};

struct CustomOp {
  static constexpr const char* name = "custom_op";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_everything;
  std::shared_ptr<const UserRule> rule;

  void attributes(AttributeList& list) const { list.identity(rule.get()); }

  Tensors run_backward(const Tensors& output_gradients, const Tensors& inputs, const Tensors& outputs) const {
    std::optional<NoRecording> unrecorded;
    std::optional<HostReadGuard> guard;
    if (rule->options.first_order_only) {
      unrecorded.emplace();
    } else if (checks_strictly()) {
      guard.emplace(rule->name);
    }
    return run_unchecked([&] { return rule->backward(output_gradients, inputs, outputs); });
  }

  Tensors gradients_of(const Tensors& output_gradients, const Tensors& inputs, const Tensors& outputs) const {
    std::optional<Tensors> traced;
    if (this_thread.tracer != nullptr) traced = call_on_every_run(output_gradients, inputs, outputs);
    Tensors gradients = traced ? std::move(*traced) : run_backward(output_gradients, inputs, outputs);
    if (rule->options.first_order_only) tie_to_origins(gradients, {&output_gradients, &inputs, &outputs});
    return gradients;
  }

  // Nothing, where the backward function has to be traced as ops: if a higher derivative needs to see them,
  // or if it captures a traced tensor.
  std::optional<Tensors> call_on_every_run(const Tensors& output_gradients, const Tensors& inputs,
                                           const Tensors& outputs) const {
    Tensors all = output_gradients;
    for (const Tensors* more : {&inputs, &outputs}) all.insert(all.end(), more->begin(), more->end());
    if (!rule->options.first_order_only && std::ranges::any_of(all, is_tracked)) return std::nullopt;
    const auto backward = [op = *this, count = std::ssize(outputs)](const Tensors& in) {
      return op.gradients_of({in.begin(), in.begin() + count}, {in.begin() + count, in.end() - count},
                             {in.end() - count, in.end()});
    };
    try {
      return this_thread.tracer->call(backward, all);
    } catch (const TraceError&) {
      return std::nullopt;
    }
  }

  void tie_to_origins(Tensors& gradients, std::initializer_list<const Tensors*> origins) const {
    InputList list;
    for (const Tensors* group : origins) {
      for (const Tensor& origin : *group) list.add(origin);
    }
    TensorList given;
    for (Tensor& gradient : gradients) {
      if (gradient.defined()) given.push_back(gradient = detached(gradient));
    }
    const FirstOrderGradients op{rule};
    observe_op({&op_type<FirstOrderGradients>, &op}, list.inputs(), span_of(given));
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
    Tensors gradients = gradients_of(output_gradients, inputs, outputs);
    if (gradients.size() != inputs.size()) {
      fail<GradientError>("the backward function of '{}' gave {} gradients for {} inputs", rule->name,
                          gradients.size(), inputs.size());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!gradients[i].defined()) continue;
      const TensorSpec& given = spec_of(gradients[i]);
      const TensorSpec& wanted = spec_of(inputs[i]);
      if (is_float(wanted.dtype) && given != wanted) {
        fail<GradientError>(
            "the backward function of '{}' gave {} {} on {} for input {}, which is {} {} on {}", rule->name,
            given.dtype, given.shape, given.device, i, wanted.dtype, wanted.shape, wanted.device);
      }
      if (pull.needs(i)) pull.add(i, std::move(gradients[i]));
    }
  }
};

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
  const InputList list(inputs);
  const CustomOp op{
      std::make_shared<const UserRule>(UserRule{std::string(name), std::move(backward), options})};
  Tensors outputs;
  if (this_thread.tracer != nullptr) {
    const auto whole_op = [forward, rule = op.rule, where](const Tensors& in) {
      return custom_op(rule->name, in, forward, rule->backward, rule->options, where);
    };
    outputs = this_thread.tracer->call(whole_op, inputs);
  } else {
    const NoRecording unrecorded;
    for (const Tensor& result : run_unchecked([&] { return forward(inputs); }))
      outputs.push_back(call.result(detached(result)));
  }
  observe_op({&op_type<CustomOp>, &op}, list.inputs(), outputs);
  return outputs;
}

}  // namespace tape
