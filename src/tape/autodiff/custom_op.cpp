#include <memory>
#include <mutex>
#include <set>

#include "ops/support.h"
#include "tape/api/gradient_tape.h"
#include "tape/api/transforms.h"
#include "tape/core/fork.h"
#include "tape/dispatch/observer.h"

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

struct CustomOp {
  static constexpr const char* name = "custom_op";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_everything;

  struct State {
    std::string name;
    Backward backward;
    Tensors outputs;  // with the outputs' identities but no tags, so they keep no entry alive
  };
  std::shared_ptr<const State> state;

  // The tape holds only the outputs that later ops consume. The others are made again, with a sibling's tags.
  Tensors tracked_outputs(const Pullback& pull) const {
    std::size_t held = 0;
    while (!pull.output(held).defined() || !is_float(pull.output_spec(held).dtype)) ++held;
    Tensors outputs;
    for (std::uint32_t i = 0; i < pull.output_count(); ++i) {
      outputs.push_back(pull.output(i).defined() ? pull.output(i) : twin_of(state->outputs[i]));
      if (pull.output(i).defined() || !is_float(pull.output_spec(i).dtype)) continue;
      for (const Tag& tag : impl_of(pull.output(held)).tags) {
        if (Tracker::on_this_thread(tag.serial) == nullptr) continue;
        impl_of(outputs.back()).tags.push_back({tag.serial, tag.record, i});
        ++tag.record->uses;
      }
    }
    return outputs;
  }

  static Tensor twin_of(const Tensor& tensor) {
    Tensor twin = detached(tensor);
    impl_of(twin).identity = impl_of(tensor).identity;
    return twin;
  }

  void vjp(Pullback& pull) const {
    Tensors inputs;
    Tensors output_gradients;
    for (std::size_t i = 0; i < pull.input_count(); ++i) inputs.push_back(pull.input(i));
    for (std::size_t i = 0; i < pull.output_count(); ++i) {
      Tensor g = pull.take_gradient(i);
      output_gradients.push_back(g.defined() ? std::move(g) : constant(0, pull.output_spec(i)));
    }
    Tensors gradients =
        run_unchecked([&] { return state->backward(output_gradients, inputs, tracked_outputs(pull)); });
    if (gradients.size() != inputs.size()) {
      fail<GradientError>("the backward function of '{}' gave {} gradients for {} inputs", state->name,
                          gradients.size(), inputs.size());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!gradients[i].defined()) continue;
      const TensorSpec& given = spec_of(gradients[i]);
      const TensorSpec& wanted = spec_of(inputs[i]);
      if (is_float(wanted.dtype) && given != wanted) {
        fail<GradientError>(
            "the backward function of '{}' gave {} {} on {} for input {}, which is {} {} on {}", state->name,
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
  using namespace detail;
  const Call call(lasting_name(name), inputs, where);
  if (!forward || !backward) fail("needs both a forward and a backward function");
  const InputList list(inputs);
  auto state = std::make_shared<CustomOp::State>(CustomOp::State{std::string(name), std::move(backward), {}});
  Tensors outputs;
  {
    const NoRecording unrecorded;
    for (const Tensor& result : run_unchecked([&] { return forward(inputs); })) {
      state->outputs.push_back(call.result(detached(result)));
      outputs.push_back(CustomOp::twin_of(state->outputs.back()));
    }
  }
  const CustomOp op{std::move(state)};
  observe_op({&op_type<CustomOp>, &op}, list.inputs(), outputs);
  return outputs;
}

}  // namespace tape
