#include "tape/dispatch/output.h"

#include "tape/api/gradient_tape.h"

namespace tape::detail {
namespace {

// CheckNumerics throws after the op has run, and the inputs must survive that.
bool may_take(Inputs in, std::size_t i) {
  if (in.donor(i) == nullptr || !in[i].references.unique() || this_thread.numerics_checks > 0) return false;
  for (std::size_t other = 0; other < in.size(); ++other) {
    if (other != i && &in[other] == &in[i]) return false;
  }
  return true;
}

}  // namespace

Output::Output(Inputs in, InputMask reusable, const TensorSpec& spec) {
  for (std::size_t i = 0; reusable != 0 && i < in.size(); ++i) {
    if (has_input(reusable, i) && may_take(in, i) && in[i].owns_buffer() && spec == in[i]) {
      handle_ = in.donor(i);
      return;
    }
  }
  fresh_ = allocate(spec);
}

Tensor view_output(Inputs in, const View& view) {
  if (!may_take(in, 0)) return alias(in[0], view);
  TensorImpl& impl = impl_of(*in.donor(0));
  static_cast<View&>(impl) = View(view);
  impl.renew_identity();
  return std::move(*in.donor(0));
}

Tensor evaluate_unrecorded(Tensor (*evaluate)(const void* op, Inputs in), const void* op, Inputs in) {
  const NoRecording unrecorded;
  return detached(evaluate(op, in));
}

}  // namespace tape::detail
