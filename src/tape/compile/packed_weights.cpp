#include "tape/compile/packed_weights.h"

#include "tape/core/fork.h"

namespace tape::detail {

std::optional<PackedWeights> PackedWeights::find(const Variable& variable, const FusedLayer& layer) {
  const PackedForm wanted{layer.weights.offset, layer.weights.view, layer.is_depthwise()};
  VariableCell& cell = Access::cell(variable);
  const std::lock_guard lock(process_mutex(ProcessLock::programs));
  std::erase_if(cell.packed_forms, [](const std::weak_ptr<PackedForm>& known) { return known.expired(); });
  std::int64_t elements = wanted.view.size;
  for (const std::weak_ptr<PackedForm>& known : cell.packed_forms) {
    std::shared_ptr<PackedForm> form = known.lock();
    if (form == nullptr) continue;
    if (form->offset == wanted.offset && form->view.shape == wanted.view.shape &&
        form->view.strides == wanted.view.strides && form->is_depthwise == wanted.is_depthwise)
      return PackedWeights(std::move(form));
    elements += form->view.size;
  }
  if (elements > 2 * element_count(cell.spec.shape)) return std::nullopt;
  const auto form = std::make_shared<PackedForm>(wanted);
  cell.packed_forms.push_back(form);
  return PackedWeights(form);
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
