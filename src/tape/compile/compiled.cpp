// One call of a compiled function: find or trace its program, and choose how to run that.
#include "tape/compile/cache.h"
#include "tape/core/fail.h"
#include "tape/dispatch/observer.h"
#include "tape/program/trace.h"

namespace tape::detail {
namespace {

// Whether a tape or an accumulator would record what the program does.
bool is_observed() {
  bool observed = false;
  for_each_observer([&](const Observer& observer) { observed = observed || observer.listening(); });
  return observed;
}

template <class Body>
auto all_or_nothing(const Body& body) {
  Transaction transaction;
  const UserCode user_code;
  auto result = body();
  transaction.commit();
  return result;
}

class CompiledCall {
 public:
  CompiledCall(ProgramCache& cache, BundleFunction invoke, Bundle arguments)
      : cache_(cache), invoke_(invoke), arguments_(std::move(arguments)) {}

  Bundle run() {
    // These need more than the ops: the bounds of each public call, or the layers.
    if (this_thread.numerics_checks > 0 || (this_thread.interceptor != nullptr && this_thread.interceptor->lists_layers()))
      return call_function();
    if (this_thread.tracer != nullptr) return join_outer_trace();
    for (const Tensor& argument : arguments_.tensors) {
      if (argument.defined()) require_elements(impl_of(argument));
    }
    std::shared_ptr<const CachedProgram> known = cache_.find(arguments_);
    if (known == nullptr) {
      const ProgramCache::TracingTurn turn(cache_);
      known = cache_.find(arguments_);
      if (known == nullptr) {
        std::optional<Bundle> results;
        known = trace_function(results);
        if (results) return std::move(*results);
      }
    }
    return replay(*known);
  }

 private:
  Bundle call_function() {
    return all_or_nothing([&] { return invoke_(cache_.function.get(), std::move(arguments_)); });
  }

  Bundle interpret(const CachedProgram& known) {
    const auto run = [&] { return Interpreter(known.program, span_of(arguments_.tensors)).finish(); };
    return {all_or_nothing(run), known.result_lengths};
  }

  // It is not traced apart, because it may capture tensors of that trace.
  Bundle join_outer_trace() {
    const std::shared_ptr<const CachedProgram> known = cache_.find(arguments_);
    if (known == nullptr || known->checks_numerics) return call_function();
    for (const Program::Setting& setting : known->program->settings)
      this_thread.tracer->note_setting(setting.address, setting.owner, setting.unchanged);
    return interpret(*known);
  }

  Bundle replay(const CachedProgram& known) {
    if (known.checks_numerics) return call_function();
    if (!known.executable || is_observed()) return interpret(known);
    return {known.executable->run(span_of(arguments_.tensors)), known.result_lengths};
  }

  // Sets `results` if the trace had to run the call itself.
  std::shared_ptr<const CachedProgram> trace_function(std::optional<Bundle>& results) {
    const auto made = std::make_shared<CachedProgram>();
    made->argument_lengths = arguments_.lengths;
    for (const Tensor& x : arguments_.tensors) made->argument_specs.push_back(x.defined() ? std::optional(spec_of(x)) : std::nullopt);
    const auto flat_function = [&](const TensorList& placeholders) {
      Bundle traced = invoke_(cache_.function.get(), {placeholders, arguments_.lengths});
      made->result_lengths = traced.lengths;
      return std::move(traced.tensors);
    };
    Transaction transaction;
    Trace traced = trace(flat_function, span_of(arguments_.tensors), cache_.where);
    made->program = traced.program;
    made->checks_numerics = traced.checks_numerics;
    if (!traced.makes_state && !traced.checks_numerics && !traced.program->functions_share_state) made->executable.emplace(traced.program);
    if (traced.makes_state && !traced.begun) traced.begun.emplace(traced.program, span_of(arguments_.tensors));
    // A function that checks its numerics is about to be called again, so what the trace has done is dropped.
    if (traced.begun && (traced.makes_state || !traced.checks_numerics)) {
      results = {traced.begun->finish(), made->result_lengths};
      transaction.commit();
    }
    ++cache_.traces;
    if (!traced.makes_state) cache_.add(made);
    return made;
  }

  ProgramCache& cache_;
  BundleFunction invoke_;
  Bundle arguments_;
};

}  // namespace

CompiledCore::CompiledCore(std::shared_ptr<void> function, CompileOptions options, Location where) {
  const Call call("compile", where);
  if (options.cache_size < 1) fail("cache_size is {}, but must be at least 1", options.cache_size);
  cache_ = std::make_shared<ProgramCache>(std::move(function), options.cache_size, where);
}

Bundle CompiledCore::call(BundleFunction invoke, Bundle arguments) const {
  return CompiledCall(*cache_, invoke, std::move(arguments)).run();
}

CompileStats CompiledCore::stats() const {
  const std::shared_ptr<const CachedProgram> latest = cache_->latest();
  if (latest == nullptr) return {cache_->traces, 0, 0, 0};
  const std::size_t ops = latest->program->op_count + latest->program->functions.size();
  if (!latest->executable) return {cache_->traces, ops, ops, 0};
  return {cache_->traces, ops, latest->executable->step_count(), latest->executable->arena_bytes()};
}

std::string CompiledCore::describe() const {
  const std::shared_ptr<const CachedProgram> latest = cache_->latest();
  if (latest == nullptr) return {};
  return latest->executable ? latest->executable->describe() : describe_ops(*latest->program);
}

}  // namespace tape::detail
