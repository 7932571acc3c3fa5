// One call of a compiled function: find or trace its program, and choose how to run that.
#include "tape/compile/cache.h"
#include "tape/core/fail.h"
#include "tape/dispatch/call.h"
#include "tape/dispatch/lasting_effects.h"
#include "tape/dispatch/observer.h"
#include "tape/dispatch/tracing.h"
#include "tape/program/trace.h"

namespace tape::detail {
namespace {

// Whether a tape or an accumulator would record what the program does.
bool is_observed() {
  bool observed = false;
  for_each_observer([&](const Observer& observer) { observed = observed || observer.listening(); });
  return observed;
}

bool is_inside_transform() { return this_thread.tracer != nullptr || this_thread.mapper != nullptr; }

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

  Bundle run() try { return run_some_way(); } catch (...) {
    effects_.report_undoing();
    throw;
  }

 private:
  using Way = CachedProgram::Way;

  Bundle run_some_way() {
    // These need more than the ops: the bounds of each public call, or the layers.
    if (this_thread.numerics_checks > 0 ||
        (this_thread.interceptor != nullptr && this_thread.interceptor->lists_layers()))
      return call_function();
    if (is_inside_transform()) return join_outer_transform();
    for (const Tensor& argument : arguments_.tensors) {
      if (argument.defined()) require_elements(impl_of(argument));
    }
    const auto is_missing = [](const auto& known) {
      return known == nullptr || known->way == Way::new_trace;
    };
    std::shared_ptr<const CachedProgram> known = cache_.find(arguments_);
    if (is_missing(known)) {
      const ProgramCache::TracingTurn turn(cache_);
      known = cache_.find(arguments_);
      std::optional<Bundle> results;
      if (is_missing(known)) known = trace_function(known.get(), results);
      if (results) return std::move(*results);
    }
    return replay(*known);
  }

  Bundle call_function() {
    return all_or_nothing([&] { return invoke_(cache_.function.get(), std::move(arguments_)); });
  }

  // A tape looks at trainable flags as each variable is read, and a program changes them only at its end.
  static bool needs_function(const CachedProgram& known) {
    return known.way == Way::function || (!known.program->changes.empty() && is_observed());
  }

  static Bundle finish(const CachedProgram& known, TensorList results) {
    for (const auto& change : known.program->changes) change();
    return {std::move(results), known.result_lengths};
  }

  Bundle replay(const CachedProgram& known) {
    if (needs_function(known)) return call_function();
    const std::span<const Tensor> arguments = span_of(arguments_.tensors);
    if (known.way == Way::executable && !is_inside_transform() && !is_observed())
      return finish(known, known.executable_for(arguments)->run(arguments));
    return finish(known, all_or_nothing([&] { return Interpreter(known.program, arguments).finish(); }));
  }

  // It is not traced apart, because it may capture tensors of that trace or vmap.
  Bundle join_outer_transform() {
    const std::shared_ptr<const CachedProgram> known = cache_.find(arguments_);
    if (known == nullptr || known->way == Way::new_trace) return call_function();
    if (this_thread.tracer != nullptr) {
      for (const Program::Setting& setting : known->program->settings)
        this_thread.tracer->note_setting(setting.address, setting.owner, setting.unchanged);
    }
    return replay(*known);
  }

  // A function that makes lasting state for the second time will do so on every call.
  static Way way_to_run(const Trace& traced, bool made_state_before) {
    if (traced.makes_state) return made_state_before ? Way::function : Way::new_trace;
    if (traced.needs_function) return Way::function;
    return traced.program->functions_share_state ? Way::interpreter : Way::executable;
  }

  // Sets `results` if the trace had to run the call itself.
  std::shared_ptr<const CachedProgram> trace_function(const CachedProgram* outdated,
                                                      std::optional<Bundle>& results) {
    const auto made = std::make_shared<CachedProgram>();
    made->argument_lengths = arguments_.lengths;
    for (const Tensor& x : arguments_.tensors)
      made->argument_specs.push_back(x.defined() ? std::optional(spec_of(x)) : std::nullopt);
    const auto flat_function = [&](const TensorList& placeholders) {
      Bundle traced = invoke_(cache_.function.get(), {placeholders, arguments_.lengths});
      made->result_lengths = traced.lengths;
      return std::move(traced.tensors);
    };
    Transaction transaction;
    Trace traced = trace(flat_function, span_of(arguments_.tensors), cache_.where);
    made->program = traced.program;
    made->way = way_to_run(traced, outdated != nullptr);
    // New state gets its first values only from this program. Otherwise, what a trace has done may be
    // dropped.
    if (traced.makes_state && !traced.begun)
      traced.begun.emplace(traced.program, span_of(arguments_.tensors));
    if (traced.begun && (traced.makes_state || !needs_function(*made))) {
      results = finish(*made, traced.begun->finish());
      transaction.commit();
    } else if (effects_.any()) {
      const Call call("compile", cache_.where);
      fail<TraceError>(
          "a custom_op needed the result of a collective, which cannot be repeated, but then the function "
          "turned out not to fit a program, as with CheckNumerics inside; call it without compile");
    }
    ++cache_.traces;
    cache_.put_first(made, outdated);
    return made;
  }

  ProgramCache& cache_;
  BundleFunction invoke_;
  Bundle arguments_;
  LastingEffects effects_;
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
  if (latest->way != CachedProgram::Way::executable) return {cache_->traces, ops, ops, 0};
  const std::shared_ptr<const Executable> executable = latest->any_executable();
  return {cache_->traces, ops, executable->step_count(), executable->arena_bytes()};
}

std::string CompiledCore::describe() const {
  const std::shared_ptr<const CachedProgram> latest = cache_->latest();
  if (latest == nullptr) return {};
  return latest->way == CachedProgram::Way::executable ? latest->any_executable()->describe()
                                                       : describe_ops(*latest->program);
}

}  // namespace tape::detail
