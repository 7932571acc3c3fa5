// Blocks are rounded up to a size class. A freed small block goes to its thread's own list, with no lock;
// large ones, and what a thread cannot hold, go to a shared pool. Both are bounded.
#include "tape/core/allocator.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>

#include "tape/api/tensor.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

namespace tape::detail {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t largest_block = std::size_t{1} << 48;
constexpr std::size_t largest_thread_block = std::size_t{64} << 10;
constexpr std::size_t thread_cache_limit = 16 * mebibyte;
constexpr std::size_t shared_cache_floor = 64 * mebibyte;
constexpr std::size_t shared_cache_limit = 1024 * mebibyte;
constexpr std::int64_t unreported_limit = std::int64_t{64} << 10;

// Steps of 64 bytes up to 1 KiB, then four classes to each doubling.
constexpr std::size_t size_class(std::size_t bytes) {
  if (bytes <= 1024) return bytes == 0 ? 0 : (bytes - 1) / block_alignment;
  const std::size_t width = std::bit_width(bytes - 1);
  return 16 + (width - 11) * 4 + (((bytes - 1) >> (width - 3)) & 3);
}
constexpr std::size_t class_bytes(std::size_t index) {
  if (index < 16) return (index + 1) * block_alignment;
  return (5 + index % 4) << ((index - 16) / 4 + 8);
}
static_assert(class_bytes(size_class(1025)) == 1280 && class_bytes(size_class(4096)) == 4096);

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
  void* pop() { return std::exchange(head_, *static_cast<void**>(head_)); }

 private:
  void* head_ = nullptr;
};

// A number that one thread writes and any thread reads, without the cost of an atomic addition.
class OwnCounter {
 public:
  std::int64_t get() const { return value_.load(std::memory_order_relaxed); }
  void add(std::int64_t change) { value_.store(get() + change, std::memory_order_relaxed); }

 private:
  std::atomic<std::int64_t> value_ = 0;
};

struct ThreadCache {
  enum class Phase : std::uint8_t { unused, open, closed };

  std::array<FreeList, size_class(largest_thread_block) + 1> lists;
  OwnCounter cached_bytes;
  OwnCounter unreported_live_bytes;
  ThreadCache* next = nullptr;
  Phase phase = Phase::unused;
};
constinit thread_local ThreadCache thread_cache;

constinit std::atomic<std::int64_t> reported_live_bytes = 0;
constinit std::atomic<std::int64_t> peak_live_bytes = 0;

class SharedPool {
 public:
  void* take(std::size_t index) {
    const std::size_t bytes = class_bytes(index);
    const std::lock_guard lock(mutex_);
    last_used_[index] = ++clock_;
    void* block = nullptr;
    if (!lists_[index].empty()) {
      cached_ -= bytes;
      block = lists_[index].pop();
    } else {
      // When shapes keep changing, old sizes make way, so the footprint follows what is really needed.
      const std::size_t budget = std::max(peak_lent_, lent_ + bytes) / 2 * 3;
      trim(std::max(shared_cache_floor, budget - (lent_ + bytes)));
      block = std::aligned_alloc(block_alignment, bytes);
      if (block == nullptr) {
        trim(0);
        block = std::aligned_alloc(block_alignment, bytes);
      }
      if (block == nullptr) return nullptr;
      ++system_allocations_;
    }
    lent_ += bytes;
    peak_lent_ = std::max(peak_lent_, lent_);
    return block;
  }

  void give(void* block, std::size_t index) {
    const std::size_t bytes = class_bytes(index);
    const std::lock_guard lock(mutex_);
    lent_ -= bytes;
    if (bytes > shared_cache_limit) return std::free(block);
    trim(shared_cache_limit - bytes);
    lists_[index].push(block, bytes);
    cached_ += bytes;
  }

  void release() {
    const std::lock_guard lock(mutex_);
    trim(0);
    peak_lent_ = lent_;
  }

  void enrol(ThreadCache& cache) {
    const std::lock_guard lock(mutex_);
    cache.next = std::exchange(threads_, &cache);
  }
  void withdraw(const ThreadCache& cache) {
    const std::lock_guard lock(mutex_);
    ThreadCache** link = &threads_;
    while (*link != &cache) link = &(*link)->next;
    *link = cache.next;
    reported_live_bytes += cache.unreported_live_bytes.get();
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    std::int64_t live = reported_live_bytes;
    std::size_t cached = cached_;
    for (const ThreadCache* cache = threads_; cache != nullptr; cache = cache->next) {
      live += cache->unreported_live_bytes.get();
      cached += cache->cached_bytes.get();
    }
    live = std::max<std::int64_t>(live, 0);
    const std::int64_t peak = std::max(live, peak_live_bytes.load());
    return {static_cast<std::size_t>(live), static_cast<std::size_t>(peak), cached, system_allocations_};
  }

