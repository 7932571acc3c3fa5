#include "tape/core/backend.h"
#include "tape/core/fail.h"
#include "tape/core/mapped.h"
#include "tape/core/tensor_impl.h"
#include "tape/core/thread_cache.h"
#include "tape/core/thresholds.h"

namespace tape {
namespace detail {
namespace {

template <class... Arguments>
[[gnu::always_inline]] inline TensorImpl* new_tensor_impl(const Arguments&... arguments) {
  void* block = take_block(sizeof(TensorImpl));
  try {
    return ::new (block) TensorImpl(arguments...);
  } catch (...) {
    free_block(block, sizeof(TensorImpl));
    throw;
  }
}

// The dtype and up to four extents, none of them 0. Tensors this small are never worth a second thread.
std::uint64_t small_key_of(const View& view) {
  constexpr int extent_bits = 14;
  static_assert(usual_thresholds.most_small_elements >> extent_bits == 0);
  if (view.size == 0 || view.size > thresholds.most_small_elements || !view.dense || view.rank() > 4 ||
      view.dtype < DType::float32 || view.device != Device::cpu())
    return 0;
  std::uint64_t key = 0;
  for (const std::int64_t extent : view.shape) key = key << extent_bits | extent;
  return key << 8 | static_cast<std::uint8_t>(view.dtype);
}

// The header and the data are one block.
[[gnu::always_inline]] inline Storage* new_host_storage(std::int64_t bytes) {
  static_assert(sizeof(Storage) <= block_alignment);
  if (substitute_host_storage != nullptr) [[unlikely]]
    return substitute_host_storage(bytes);
  auto* block = static_cast<std::byte*>(take_block(block_alignment + static_cast<std::size_t>(bytes)));
  auto* storage = new (block) Storage;
  storage->data = block + block_alignment;
  storage->bytes = bytes;
  storage->destroy = [](Storage* self) noexcept {
    count_live_bytes(-self->bytes);
    give_block(self, block_alignment + static_cast<std::size_t>(self->bytes));
  };
  count_live_bytes(bytes);
  return storage;
}

[[gnu::always_inline]] inline Tensor new_alias(const TensorImpl& owner, const View& view,
                                               std::uint64_t small_key) {
  auto* impl = new_tensor_impl(view);
  impl->small_key = small_key;
  impl->storage = owner.storage;
  impl->storage->references.add();
  return Access::adopt(impl);
}

}  // namespace

std::uint64_t reserve_identities() {
  static constinit std::atomic<std::uint64_t> batches = 1;
  return batches++ * identities_per_batch;
}

Storage* allocate_host_storage(std::int64_t bytes) { return new_host_storage(bytes); }

void TensorImpl::show(const View& view) {
  static_cast<View&>(*this) = View(view);
  small_key = small_key_of(*this);
}

void retain(TensorImpl* impl) noexcept { impl->references.add(); }

void release(TensorImpl* impl) noexcept {
  if (!impl->references.drop()) return;
  if (impl->storage != nullptr && impl->storage->references.drop()) impl->storage->destroy(impl->storage);
  if (!impl->tags.empty()) impl->release_tags();
  impl->~TensorImpl();
  give_block(impl, sizeof(TensorImpl));
}

void fail_undefined() { fail("the tensor is undefined: it was never given a value, or was moved from"); }

Tensor allocate(const TensorSpec& spec) {
  if (static_cast<std::size_t>(spec.dtype) >= dtype_count)
    fail("{} is not a dtype", static_cast<int>(spec.dtype));
  auto* impl = new_tensor_impl(spec, nullptr);
  Tensor tensor = Access::adopt(impl);
  impl->storage = spec.device == Device::cpu() ? allocate_host_storage(impl->bytes())
                                               : backend_for(spec.device).allocate(impl->bytes());
  impl->data = impl->storage->data;
  impl->small_key = small_key_of(*impl);
  return tensor;
}

Tensor allocate_small(const TensorImpl& like) {
  auto* impl = new_tensor_impl(static_cast<const View&>(like));
  Tensor tensor = Access::adopt(impl);
  impl->storage = new_host_storage(like.bytes());
  impl->data = impl->storage->data;
  impl->small_key = like.small_key;
  return tensor;
}

Tensor alias(const TensorImpl& owner, const View& view) { return new_alias(owner, view, small_key_of(view)); }

Tensor detached(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  if (impl.mapped) [[unlikely]]
    return mapped_tensor(mapping_of(impl).level, detached(mapping_of(impl).examples));
  return new_alias(impl, impl, impl.small_key);
}

Tensor copy_of(const View& view, DType dtype) {
  require_elements(view);
  Tensor copy = allocate(view.with(dtype));
  backend_for(view.device).copy(view, impl_of(copy));
  return copy;
}

Tensor upload(const void* elements, const TensorSpec& spec) {
  Tensor tensor = allocate(spec);
  backend_for(spec.device).upload(elements, impl_of(tensor));
  return tensor;
}

Tensor scalar(const Number& number, DType dtype, Device device) {
  std::uint64_t element = 0;
  store_number(number, dtype, &element);
  return upload(&element, {{}, dtype, device});
}

Tensor constant(const Number& number, const TensorSpec& spec) {
  Tensor element = scalar(number, spec.dtype, spec.device);
  TensorImpl& impl = impl_of(element);
  if (spec.rank() > 0) impl.show(impl.broadcast(spec.shape));
  return element;
}

}  // namespace detail

const Shape& Tensor::shape() const& { return detail::impl_of(*this).shape; }
Shape Tensor::shape() const&& { return detail::impl_of(*this).shape; }
int Tensor::rank() const { return detail::impl_of(*this).rank(); }
std::int64_t Tensor::dim(detail::Integer axis) const { return shape()[detail::resolve_axis(axis, shape())]; }
std::int64_t Tensor::size() const { return detail::impl_of(*this).size; }
DType Tensor::dtype() const { return detail::impl_of(*this).dtype; }
Device Tensor::device() const { return detail::impl_of(*this).device; }

}  // namespace tape
