// Elements on their way between tensors and C++ code.
#include <cstring>

#include "tape/api/creation.h"
#include "tape/core/backend.h"
#include "tape/core/fail.h"
#include "tape/dispatch/call.h"
#include "tape/dispatch/interceptor.h"

namespace tape {
namespace detail {

HostElements host_elements(const Tensor& tensor, DType dtype, Location where) {
  const Call call("elements", where);
  if (tensor.dtype() != dtype)
    fail("the tensor is {}, not {}; convert with cast, or take a copy with to_vector", tensor.dtype(), dtype);
  const Tensor shown = readable_on_host(tensor);
  const TensorImpl& x = impl_of(shown);
  const bool in_place = x.dense && x.device == Device::cpu();
  Tensor keeper = in_place ? detached(shown) : allocate({x.shape, dtype, Device::cpu()});
  void* first = impl_of(keeper).data;
  if (!in_place) backend_for(x.device).download(x, dtype, first);
  return {std::move(keeper), first, static_cast<std::size_t>(x.size)};
}

HostElements zeroed_host_elements(const Shape& shape, DType dtype, Location where) {
  const Call call("generate", where);
  Tensor keeper = allocate({shape, dtype, Device::cpu()});
  const View& view = impl_of(keeper);
  std::memset(view.data, 0, view.bytes());
  return {std::move(keeper), view.data, static_cast<std::size_t>(view.size)};
}

}  // namespace detail

void Tensor::read(void* destination, DType dtype) const {
  detail::Backend& backend = detail::backend_for(device());
  backend.download(detail::impl_of(detail::readable_on_host(*this)), dtype, destination);
}

void Tensor::read_item(void* destination, DType dtype) const {
  if (size() != 1) detail::fail("item: needs one element, but the shape is {}", shape());
  read(destination, dtype);
}

}  // namespace tape
