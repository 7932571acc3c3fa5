// The first run notes what the function takes from outside: the values of variables and generators. They
// become further inputs of one recorded op, whose rule runs the function again on a tape of its own.
#include <memory>

#include "ops/support.h"
#include "tape/api/transforms.h"
#include "tape/autodiff/recorder.h"
#include "tape/batch/boundary.h"
#include "tape/dispatch/interceptor.h"
#include "tape/dispatch/state.h"
#include "tape/dispatch/tracing.h"

namespace tape {
namespace detail {
namespace {

struct Journal {
  MultiFunction function;
  Device device = default_device();
  Precision precision = this_thread.precision;
  Variables reads;
  // One for each result.
  Specs specs;
  Tensors checksums;
};

// If something that the function captured by reference has changed, the second run computes other values, and
// the gradient would be silently wrong. This notices most such changes without keeping the results.
Tensor checksum_of(const Tensor& result) {
  const NoRecording unrecorded;
  const Tensor values = is_float(result.dtype()) ? widened(result) : cast(result, DType::float32);
  return stack({sum(values), sum(abs(values))});
}

void check_checksums(const Tensor& first, const Tensor& second) {
  constexpr double tolerance = 1e-4;  // products may round differently after set_num_threads()
  const NoRecording unrecorded;
  check_in_rule(
      !(sum(abs(first - second)) > tolerance * first[1]),
      "recompute's function computed other values when it ran again; it must do the same both times");
}

Tensor hidden_from_tapes(const Tensor& x) {
  if (impl_of(x).mapped) {
    const MappedStorage& mapping = mapping_of(impl_of(x));
    return mapped_tensor(mapping.level, hidden_from_tapes(mapping.examples));
  }
  return this_thread.tracer != nullptr ? this_thread.tracer->hide(x) : detached(x);
}

Tensors run_function(const Journal& journal, const Tensors& arguments, Tracer::Run run) {
  const UserCode user_code;
  Tracer* const tracer = this_thread.tracer;
  if (tracer == nullptr) return journal.function(arguments);
  tracer->begin_run(run);
  Tensors outputs;
  try {
    outputs = journal.function(arguments);
  } catch (...) {
    tracer->end_run();
    throw;
  }
  tracer->end_run();
  return outputs;
}

// Hands the function values that enclosing tapes do not know, so that they record none of its ops.
class FirstRun final : public Interceptor {
 public:
  FirstRun(Journal& journal, Tensors& op_inputs) : journal_(journal), op_inputs_(op_inputs) {}

  Tensor read(const Variable& state, Reading reading) override {
    if (reading == Reading::snapshot) return Interceptor::read(state, reading);
    op_inputs_.push_back(Interceptor::read(state, reading));
    journal_.reads.push_back(state);
    Tensor value = hidden_from_tapes(op_inputs_.back());
    tag_variable_read(state, value, newest_outside());
    return value;
  }

  Tensors run(const Tensors& arguments) { return run_function(journal_, arguments, Tracer::Run::first); }

 private:
  Journal& journal_;
  Tensors& op_inputs_;
};

[[noreturn]] void fail_to_repeat(const char* what) {
  fail<GradientError>("recompute's function {} when it ran again; it must do the same both times", what);
}

class SecondRun final : public Sandbox {
 public:
  SecondRun(const Journal& journal, std::span<const Tensor> values) : journal_(journal), values_(values) {}

  Tensor read(const Variable& state, Reading reading) override {
    if (reading == Reading::snapshot) return Sandbox::read(state, reading);
    if (reads_ == values_.size() || !repeats(Access::cell(state), Access::cell(journal_.reads[reads_])))
      fail_to_repeat(Access::cell(state).kind == StateKind::generator ? "drew more random numbers"
                                                                      : "read other variables");
    Tensor value = identity(values_[reads_++]);
    tag_variable_read(state, value, newest_outside());
    return value;
  }
  // An accumulator outside saw nothing of the first run, so what its rules read or draw is not in the
  // journal.
  Interceptor* for_rules_of(std::uint64_t birth) override { return unless_outside(birth); }

  Tensors run(const Tensors& arguments) {
    Tensors outputs = run_function(journal_, arguments, Tracer::Run::second);
    if (reads_ != values_.size()) fail_to_repeat("read fewer variables or random numbers");
    return outputs;
  }

 private:
  // A variable that the function makes for itself is a new one on each run, and any generator will do.
  bool repeats(const VariableCell& now, const VariableCell& before) const {
    return now.kind == before.kind &&
           (&now == &before || now.kind == StateKind::generator || now.identity > first_identity_);
  }

  const Journal& journal_;
  std::span<const Tensor> values_;
  std::size_t reads_ = 0;
  std::uint64_t first_identity_ = new_identity();
};

// `values` are the function's inputs, and then what it read.
Tensors run_again(const Journal& journal, const Tensors& values) {
  const auto first_read = values.end() - std::ssize(journal.reads);
  const DeviceScope scope(journal.device);
  const PrecisionScope as_before(journal.precision);
  Tensors outputs = SecondRun(journal, {first_read, values.end()}).run({values.begin(), first_read});
  if (outputs.size() != journal.specs.size()) fail_to_repeat("gave another count of results");
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (spec_of(outputs[i]) != journal.specs[i]) fail_to_repeat("gave another shape or dtype");
    check_checksums(journal.checksums[i], checksum_of(outputs[i]));
  }
  return outputs;
}

struct Recompute {
  static constexpr const char* name = "recompute";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;
  std::shared_ptr<const MultiFunction> second_run;

  void attributes(AttributeList& list) const { list.identity(second_run.get()); }
  // The tape is then outside the vmap, so shared weights get one gradient, and not one for each example.
  Recompute batch(const Boundary& boundary) const {
    const auto run = [inner = second_run](const Tensors& values) { return (*inner)(values); };
    return {std::make_shared<const MultiFunction>(boundary.around(run))};
  }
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
    const Tensors outputs = (*second_run)(values);

    SmallVector<Source, 4> targets;
    TensorList seeds;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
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
  for (const Tensor& input : inputs) arguments.push_back(hidden_from_tapes(input));

  Tensors outputs = FirstRun(*journal, op_inputs).run(arguments);
  const bool recorded = std::ranges::any_of(op_inputs, is_tracked);
  for (Tensor& output : outputs) {
    if (is_tracked(output))
      fail<GradientError>(
          "a result depends on a watched tensor that the function captures; pass it in the inputs");
    output = hidden_from_tapes(output);
    if (!recorded) continue;
    journal->specs.push_back(spec_of(output));
    journal->checksums.push_back(checksum_of(output));
  }
  if (!recorded) return outputs;
  const auto second_run = [journal](const Tensors& values) { return run_again(*journal, values); };
  observe_call(Recompute{std::make_shared<const MultiFunction>(second_run)}, op_inputs, outputs);
  return outputs;
}

}  // namespace tape
