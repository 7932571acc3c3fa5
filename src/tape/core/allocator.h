// The caching allocator for host memory. allocate_block() and free_block() are declared with SmallVector.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tape/api/runtime.h"
#include "tape/detail/small_vector.h"

namespace tape::detail {

inline constexpr std::size_t block_alignment = 64;

MemoryStats host_memory_stats();
void reset_host_peak();
void release_host_cache();
// For a thread that is about to fall idle: what it has not yet reported would distort the peak meanwhile.
void settle_live_bytes() noexcept;

// A base for classes whose `new` should not reach malloc in a steady training step.
struct Pooled {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized form below is its match
  static void* operator new(std::size_t bytes) { return allocate_block(bytes); }
  static void operator delete(void* block, std::size_t bytes) noexcept { free_block(block, bytes); }
};

// Uninitialised working memory for a kernel.
template <class T>
class Scratch : Pinned {
 public:
  explicit Scratch(std::int64_t count)
      : bytes_(bytes_for(static_cast<std::size_t>(count))), data_(static_cast<T*>(allocate_block(bytes_))) {}
  ~Scratch() { free_block(data_, bytes_); }

  T* data() const { return data_; }
  T& operator[](std::int64_t i) const { return data_[i]; }

 private:
  static std::size_t bytes_for(std::size_t count) {
    return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
  }

  std::size_t bytes_;
  T* data_;
};

}  // namespace tape::detail
