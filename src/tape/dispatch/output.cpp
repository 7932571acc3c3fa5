#include "tape/dispatch/output.h"

#include "tape/api/gradient_tape.h"

namespace tape::detail {

Output::Output(const Inputs& in, InputMask reusable, const TensorSpec& spec) {
  for (std::size_t i = 0; reusable != 0 && i < in.size(); ++i) {
    if (has_input(reusable, i) && may_overwrite(in, i) && spec == in[i]) {
      handle_ = in.donor(i);
      return;
    }
  }
  fresh_ = allocate(spec);
}

Outputs::Outputs(const Inputs& in, InputMask reusable, const Specs& specs) : in_(in), fresh_(specs.size()) {
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const bool reuses = i < in.size() && has_input(reusable, i) && may_overwrite(in, i) && specs[i] == in[i];
    if (!reuses) fresh_[i] = allocate(specs[i]);
    views_.push_back(reuses ? &in[i] : Access::impl(fresh_[i]));
  }
}

TensorList Outputs::finish() {
  for (std::size_t i = 0; i < fresh_.size(); ++i) {
    if (fresh_[i].defined()) continue;
    fresh_[i] = std::move(*in_.donor(i));
    TensorImpl& impl = *Access::impl(fresh_[i]);
    impl.renew_identity();
    impl.storage->updated_piecewise = false;
  }
  return std::move(fresh_);
}

Tensor view_output(const Inputs& in, const View& view) {
  if (!may_take(in, 0)) return alias(in[0], view);
  TensorImpl& impl = impl_of(*in.donor(0));
  impl.show(view);
  impl.renew_identity();
  return std::move(*in.donor(0));
}

Tensor evaluate_unrecorded(Tensor (*evaluate)(const void* op, Inputs in), const void* op, Inputs in) {
  const NoRecording unrecorded;
  return detached(evaluate(op, in));
}

}  // namespace tape::detail
