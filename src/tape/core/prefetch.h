#pragma once

#include "tape/core/allocator.h"

namespace tape::detail {

// Starts to fetch `bytes` at `shift` from an address. Any address is harmless.
[[gnu::always_inline]] inline void prefetch(const void* address, std::ptrdiff_t shift, std::size_t bytes) {
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(address) + shift;
  for (std::size_t offset = 0; offset < bytes; offset += block_alignment)
    __builtin_prefetch(reinterpret_cast<const void*>(start + offset));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tape::detail
