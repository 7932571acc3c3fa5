// The caching allocator for host memory. allocate_block() and free_block() are declared with SmallVector.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "tape/api/runtime.h"
#include "tape/core/storage.h"
#include "tape/detail/small_vector.h"

namespace tape::detail {

inline constexpr std::size_t block_alignment = 64;

MemoryStats host_memory_stats();
void reset_host_peak();
void release_host_cache();
// For a thread that is about to fall idle: what it has not yet reported would distort the peak meanwhile.
void settle_live_bytes() noexcept;
// For a forked child, whose new threads may be given the memory of those that it has lost.
void forget_other_threads() noexcept;

// MemoryStats::tape_bytes.
inline constinit std::atomic<std::size_t> tape_arena_bytes = 0;

// A base for classes whose `new` should not reach malloc in a steady training step.
struct Pooled {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized form below is its match
  static void* operator new(std::size_t bytes) { return allocate_block(bytes); }
  static void operator delete(void* block, std::size_t bytes) noexcept { free_block(block, bytes); }
};

// Uninitialised working memory for a kernel. It counts as live bytes, unless it is small enough for the
// stack.
template <class T>
class Scratch : Pinned {
 public:
  explicit Scratch(std::int64_t count) {
    constexpr std::int64_t element_bytes = sizeof(T);
    if (count <= local_bytes / element_bytes) return;
    storage_ = allocate_host_storage(count > INT64_MAX / element_bytes ? INT64_MAX : count * element_bytes);
    data_ = reinterpret_cast<T*>(storage_->data);
  }
  ~Scratch() {
    if (storage_ != nullptr) storage_->destroy(storage_);
  }

  T* data() const { return data_; }
  T& operator[](std::int64_t i) const { return data_[i]; }

 private:
  static constexpr std::int64_t local_bytes = 128;

  Storage* storage_ = nullptr;
  T* data_ = reinterpret_cast<T*>(local_);
  alignas(std::max_align_t) mutable std::byte local_[local_bytes];
};

}  // namespace tape::detail
