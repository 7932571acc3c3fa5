#include "tape/compile/cache.h"

#include <chrono>
#include <thread>

#include "tape/core/fork.h"

namespace tape::detail {

bool CachedProgram::serves(const Bundle& arguments) const {
  const auto fits = [](const Tensor& given, const std::optional<TensorSpec>& traced) {
    return given.defined() ? traced && *traced == spec_of(given) : !traced;
  };
  return device == default_device() && precision == this_thread.precision &&
         arguments.lengths == argument_lengths &&
         std::ranges::equal(arguments.tensors, argument_specs, fits) && program->settings_hold();
}

std::shared_ptr<const Executable> CachedProgram::executable_for(std::span<const Tensor> arguments) const {
  constexpr std::size_t most_layouts = 4;
  ArgumentStrides strides;
  for (std::uint32_t i = 0; i < arguments.size(); ++i) {
    const TensorImpl* x = Access::impl(arguments[i]);
    if (x != nullptr && !x->dense && x->size > thresholds.most_small_elements) strides[i] = x->strides;
  }
  {
    const std::lock_guard lock(process_mutex(ProcessLock::programs));
    for (int attempt = 0; attempt < (executables_.size() < most_layouts ? 1 : 2); ++attempt) {
      if (attempt > 0) strides.clear();
      const auto known = std::ranges::find(executables_, strides, &Executable::argument_strides);
      if (known != executables_.end()) return *known;
    }
  }
  auto made = std::make_shared<const Executable>(program, std::move(strides));
  const std::lock_guard lock(process_mutex(ProcessLock::programs));
  executables_.push_back(made);
  return made;
}

std::shared_ptr<const Executable> CachedProgram::any_executable() const {
  {
    const std::lock_guard lock(process_mutex(ProcessLock::programs));
    if (!executables_.empty()) return executables_.front();
  }
  return executable_for({});
}

ProgramCache::TracingTurn::TracingTurn(ProgramCache& cache) : cache_(cache) {
  const auto generation = static_cast<std::uint32_t>(process_generation());
  while (cache.tracing_in_.exchange(generation) == generation) {
    is_nested_ = cache.tracing_thread_ == &this_thread;
    if (is_nested_) return;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  cache.tracing_thread_ = &this_thread;
}

ProgramCache::TracingTurn::~TracingTurn() {
  if (is_nested_) return;
  cache_.tracing_thread_ = nullptr;
  cache_.tracing_in_ = 0;
}

std::shared_ptr<const ProgramCache::List> ProgramCache::list() const {
  const std::lock_guard lock(process_mutex(ProcessLock::programs));
  return list_;
}

// What falls off the end is destroyed outside the lock.
void ProgramCache::put_first(std::shared_ptr<const CachedProgram> program, const CachedProgram* outdated) {
  for (bool done = false; !done;) {
    const std::shared_ptr<const List> old = list();
    List ordered = {program};
    for (const auto& other : *old) {
      if (other != program && other.get() != outdated && ordered.size() < capacity_) ordered.push_back(other);
    }
    const auto replacement = std::make_shared<const List>(std::move(ordered));
    const std::lock_guard lock(process_mutex(ProcessLock::programs));
    done = list_ == old;
    if (done) list_ = replacement;
  }
}

std::shared_ptr<const CachedProgram> ProgramCache::find(const Bundle& arguments) {
  const std::shared_ptr<const List> known = list();
  for (const auto& program : *known) {
    if (!program->serves(arguments)) continue;
    if (program != known->front()) put_first(program);
    return program;
  }
  return nullptr;
}

std::shared_ptr<const CachedProgram> ProgramCache::latest() const {
  const std::shared_ptr<const List> known = list();
  return known->empty() ? nullptr : known->front();
}

}  // namespace tape::detail
