// The programs of one compiled function. Threads may share it.
#pragma once

#include <atomic>

#include "tape/compile.h"
#include "tape/compile/executable.h"

namespace tape::detail {

class CachedProgram {
 public:
  enum class Way : std::uint8_t {
    executable,
    interpreter,
    function,  // is called itself
    new_trace  // this one made state, which the next will find
  };

  // Whether the function would do for these arguments, here and now, what it did in the trace.
  bool serves(const Bundle& arguments) const;
  // One for each of the first few layouts of large arguments.
  std::shared_ptr<const Executable> executable_for(std::span<const Tensor> arguments) const;
  // The first that was made, or else one for dense arguments.
  std::shared_ptr<const Executable> any_executable() const;

  Dims argument_lengths, result_lengths;
  std::vector<std::optional<TensorSpec>> argument_specs;
  Device device = default_device();
  Precision precision = this_thread.precision;
  std::shared_ptr<const Program> program;
  Way way = Way::executable;

 private:
  mutable std::vector<std::shared_ptr<const Executable>> executables_;  // under ProcessLock::programs
};

class ProgramCache : Pinned {
 public:
  // Only one thread traces at a time, so a function is not traced twice for the same shapes. It may nest.
  class TracingTurn : Pinned {
   public:
    explicit TracingTurn(ProgramCache& cache);
    ~TracingTurn();

   private:
    ProgramCache& cache_;
    bool is_nested_ = false;
  };

  ProgramCache(std::shared_ptr<void> of, std::size_t capacity, Location made_at)
      : function(std::move(of)), where(made_at), capacity_(capacity) {}

  std::shared_ptr<const CachedProgram> find(const Bundle& arguments);
  // It takes the place of `outdated`, if that is not null.
  void put_first(std::shared_ptr<const CachedProgram> program, const CachedProgram* outdated = nullptr);
  std::shared_ptr<const CachedProgram> latest() const;

  const std::shared_ptr<void> function;
  const Location where;
  std::atomic<std::size_t> traces = 0;

 private:
  using List = std::vector<std::shared_ptr<const CachedProgram>>;

  std::shared_ptr<const List> list() const;

  std::size_t capacity_;
  // The most recently used first. It is replaced and never changed, so the lock covers only this pointer.
  std::shared_ptr<const List> list_ = std::make_shared<List>();
  // The generation of the process in which a thread is tracing, or 0. So a forked child does not wait for it.
  std::atomic<std::uint32_t> tracing_in_ = 0;
  std::atomic<const ThreadState*> tracing_thread_ = nullptr;
};

}  // namespace tape::detail
