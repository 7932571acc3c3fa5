#include "tape/compile/packed_weights.h"

#include "tape/core/fork.h"

namespace tape::detail {

PackedWeights::PackedWeights(const Variable& variable, const FusedLayer& layer)
    : form_(std::make_shared<PackedForm>(
          PackedForm{layer.weights.offset, layer.weights.view, layer.is_depthwise()})) {
  const std::lock_guard lock(process_mutex(ProcessLock::programs));
  std::vector<std::weak_ptr<PackedForm>>& forms = Access::cell(variable).packed_forms;
  std::erase_if(forms, [](const std::weak_ptr<PackedForm>& known) { return known.expired(); });
  for (const std::weak_ptr<PackedForm>& known : forms) {
    std::shared_ptr<PackedForm> form = known.lock();
    if (form != nullptr && form->offset == form_->offset && form->view.shape == form_->view.shape &&
        form->view.strides == form_->view.strides && form->is_depthwise == form_->is_depthwise) {
      form_ = std::move(form);
      return;
    }
  }
  forms.push_back(form_);
}

Tensor PackedWeights::of(const TensorImpl& value) const {
  std::unique_lock lock(process_mutex(ProcessLock::programs));
  if (form_->source.defined() && impl_of(form_->source).data == value.data) return form_->packed;
  if (std::exchange(form_->just_assigned, false)) return {};
  lock.unlock();
  View weights = form_->view;
  weights.data = value.data + form_->offset;
  Tensor packed = host_packed_weights(weights, form_->is_depthwise);
  Tensor source = alias(value, value);
  lock.lock();
  std::swap(form_->source, source);
  return form_->packed = std::move(packed);
}

}  // namespace tape::detail
