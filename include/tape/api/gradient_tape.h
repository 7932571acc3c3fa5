#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "tape/api/tensor.h"
#include "tape/api/variable.h"

namespace tape {

namespace detail {

class Recorder;

// A tensor or a variable, as one end of a derivative.
struct Source {
  Source(const Tensor& value) : tensor(value) {}
  Source(const Variable& cell) : variable(cell) {}
  Tensor tensor;
  std::optional<Variable> variable;
};

struct Sources {
  Sources(const Tensors& tensors) { add(tensors); }
  Sources(const Variables& variables) { add(variables); }
  SmallVector<Source, 2> items;

 protected:
  Sources() = default;
  template <class List>
  void add(const List& list) {
    for (const auto& item : list) items.push_back(item);
  }
};

struct Targets : Sources {
  Targets(const Tensor& tensor) { items.push_back(tensor); }
  Targets(const Variable& variable) { items.push_back(variable); }
  Targets(std::initializer_list<Source> list) { add(list); }
  Targets(const Tensors& tensors) { add(tensors); }
};

}  // namespace detail

/// What to answer for a source that the targets do not depend on.
enum class Unconnected : std::uint8_t {
  error,  ///< a GradientError that says which source, and why
  zero,
  none  ///< an undefined tensor
};

struct TapeOptions {
  /// Answers any number of calls, and keeps recording until stop().
  bool persistent = false;
  /// Watches trainable variables when they are read.
  bool watch_accessed_variables = true;
};

struct GradientOptions {
  /// One seed for each target. No list, or an undefined entry, means ones.
  Tensors output_gradients{};
  Unconnected unconnected = Unconnected::error;
};

/// Records, from its construction, the ops of this thread that depend on something watched. Its methods
/// belong to that thread. Nest tapes for higher derivatives.
class GradientTape : detail::Pinned {
 public:
  /// Stops one tape from recording while it lives.
  class Pause : detail::Pinned {
   public:
    ~Pause();

   private:
    friend class GradientTape;
    explicit Pause(std::uint64_t tape) : tape_(tape) {}
    std::uint64_t tape_;
  };

  [[nodiscard]] explicit GradientTape(TapeOptions options = {});
  ~GradientTape();

  void watch(const detail::Source& source);
  void watch(const detail::Sources& sources);
  void watch(std::initializer_list<detail::Source> sources);

  /// The gradient of the sum of the targets. It ends a tape that is not persistent.
  Tensor gradient(const detail::Targets& targets, const detail::Source& source,
                  const GradientOptions& options = {});
  Tensors gradient(const detail::Targets& targets, const detail::Sources& sources,
                   const GradientOptions& options = {});
  Tensors gradient(const detail::Targets& targets, std::initializer_list<detail::Source> sources,
                   const GradientOptions& options = {});

  /// Of shape target.shape + source.shape.
  Tensor jacobian(const Tensor& target, const detail::Source& source);
  /// Of shape target.shape + source.shape[1:], for examples along axis 0 that do not affect each other.
  Tensor batch_jacobian(const Tensor& target, const detail::Source& source);

  /// Records no more; gradient() still works.
  void stop();
  /// Forgets ops and watches, and records again.
  void reset();
  [[nodiscard]] Pause pause();

  /// In the order in which they were first watched.
  Variables watched_variables() const;
  /// The ops that the tape holds now. Those whose results nobody holds are dropped.
  std::size_t recorded_ops() const;

 private:
  friend struct detail::Access;
  detail::Recorder* recorder_;
};

/// Pauses every tape and accumulator that this thread has now. Those made later do record.
class NoRecording : detail::Pinned {
 public:
  [[nodiscard]] NoRecording();
  ~NoRecording();

 private:
  std::uint64_t newest_paused_;
};

}  // namespace tape
