#include "tape/autodiff/tensor_tape.h"

#include "tape/core/fail.h"
#include "tape/dispatch/mapping.h"

namespace tape::detail {

Slot* TensorTape::find(const Source& source) const {
  if (source.variable) return find(Access::cell(*source.variable));
  require_inside_vmap(owner_, impl_of(source.tensor));
  return find(impl_of(source.tensor));
}

Slot& TensorTape::watch(const Source& source) {
  if (Slot* known = find(source)) return *known;
  if (2 * (leaf_count_ + 1) > leaves_.size()) {
    const auto old =
        std::exchange(leaves_, SmallVector<Leaf, 8>(std::max<std::size_t>(8, 2 * leaves_.size())));
    for (const Leaf& leaf : old) {
      if (leaf.slot != nullptr) leaves_[position_of(leaf.identity)] = leaf;
    }
  }
  const std::uint64_t small_key =
      source.variable ? Access::cell(*source.variable).small_key : impl_of(source.tensor).small_key;
  // The use that the entry begins with is never dropped, so a leaf lasts as long as the tape.
  Slot& slot = ops_.append_slots({&spec_of(source), 1}, small_key).outputs()[0];
  const std::uint64_t identity =
      source.variable ? Access::cell(*source.variable).identity : impl_of(source.tensor).identity;
  leaves_[position_of(identity)] = {identity, &slot};
  ++leaf_count_;
  return slot;
}

const TensorSpec& spec_of(const Source& source) {
  return source.variable ? Access::cell(*source.variable).spec : spec_of(source.tensor);
}

std::string describe(const Source& source) {
  std::string kind = source.variable ? "variable" : "tensor";
  if (source.variable && !source.variable->name().empty()) kind += " '" + source.variable->name() + "'";
  return fmt::format("{} ({} {})", kind, printable(spec_of(source).dtype), printable(spec_of(source).shape));
}

void require_watchable(const Source& source) {
  if (!is_float(spec_of(source).dtype))
    fail("only floats have derivatives, but this is a {}; convert with cast", describe(source));
}

void require_derivative_of(const Source& source, const Tensor& derivative, const char* role) {
  const TensorSpec& wanted = spec_of(source);
  const TensorSpec& given = spec_of(derivative);
  if (given.shape != wanted.shape || given.dtype != wanted.dtype) {
    fail("the {} of a {} must match it, but is {} {}", role, describe(source), given.dtype, given.shape);
  }
  if (given.device != wanted.device)
    fail<DeviceError>("the {} is on {}, not on {}", role, given.device, wanted.device);
}

}  // namespace tape::detail
