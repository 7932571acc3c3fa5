// Where an op's result goes: buffer reuse is decided here and nowhere else.
#pragma once

#include "tape/dispatch/inputs.h"

namespace tape::detail {

// Whether the op may take over input i's handle. CheckNumerics throws after the op has run, and the inputs
// must survive that.
[[gnu::always_inline]] inline bool may_take(const Inputs& in, std::size_t i) {
  if (in.donor(i) == nullptr || !in[i].references.unique() || this_thread.numerics_checks > 0) return false;
  for (std::size_t other = 0; other < in.size(); ++other) {
    if (other != i && &in[other] == &in[i]) return false;
  }
  return true;
}
[[gnu::always_inline]] inline bool may_overwrite(const Inputs& in, std::size_t i) {
  return may_take(in, i) && in[i].owns_buffer();
}

// The buffer of a donated input that nothing else can see, or a new one. The input is given up only by
// finish(), so a kernel that throws leaves it intact.
class Output : Pinned {
 public:
  Output(const Inputs& in, InputMask reusable, const TensorSpec& spec);
  // For one or two inputs that have the same small_key, which the result has too.
  [[gnu::always_inline]] explicit Output(const Inputs& in) {
    if (may_overwrite(in, 0)) {
      handle_ = in.donor(0);
    } else if (in.size() > 1 && may_overwrite(in, 1)) {
      handle_ = in.donor(1);
    } else {
      fresh_ = allocate_small(in[0]);
    }
  }

  const View& view() const { return *Access::impl(*handle_); }
  [[gnu::always_inline]] Tensor finish(bool updated_piecewise) {
    TensorImpl& impl = *Access::impl(*handle_);
    if (handle_ != &fresh_) impl.renew_identity();
    impl.storage->updated_piecewise = updated_piecewise;
    return std::move(*handle_);
  }

 private:
  Tensor fresh_;
  Tensor* handle_ = &fresh_;
};

// The same for several outputs, of which each may take the input at its own position.
class Outputs : Pinned {
 public:
  Outputs(const Inputs& in, InputMask reusable, const Specs& specs);

  Views views() const { return span_of(views_); }
  TensorList finish();

 private:
  const Inputs& in_;
  TensorList fresh_;  // undefined where an input is reused
  SmallVector<const View*, 4> views_;
};

// A new tensor that shows `view` of the first input. It takes over a donated input, so that the buffer is
// still unshared for the next op.
Tensor view_output(const Inputs& in, const View& view);

Tensor evaluate_unrecorded(Tensor (*evaluate)(const void* op, Inputs in), const void* op, Inputs in);

}  // namespace tape::detail
