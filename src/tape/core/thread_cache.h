// The allocator's fast path: size classes, and each thread's own lists of small blocks. It is inline for the
// few files that make and free tensors, where the sizes are mostly constants.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "tape/core/allocator.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

namespace tape::detail {

// Steps of 64 bytes up to 1 KiB. Then eight classes to each doubling, each with room for a buffer's header,
// so that a tensor whose size is a power of two wastes nothing.
constexpr std::size_t size_class(std::size_t bytes) {
  if (bytes <= 1024 + block_alignment) return bytes == 0 ? 0 : (bytes - 1) / block_alignment;
  const std::size_t last = bytes - block_alignment - 1;
  const std::size_t width = std::bit_width(last);
  return 17 + (width - 11) * 8 + ((last >> (width - 4)) & 7);
}
constexpr std::size_t class_bytes(std::size_t index) {
  if (index < 17) return (index + 1) * block_alignment;
  return ((9 + (index - 17) % 8) << ((index - 17) / 8 + 7)) + block_alignment;
}
static_assert(class_bytes(size_class(1089)) == 1216 && class_bytes(size_class(4160)) == 4160);

inline constexpr std::size_t largest_thread_block = (std::size_t{64} << 10) + block_alignment;

// Blocks of one class, linked through their first word. AddressSanitizer sees the rest as freed.
class FreeList {
 public:
  bool empty() const { return head_ == nullptr; }
  void push(void* block, std::size_t bytes) {
    ASAN_POISON_MEMORY_REGION(block, bytes);
    ASAN_UNPOISON_MEMORY_REGION(block, sizeof head_);
    *static_cast<void**>(block) = head_;
    head_ = block;
  }
  void* pop() {
    void* block = std::exchange(head_, *static_cast<void**>(head_));
    __builtin_prefetch(head_, 1);  // the list's order is that of earlier frees, which no processor predicts
    return block;
  }

 private:
  void* head_ = nullptr;
};

// A number that one thread writes and any thread reads, without the cost of an atomic addition.
class OwnCounter {
 public:
  std::int64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(std::int64_t value) { value_.store(value, std::memory_order_relaxed); }

 private:
  std::atomic<std::int64_t> value_ = 0;
};

struct ThreadCache {
  enum class Phase : std::uint8_t { unused, open, closed };

  std::array<FreeList, size_class(largest_thread_block) + 1> lists;
  OwnCounter room;  // the bytes that the lists may still take: none unless the cache is open
  OwnCounter unreported_live_bytes;
  ThreadCache* next = nullptr;
  Phase phase = Phase::unused;
};
inline constinit thread_local ThreadCache thread_cache;

inline constinit std::atomic<std::int64_t> reported_live_bytes = 0;
inline constinit std::atomic<std::int64_t> peak_live_bytes = 0;

void* take_shared_block(std::size_t bytes);
void give_shared_block(void* block, std::size_t bytes) noexcept;
void report_live_bytes(std::int64_t change) noexcept;

[[gnu::always_inline]] inline void* take_block(std::size_t bytes) {
  const std::size_t index = size_class(bytes);
  if (bytes > largest_thread_block || thread_cache.lists[index].empty()) return take_shared_block(bytes);
  thread_cache.room.set(thread_cache.room.get() + static_cast<std::int64_t>(class_bytes(index)));
  void* block = thread_cache.lists[index].pop();
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  return block;
}

[[gnu::always_inline]] inline void give_block(void* block, std::size_t bytes) noexcept {
  const std::size_t index = size_class(bytes);
  const std::int64_t room = thread_cache.room.get() - static_cast<std::int64_t>(class_bytes(index));
  if (bytes > largest_thread_block || room < 0) return give_shared_block(block, bytes);
  thread_cache.room.set(room);
  thread_cache.lists[index].push(block, class_bytes(index));
}

// Adds to MemoryStats::live_bytes, which counts buffers and workspace, and not the engine's bookkeeping.
// Small changes gather per thread, so that threads do not fight over one counter. With several threads the
// peak may therefore be off by `most_unreported` for each.
[[gnu::always_inline]] inline void count_live_bytes(std::int64_t change) noexcept {
  constexpr std::int64_t most_unreported = std::int64_t{64} << 10;
  const std::int64_t unreported = thread_cache.unreported_live_bytes.get() + change;
  const bool new_peak = change > 0 && reported_live_bytes.load(std::memory_order_relaxed) + unreported >
                                          peak_live_bytes.load(std::memory_order_relaxed);
  if (thread_cache.phase != ThreadCache::Phase::open || new_peak || unreported > most_unreported ||
      unreported < -most_unreported)
    return report_live_bytes(change);
  thread_cache.unreported_live_bytes.set(unreported);
}

}  // namespace tape::detail
