// The one path for all that changes between calls. Weights, batch statistics, generators, moments, step
// counts and learning rates are each a Variable, whose value only read_state() and claim_state() can reach.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "tape/dispatch/birthplace.h"
#include "tape/dispatch/inputs.h"

namespace tape::detail {

class LayerCore;

enum class StateKind : std::uint8_t {
  variable,  // a user's, which tapes watch and models list
  generator,
  optimizer
};

enum class Reading : std::uint8_t {
  use,      // by a computation
  snapshot  // for saving or copying: no tape watches it, and no model or recompute counts it
};

// Some of a variable's elements in a kernel's own layout, kept by the compiled programs that use them.
struct PackedForm {
  std::int64_t offset;
  View view;
  bool is_depthwise;
  // `source` keeps the buffer from being written or reused, so the same address means the same values.
  Tensor source{}, packed{};
  bool just_assigned = false;
};

// What copies of a Variable share.
class VariableCell : Pinned {
 public:
  VariableCell(StateKind of_kind, const Tensor& initial_value, VariableOptions options = {});

  const StateKind kind;
  const TensorSpec spec;
  const std::uint64_t identity = new_identity();
  const Birthplace birthplace;
  const std::string name;
  std::uint64_t small_key = 0;  // of its values
  const bool is_weight;         // it was made trainable
  bool trainable = is_weight;
  std::atomic<int> frozen_layers = 0;                   // that contain it; one may be destroyed on any thread
  std::vector<std::weak_ptr<LayerCore>> modules;        // users' modules that added it
  std::vector<std::weak_ptr<PackedForm>> packed_forms;  // a claim empties them

 private:
  friend Tensor read_through(Interceptor*, const Variable&, Reading);
  friend Tensor& claim_through(Interceptor*, const Variable&);
  friend const Tensor& peek_in_cell(const Variable&);

  // No tape knows this tensor and no user holds it: reads are aliases of it. So its buffer is written in
  // place exactly when no snapshot is alive.
  Tensor value_;
};

Variable make_state(StateKind kind, const Tensor& initial_value);

// Through a chain of interceptors, or directly if that is null.
Tensor read_through(Interceptor* first, const Variable& state, Reading reading);
Tensor& claim_through(Interceptor* first, const Variable& state);
// To learn what kind of tensor it holds, and not for its elements.
const Tensor& peek_in_cell(const Variable& state);

inline Tensor read_state(const Variable& state, Reading reading = Reading::use) {
  return read_through(this_thread.interceptor, state, reading);
}
// The handle that a write replaces, and whose buffer an op may reuse. Claiming may throw, and changes
// nothing. What is put there has the same spec, and comes from stored_form() or from an op that was not
// recorded.
inline Tensor& claim_state(const Variable& state) { return claim_through(this_thread.interceptor, state); }

// The same, once its buffer is one that no other tensor shows.
Tensor& claim_reusable(const Variable& state);
// Whether a frozen layer holds it.
bool is_frozen(const Variable& state);

// The same values, unknown to every tape. A view is copied, so that a variable never keeps a larger buffer
// alive.
Tensor stored_form(const Tensor& value);
// The same values in a dense buffer of their own.
Tensor fresh_copy_of(const Tensor& value);

// Writes that happen together or not at all.
class StateWrites : Pinned {
 public:
  void add(const Variable& state, const Tensor& value);
  void commit() noexcept;

 private:
  SmallVector<std::pair<Tensor*, Tensor>, 2> writes_;
};

// Throws InvalidArgument with every entry of `given` that is missing, extra or unlike that of `expected`.
void check_state(const NamedTensors& expected, const NamedTensors& given);

}  // namespace tape::detail
