// Where an op's result goes: buffer reuse is decided here and nowhere else.
#pragma once

#include "tape/dispatch/inputs.h"

namespace tape::detail {

// The buffer of a donated input that nothing else can see, or a new one. The input is given up only by
// finish(), so a kernel that throws leaves it intact.
class Output : Pinned {
 public:
  Output(Inputs in, InputMask reusable, const TensorSpec& spec);

  const View& view() const { return *Access::impl(*handle_); }
  Tensor finish(bool updated_piecewise) {
    TensorImpl& impl = *Access::impl(*handle_);
    if (handle_ != &fresh_) impl.renew_identity();
    impl.storage->updated_piecewise = updated_piecewise;
    return std::move(*handle_);
  }

 private:
  Tensor fresh_;
  Tensor* handle_ = &fresh_;
};

// A new tensor that shows `view` of the first input. It takes over a donated input, so that the buffer is
// still unshared for the next op.
Tensor view_output(Inputs in, const View& view);

Tensor evaluate_unrecorded(Tensor (*evaluate)(const void* op, Inputs in), const void* op, Inputs in);

}  // namespace tape::detail
