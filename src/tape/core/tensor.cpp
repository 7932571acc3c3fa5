#include "tape/core/backend.h"
#include "tape/core/fail.h"
#include "tape/core/tensor_impl.h"

namespace tape {
namespace detail {

std::uint64_t reserve_identities() {
  static constinit std::atomic<std::uint64_t> batches = 1;
  return batches++ * identities_per_batch;
}

void TensorImpl::release_tags() noexcept {
  Tracker::release({tags.begin(), tags.end()});
  tags.clear();
}

void retain(TensorImpl* impl) noexcept { impl->references.add(); }

void release(TensorImpl* impl) noexcept {
  if (!impl->references.drop()) return;
  if (impl->storage != nullptr && impl->storage->references.drop()) impl->storage->destroy(impl->storage);
  if (!impl->tags.empty()) impl->release_tags();
  delete impl;
}

void fail_undefined() { fail("the tensor is undefined: it was never given a value, or was moved from"); }

Tensor allocate(const TensorSpec& spec) {
  if (static_cast<std::size_t>(spec.dtype) >= dtype_count)
    fail("{} is not a dtype", static_cast<int>(spec.dtype));
  auto* impl = new TensorImpl(spec, nullptr);
  Tensor tensor = Access::adopt(impl);
  impl->storage = spec.device == Device::cpu() ? allocate_host_storage(impl->bytes())
                                               : backend_for(spec.device).allocate(impl->bytes());
  impl->data = impl->storage->data;
  return tensor;
}

Tensor alias(const TensorImpl& owner, const View& view) {
  auto* impl = new TensorImpl(view);
  impl->storage = owner.storage;
  impl->storage->references.add();
  return Access::adopt(impl);
}

Tensor copy_of(const View& view, DType dtype) {
  Tensor copy = allocate(view.with(dtype));
  backend_for(view.device).copy(view, impl_of(copy));
  return copy;
}

void make_writable(Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  if (!impl.owns_buffer()) tensor = copy_of(impl, impl.dtype);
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
  if (spec.rank() > 0) static_cast<View&>(impl) = impl.broadcast(spec.shape);
  return element;
}

}  // namespace detail

const Shape& Tensor::shape() const { return detail::impl_of(*this).shape; }
int Tensor::rank() const { return detail::impl_of(*this).rank(); }
std::int64_t Tensor::dim(detail::Integer axis) const { return shape()[detail::resolve_axis(axis, shape())]; }
std::int64_t Tensor::size() const { return detail::impl_of(*this).size; }
DType Tensor::dtype() const { return detail::impl_of(*this).dtype; }
Device Tensor::device() const { return detail::impl_of(*this).device; }

void Tensor::read(void* destination, DType dtype) const {
  detail::backend_for(device()).download(*impl_, dtype, destination);
}

void Tensor::read_item(void* destination, DType dtype) const {
  if (size() != 1) detail::fail("item: needs one element, but the shape is {}", shape());
  read(destination, dtype);
}

}  // namespace tape
