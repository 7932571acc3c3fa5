#include "tape/detail/shared_buffer.h"

#include "tape/core/backend.h"
#include "tape/core/device_wait.h"
#include "tape/core/fail.h"
#include "tape/core/tensor_impl.h"
#include "tape/dispatch/interceptor.h"

namespace tape::detail {
namespace {

struct BorrowedStorage : Storage {
  void (*release)(void*) = nullptr;
  void* owner = nullptr;
  Device device = Device::cpu();
};

// Queued kernels may still read the memory that is about to go back to its owner.
void wait_for_readers(Device device) noexcept {
  try {
    wait_for_device(device);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a failed device fails the next call too
  }
}

Shape borrowed_shape(const BufferLayout& layout) {
  if (layout.rank < 0) fail("the rank is {}", layout.rank);
  if (static_cast<std::size_t>(layout.rank) > max_rank) fail_rank(layout.rank);
  if (layout.rank > 0 && layout.extents == nullptr)
    fail("the rank is {}, but the shape is null", layout.rank);
  return Dims(layout.extents, layout.extents + layout.rank);
}

View borrowed_view(const BufferLayout& layout) {
  const Device device = layout.cuda_index < 0 ? Device::cpu() : Device::cuda(layout.cuda_index);
  backend_for(device);
  View dense({borrowed_shape(layout), layout.dtype, device}, layout.first);
  if (dense.size == 0) return dense;
  if (layout.first == nullptr) fail("the shape is {}, but the data is null", dense.shape);
  if (reinterpret_cast<std::uintptr_t>(layout.first) % size_of(layout.dtype) != 0)
    fail("the data is not aligned for {}", layout.dtype);
  if (layout.strides == nullptr) return dense;

  Strides strides = dense.strides;
  std::int64_t span = 0;
  for (int axis = 0; axis < layout.rank; ++axis) {
    if (dense.shape[axis] == 1) continue;  // producers leave anything in such a stride
    strides[axis] = layout.strides[axis];
    // Kernels compute offsets unchecked.
    const std::int64_t step =
        checked_multiply(strides[axis], size_of(layout.dtype) * (strides[axis] < 0 ? -1 : 1));
    span = checked_add(span, checked_multiply(step, dense.shape[axis]));
  }
  return {dense, layout.first, std::move(strides)};
}

}  // namespace

LentBuffer lend_buffer(const Tensor& tensor) {
  const CallSite site{"to_dlpack", {}};
  const ScopedValue named(this_thread.call, &site);
  Tensor keeper = detached(readable_on_host(tensor));
  const View& view = impl_of(keeper);
  synchronize(view.device);
  return {std::move(keeper),
          {view.data, view.dtype, Access::cuda_index(view.device), view.rank(), view.shape.begin(),
           view.strides.begin()}};
}

Tensor borrow_buffer(const BufferLayout& layout, void (*release)(void* owner), void* owner) {
  const CallSite site{"from_dlpack", {}};
  const ScopedValue named(this_thread.call, &site);
  auto* impl = new TensorImpl(borrowed_view(layout));
  Tensor tensor = Access::adopt(impl);
  auto* storage = new BorrowedStorage;
  storage->data = impl->data;
  storage->bytes = impl->bytes();
  storage->writable = false;
  storage->release = release;
  storage->owner = owner;
  storage->device = impl->device;
  storage->destroy = [](Storage* base) noexcept {
    auto* self = static_cast<BorrowedStorage*>(base);
    wait_for_readers(self->device);
    self->release(self->owner);
    delete self;
  };
  impl->storage = storage;
  return tensor;
}

}  // namespace tape::detail
