#pragma once

#include <cstdint>

#include "tape/core/access.h"
#include "tape/core/storage.h"
#include "tape/core/thread_state.h"
#include "tape/core/tracker.h"
#include "tape/core/view.h"

namespace tape::detail {

// What copies of a Tensor share. Once a second handle exists it is never written, so threads need no lock.
struct TensorImpl : View, Pooled {
  using View::View;
  explicit TensorImpl(const View& view) : View(view) {}

  // Whether writing into the buffer would go unseen by every other tensor, and use all of it.
  [[gnu::always_inline]] bool owns_buffer() const {
    return references.unique() && storage->references.unique() && storage->writable && dense &&
           bytes() == storage->bytes;
  }
  // Ends this tensor and starts another in its place. Only for the sole handle.
  void renew_identity() noexcept {
    if (!tags.empty()) release_tags();
    identity = new_identity();
  }
  void release_tags() noexcept {
    Tracker::release({tags.begin(), tags.end()});
    tags.clear();
  }
  // Shows another part of the same storage. Only for the sole handle.
  void show(const View& view);

  // Set only for a small, dense, float32 or float64 tensor on the host, and then equal exactly for equal
  // specs. One comparison then stands for all the checks of an elementwise op.
  std::uint64_t small_key = 0;
  RefCount references;
  Storage* storage = nullptr;
  std::uint64_t identity = new_identity();
  SmallVector<Tag, 2> tags;
};

[[noreturn]] void fail_undefined();

inline TensorImpl& impl_of(const Tensor& tensor) {
  TensorImpl* impl = Access::impl(tensor);
  if (impl == nullptr) fail_undefined();
  return *impl;
}
inline const TensorSpec& spec_of(const Tensor& tensor) { return impl_of(tensor); }

// Another handle to the same tensor.
inline Tensor share(TensorImpl& impl) {
  impl.references.add();
  return Access::adopt(&impl);
}

// A dense tensor whose elements are not yet written.
Tensor allocate(const TensorSpec& spec);
// The same for the spec of a tensor that has a small_key.
Tensor allocate_small(const TensorImpl& like);
// A new tensor, unknown to every tape, that shows `view` of the storage of `owner`.
Tensor alias(const TensorImpl& owner, const View& view);
Tensor detached(const Tensor& tensor);
// A dense copy, unknown to every tape.
Tensor copy_of(const View& view, DType dtype);
// Copies dense host memory to a device.
Tensor upload(const void* elements, const TensorSpec& spec);
Tensor scalar(const Number& number, DType dtype, Device device);
// One element shown at every position, so it costs no memory.
Tensor constant(const Number& number, const TensorSpec& spec);

}  // namespace tape::detail
