// Shares memory with NumPy, PyTorch and other libraries through DLPack 0.6 or later. Nothing is copied, and
// no gradient crosses. Tensors are immutable, so the other side must not write while a tensor shows the
// memory.
#pragma once

// Frameworks ship copies of it under other paths.
#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#include <cstdint>
#include <string>

#include "tape/detail/shared_buffer.h"
#include "tape/tape.h"

namespace tape {

namespace detail {

struct DlpackType {
  DType dtype;
  std::uint8_t code, bits;
};
inline constexpr std::uint8_t dlpack_bool = 6;  // kDLBool, which came with DLPack 0.8
inline constexpr DlpackType dlpack_types[] = {
    {DType::boolean, dlpack_bool, 8}, {DType::uint8, kDLUInt, 8},     {DType::int32, kDLInt, 32},
    {DType::int64, kDLInt, 64},       {DType::float16, kDLFloat, 16}, {DType::bfloat16, kDLBfloat, 16},
    {DType::float32, kDLFloat, 32},   {DType::float64, kDLFloat, 64}};

inline DType dtype_from_dlpack(DLDataType type) {
  for (const DlpackType& known : dlpack_types) {
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return known.dtype;
  }
  throw InvalidArgument("from_dlpack: no dtype has type code " + std::to_string(type.code) + ", " +
                        std::to_string(type.bits) + " bits and " + std::to_string(type.lanes) + " lanes");
}

inline int cuda_index_from_dlpack(const DLDevice& device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return -1;
  if (device.device_type == kDLCUDA && device.device_id >= 0) return device.device_id;
  throw DeviceError("from_dlpack: device " + std::to_string(device.device_id) + " of type " +
                    std::to_string(device.device_type) + " is neither the CPU nor a CUDA device");
}

}  // namespace detail

/// The tensor's own memory and strides, which may be 0 or negative. The receiver calls the deleter once, on
/// any thread. On a GPU, the work that is queued finishes first.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const Tensor& x) {
  struct Export {
    detail::LentBuffer buffer;
    DLManagedTensor managed{};
  };
  auto* const exported = new Export{detail::lend_buffer(x)};
  const detail::BufferLayout& layout = exported->buffer.layout;
  DLTensor& view = exported->managed.dl_tensor;
  view.data = layout.first;
  view.device = layout.cuda_index < 0 ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, layout.cuda_index};
  view.ndim = layout.rank;
  view.shape = const_cast<std::int64_t*>(layout.extents);
  view.strides = const_cast<std::int64_t*>(layout.strides);
  for (const detail::DlpackType& known : detail::dlpack_types) {
    if (known.dtype == layout.dtype) view.dtype = {known.code, known.bits, 1};
  }
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &exported->managed;
}

/// Takes ownership, and calls the deleter on the thread where the last tensor that shows the memory dies. No
/// op writes to that memory. If this throws, `managed` is still the caller's.
inline Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) throw InvalidArgument("from_dlpack: the pointer is null");
  const DLTensor& view = managed->dl_tensor;
  void* const first = view.data == nullptr ? nullptr : static_cast<char*>(view.data) + view.byte_offset;
  const auto release = [](void* owner) {
    auto* const self = static_cast<DLManagedTensor*>(owner);
    if (self->deleter != nullptr) self->deleter(self);
  };
  return detail::borrow_buffer(
      {first, detail::dtype_from_dlpack(view.dtype), detail::cuda_index_from_dlpack(view.device), view.ndim,
       view.shape, view.strides},
      release, managed);
}

}  // namespace tape
