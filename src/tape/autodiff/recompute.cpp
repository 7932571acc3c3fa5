// The first run notes what the function takes from outside: variable values and random draws. The values
// become further inputs of one recorded op, whose rule runs the function again on a tape of its own.
#include <cmath>
#include <memory>

#include "ops/support.h"
#include "tape/api/transforms.h"
#include "tape/autodiff/recorder.h"
#include "tape/autodiff/variable_cell.h"
#include "tape/dispatch/interceptor.h"

namespace tape {
namespace detail {
namespace {

struct Journal {
  MultiFunction function;
  Device device = default_device();
  Variables reads;
  std::vector<RngState> draws;
  Tensors checksums;  // one for each result
};

// If something that the function captured by reference has changed, the second run computes other values, and
// the gradient would be silently wrong. This notices most such changes without keeping the results.
Tensor checksum_of(const Tensor& result) {
  const NoRecording unrecorded;
  const Tensor values = is_float(result.dtype()) ? widened(result) : cast(result, DType::float32);
  return stack({sum(values), sum(abs(values))});
}

bool checksums_differ(const Tensor& first, const Tensor& second) {
  constexpr double tolerance = 1e-4;  // products may round differently after set_num_threads()
  const auto a = first.to_vector<double>();
  const auto b = second.to_vector<double>();
  return std::abs(a[0] - b[0]) + std::abs(a[1] - b[1]) > tolerance * a[1];
}

// Hands the function values that enclosing tapes do not know, so that they record none of its ops.
class FirstRun final : public StateInterceptor {
 public:
  FirstRun(Journal& journal, Tensors& op_inputs) : journal_(journal), op_inputs_(op_inputs) {}

  Tensor read(const Variable& variable) override {
    op_inputs_.push_back(read_through(outer_, variable));
    journal_.reads.push_back(variable);
    Tensor value = detached(op_inputs_.back());
    tag_variable_read(variable, value, newest_outside_);
    return value;
  }
  bool allows_write(const Variable& variable) override { return write_allowed(outer_, variable); }
  RngState draw(RngState& generator) override {
    return journal_.draws.emplace_back(draw_through(outer_, generator));
  }

 private:
  Journal& journal_;
  Tensors& op_inputs_;
  StateInterceptor* outer_ = this_thread.interceptor;
  std::uint64_t newest_outside_ = Tracker::newest_birth();
};

[[noreturn]] void fail_to_repeat(const char* what) {
  fail<GradientError>("recompute's function {} when it ran again; it must do the same both times", what);
}

class SecondRun final : public StateInterceptor {
 public:
  SecondRun(const Journal& journal, std::span<const Tensor> values) : journal_(journal), values_(values) {}

  Tensor read(const Variable& variable) override {
    // A variable that the function makes for itself is a new one on each run.
    const bool same = reads_ < values_.size() && (variable.is(journal_.reads[reads_]) ||
                                                  Access::cell(variable).identity > first_identity_);
    if (!same) fail_to_repeat("read other variables");
    Tensor value = identity(values_[reads_++]);
    tag_variable_read(variable, value, newest_outside_);
    return value;
  }
  bool allows_write(const Variable& /*variable*/) override { return false; }
  RngState draw(RngState& /*generator*/) override {
    if (draws_ == journal_.draws.size()) fail_to_repeat("drew more random numbers");
    return journal_.draws[draws_++];
  }
  // An accumulator outside saw nothing of the first run, so what its rules read or draw is not in the
  // journal.
  StateInterceptor* for_rules_of(std::uint64_t birth) override {
    if (birth > newest_outside_) return this;
    return outer_ != nullptr ? outer_->for_rules_of(birth) : nullptr;
  }
  bool complete() const { return reads_ == values_.size() && draws_ == journal_.draws.size(); }

 private:
  const Journal& journal_;
  std::span<const Tensor> values_;
  std::size_t reads_ = 0, draws_ = 0;
  StateInterceptor* outer_ = this_thread.interceptor;
  std::uint64_t newest_outside_ = Tracker::newest_birth();
  std::uint64_t first_identity_ = new_identity();
};

Tensors run_intercepted(StateInterceptor& interceptor, const MultiFunction& function,
                        const Tensors& arguments) {
  const ScopedValue installed(this_thread.interceptor, &interceptor);
  const UserCode user_code;
  return function(arguments);
}

struct Recompute {
  static constexpr const char* name = "recompute";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;
  std::shared_ptr<const Journal> journal;

  void vjp(Pullback& pull) const {
    GradientTape tape({.watch_accessed_variables = false});
    Tensors values;
    SmallVector<Source, 4> sources;
    for (std::size_t i = 0; i < pull.input_count(); ++i) {
      values.push_back(identity(pull.input(i)));
      if (!pull.needs(i)) continue;
      sources.push_back(values.back());
      tape.watch(values.back());
    }
    const auto first_read = values.end() - std::ssize(journal->reads);
    SecondRun second_run(*journal, {first_read, values.end()});
    const DeviceScope scope(journal->device);
    const Tensors outputs = run_intercepted(second_run, journal->function, {values.begin(), first_read});
    if (!second_run.complete()) fail_to_repeat("read fewer variables or random numbers");
    if (outputs.size() != pull.output_count()) fail_to_repeat("gave another count of results");

    SmallVector<Source, 4> targets;
    TensorList seeds;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (spec_of(outputs[i]) != pull.output_spec(i)) fail_to_repeat("gave another shape or dtype");
      if (checksums_differ(journal->checksums[i], checksum_of(outputs[i])))
        fail_to_repeat("computed other values");
      Tensor g = pull.take_gradient(i);
      if (!g.defined()) continue;
      targets.push_back(outputs[i]);
      seeds.push_back(std::move(g));
    }
    TensorList gradients =
        recorder_of(tape).gradients({span_of(targets), span_of(sources), span_of(seeds), Unconnected::none});
    for (std::size_t i = 0, next = 0; i < pull.input_count(); ++i) {
      if (pull.needs(i) && gradients[next++].defined()) pull.add(i, std::move(gradients[next - 1]));
    }
  }
};

}  // namespace
}  // namespace detail

Tensors recompute(MultiFunction function, const Tensors& inputs, detail::Location where) {
  using namespace detail;
  const Call call(Recompute::name, where);
  if (!function) fail("the function is empty");
  auto journal = std::make_shared<Journal>();
  journal->function = std::move(function);
  Tensors op_inputs = inputs;
  Tensors arguments;
  for (const Tensor& input : inputs) arguments.push_back(detached(input));

  FirstRun first_run(*journal, op_inputs);
  Tensors outputs = run_intercepted(first_run, journal->function, arguments);
  const bool recorded = std::ranges::any_of(op_inputs, is_tracked);
  for (Tensor& output : outputs) {
    if (is_tracked(output))
      fail<GradientError>(
          "a result depends on a watched tensor that the function captures; pass it in the inputs");
    output = detached(output);
    if (recorded) journal->checksums.push_back(checksum_of(output));
  }
  const Recompute op{std::move(journal)};
  observe_op({&op_type<Recompute>, &op}, InputList(op_inputs).inputs(), outputs);
  return outputs;
}

}  // namespace tape
