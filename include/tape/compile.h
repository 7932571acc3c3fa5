// Traces a function once for each set of shapes, fuses it, and replays it. docs/compile.md tells what is live
// and what is frozen.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "tape/api/trace_error.h"
#include "tape/detail/bundle.h"
#include "tape/profile.h"
#include "tape/tape.h"

namespace tape {

struct CompileOptions {
  int cache_size = 16;  ///< programs, one for each set of shapes; the least recently used goes first
};

struct CompileStats {
  std::size_t traces;                   ///< how often the function has been traced
  std::size_t ops, steps, arena_bytes;  ///< of the latest program: as traced, as run, and its working memory
};

namespace detail {

class ProgramCache;

// All of a Compiled that does not depend on the function's type.
class CompiledCore {
 public:
  CompiledCore(std::shared_ptr<void> function, CompileOptions options, Location where);

  Bundle call(BundleFunction invoke, Bundle arguments) const;
  CompileStats stats() const;
  std::string describe() const;

 private:
  std::shared_ptr<ProgramCache> cache_;
};

}  // namespace detail

/// A handle: copies share the programs.
template <class F>
class Compiled {
 public:
  explicit Compiled(F function, CompileOptions options = {},
                    detail::Location where = detail::Location::here())
      : core_(std::make_shared<F>(std::move(function)), options, where) {}
  // No moves, so that it is never empty.
  Compiled(const Compiled&) = default;
  Compiled& operator=(const Compiled&) = default;
  ~Compiled() = default;

  /// Each argument is a Tensor or Tensors. F returns void, Tensor, Tensors, or a pair or tuple of them.
  template <class... Arguments>
    requires detail::TakesBundle<F, Arguments...>
  auto operator()(Arguments&&... arguments) const {
    return detail::call_through_bundles<F>(
        [this](detail::BundleFunction invoke, detail::Bundle given) {
          return core_.call(invoke, std::move(given));
        },
        arguments...);
  }

  CompileStats stats() const { return core_.stats(); }
  /// The latest program, a step to a line.
  std::string describe() const { return core_.describe(); }

 private:
  detail::CompiledCore core_;
};

template <class F>
Compiled<F> compile(F function, CompileOptions options = {},
                    detail::Location where = detail::Location::here()) {
  return Compiled<F>(std::move(function), options, where);
}

}  // namespace tape