 private:
  static constexpr std::size_t classes = size_class(largest_block) + 1;

  // Frees blocks of the classes that were asked for longest ago.
  void trim(std::size_t limit) {
    while (cached_ > limit) {
      std::size_t stalest = classes;
      for (std::size_t i = 0; i < classes; ++i) {
        if (!lists_[i].empty() && (stalest == classes || last_used_[i] < last_used_[stalest])) stalest = i;
      }
      for (; cached_ > limit && !lists_[stalest].empty(); cached_ -= class_bytes(stalest)) {
        std::free(lists_[stalest].pop());
      }
    }
  }

  std::mutex mutex_;
  std::array<FreeList, classes> lists_;
  std::array<std::uint64_t, classes> last_used_{};
  std::uint64_t clock_ = 0;
  std::size_t cached_ = 0, lent_ = 0, peak_lent_ = 0, system_allocations_ = 0;
  ThreadCache* threads_ = nullptr;
};

// Never destroyed, because global tensors may die after it would be.
SharedPool& shared_pool() {
  static auto* const pool = new SharedPool;
  return *pool;
}

void flush_thread_cache() {
  for (std::size_t index = 0; index < thread_cache.lists.size(); ++index) {
    while (!thread_cache.lists[index].empty()) shared_pool().give(thread_cache.lists[index].pop(), index);
  }
  thread_cache.cached_bytes.add(-thread_cache.cached_bytes.get());
}

// Opens the cache on first use. Once the thread is ending, it stays closed.
[[gnu::noinline]] bool open_thread_cache() {
  struct Lifetime : Pinned {
    Lifetime() {
      shared_pool().enrol(thread_cache);
      thread_cache.phase = ThreadCache::Phase::open;
    }
    ~Lifetime() {
      thread_cache.phase = ThreadCache::Phase::closed;
      flush_thread_cache();
      shared_pool().withdraw(thread_cache);
    }
  };
  if (thread_cache.phase == ThreadCache::Phase::closed) return false;
  static thread_local const Lifetime lifetime;
  return true;
}

bool has_thread_cache() { return thread_cache.phase == ThreadCache::Phase::open || open_thread_cache(); }

[[gnu::noinline]] void* allocate_shared(std::size_t bytes) {
  void* block = bytes <= largest_block ? shared_pool().take(size_class(bytes)) : nullptr;
  if (block == nullptr) fail_to_allocate(bytes, 1);
  ASAN_POISON_MEMORY_REGION(block, class_bytes(size_class(bytes)));
  return block;
}

[[gnu::noinline]] void free_shared(void* block, std::size_t index) { shared_pool().give(block, index); }

}  // namespace

void* allocate_block(std::size_t bytes) {
  const std::size_t index = size_class(bytes);
  void* block = nullptr;
  if (bytes <= largest_thread_block && !thread_cache.lists[index].empty()) {
    thread_cache.cached_bytes.add(-static_cast<std::int64_t>(class_bytes(index)));
    block = thread_cache.lists[index].pop();
  } else {
    block = allocate_shared(bytes);
  }
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  return block;
}

void free_block(void* block, std::size_t bytes) noexcept {
  const std::size_t index = size_class(bytes);
  const auto cached = static_cast<std::size_t>(thread_cache.cached_bytes.get());
  if (bytes > largest_thread_block || cached >= thread_cache_limit || !has_thread_cache()) {
    return free_shared(block, index);
  }
  thread_cache.lists[index].push(block, class_bytes(index));
  thread_cache.cached_bytes.add(static_cast<std::int64_t>(class_bytes(index)));
}

// Small changes gather per thread, so that threads do not fight over one counter. With several threads the
// peak may therefore be off by unreported_limit for each.
void count_live_bytes(std::int64_t change) noexcept {
  std::int64_t unreported = 0;
  if (has_thread_cache()) {
    OwnCounter& counter = thread_cache.unreported_live_bytes;
    counter.add(change);
    unreported = counter.get();
    if (std::abs(unreported) > unreported_limit) {
      counter.add(-unreported);
      reported_live_bytes += std::exchange(unreported, 0);
    }
  } else {
    reported_live_bytes += change;
  }
  if (change <= 0) return;
  const std::int64_t live = reported_live_bytes.load(std::memory_order_relaxed) + unreported;
  std::int64_t peak = peak_live_bytes.load(std::memory_order_relaxed);
  while (live > peak && !peak_live_bytes.compare_exchange_weak(peak, live, std::memory_order_relaxed)) {
  }
}

MemoryStats host_memory_stats() { return shared_pool().stats(); }

void reset_host_peak() { peak_live_bytes = static_cast<std::int64_t>(host_memory_stats().live_bytes); }

void release_host_cache() {
  flush_thread_cache();
  shared_pool().release();
}

}  // namespace tape::detail
