// Blocks are rounded up to a size class. A freed small block goes to its thread's own list, with no lock;
// large ones, and what a thread cannot hold, go to a shared pool. Both are bounded.
#include "tape/core/allocator.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#ifdef __linux__
#include <sys/mman.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "tape/api/tensor.h"
#include "tape/core/fork.h"
#include "tape/core/thread_cache.h"

namespace tape::detail {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t largest_block = std::size_t{1} << 48;
constexpr std::int64_t thread_cache_limit = 16 * mebibyte;
constexpr std::size_t shared_cache_floor = 64 * mebibyte;
constexpr std::size_t shared_cache_limit = 1024 * mebibyte;

// Large tensors are walked from end to end or at random, and either way small pages run out of TLB entries.
void ask_for_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t huge_page = 2 * mebibyte;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(block) % huge_page;
  if (bytes >= skipped + huge_page)
    madvise(static_cast<std::byte*>(block) + skipped, (bytes - skipped) / huge_page * huge_page,
            MADV_HUGEPAGE);
#endif
}

class SharedPool {
 public:
  void* take(std::size_t index) {
    const std::size_t bytes = class_bytes(index);
    const std::lock_guard lock(mutex());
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
      ask_for_huge_pages(block, bytes);
      ++system_allocations_;
    }
    lent_ += bytes;
    peak_lent_ = std::max(peak_lent_, lent_);
    return block;
  }

  void give(void* block, std::size_t index) {
    const std::size_t bytes = class_bytes(index);
    const std::lock_guard lock(mutex());
    lent_ -= bytes;
    if (bytes > shared_cache_limit) return std::free(block);
    trim(shared_cache_limit - bytes);
    lists_[index].push(block, bytes);
    cached_ += bytes;
  }

  void release() {
    const std::lock_guard lock(mutex());
    trim(0);
    peak_lent_ = lent_;
  }

  void enrol(ThreadCache& cache) {
    const std::lock_guard lock(mutex());
    cache.next = std::exchange(threads_, &cache);
    cache.room.set(thread_cache_limit);
  }
  void withdraw(ThreadCache& cache) {
    const std::lock_guard lock(mutex());
    ThreadCache** link = &threads_;
    while (*link != &cache) link = &(*link)->next;
    *link = cache.next;
    cache.room.set(0);
    reported_live_bytes += cache.unreported_live_bytes.get();
    cache.unreported_live_bytes.set(0);
  }
  // The threads' own blocks stay lent, since their lists may be half written.
  void keep_only(ThreadCache& own) {
    const std::lock_guard lock(mutex());
    for (const ThreadCache* cache = std::exchange(threads_, nullptr); cache != nullptr; cache = cache->next) {
      if (cache == &own) {
        threads_ = &own;
      } else {
        reported_live_bytes += cache->unreported_live_bytes.get();
      }
    }
    own.next = nullptr;
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex());
    std::int64_t live = reported_live_bytes;
    std::size_t cached = cached_;
    for (const ThreadCache* cache = threads_; cache != nullptr; cache = cache->next) {
      live += cache->unreported_live_bytes.get();
      cached += thread_cache_limit - cache->room.get();
    }
    live = std::max<std::int64_t>(live, 0);
    const std::int64_t peak = std::max(live, peak_live_bytes.load());
    return {static_cast<std::size_t>(live), static_cast<std::size_t>(peak), cached, system_allocations_,
            tape_arena_bytes.load(std::memory_order_relaxed)};
  }

 private:
  static constexpr std::size_t classes = size_class(largest_block) + 1;

  static std::mutex& mutex() { return process_mutex(ProcessLock::host_pool); }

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

  std::array<FreeList, classes> lists_;
  std::array<std::uint64_t, classes> last_used_{};
  std::uint64_t clock_ = 0;
  std::size_t cached_ = 0, lent_ = 0, peak_lent_ = 0, system_allocations_ = 0;
  ThreadCache* threads_ = nullptr;
};

// It has no destructor to run, so global tensors may die at any time.
constinit SharedPool shared_pool;

void flush_thread_cache() {
  for (std::size_t index = 0; index < thread_cache.lists.size(); ++index) {
    while (!thread_cache.lists[index].empty()) shared_pool.give(thread_cache.lists[index].pop(), index);
  }
  if (thread_cache.phase == ThreadCache::Phase::open) thread_cache.room.set(thread_cache_limit);
}

// Opens the cache on first use. Once the thread is ending, it stays closed.
void open_thread_cache() {
  struct Lifetime : Pinned {
    Lifetime() {
      shared_pool.enrol(thread_cache);
      thread_cache.phase = ThreadCache::Phase::open;
    }
    ~Lifetime() {
      thread_cache.phase = ThreadCache::Phase::closed;
      flush_thread_cache();
      shared_pool.withdraw(thread_cache);
    }
  };
  if (thread_cache.phase != ThreadCache::Phase::unused) return;
  static thread_local const Lifetime lifetime;
}

}  // namespace

void* allocate_block(std::size_t bytes) { return take_block(bytes); }

void free_block(void* block, std::size_t bytes) noexcept { give_block(block, bytes); }

void* take_shared_block(std::size_t bytes) {
  open_thread_cache();
  void* block = bytes <= largest_block ? shared_pool.take(size_class(bytes)) : nullptr;
  if (block == nullptr) fail_to_allocate(bytes, 1);
  ASAN_POISON_MEMORY_REGION(block, class_bytes(size_class(bytes)));
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  return block;
}

void give_shared_block(void* block, std::size_t bytes) noexcept {
  shared_pool.give(block, size_class(bytes));
}

void report_live_bytes(std::int64_t change) noexcept {
  change += thread_cache.unreported_live_bytes.get();
  thread_cache.unreported_live_bytes.set(0);
  const std::int64_t live = reported_live_bytes += change;
  std::int64_t peak = peak_live_bytes.load(std::memory_order_relaxed);
  while (live > peak && !peak_live_bytes.compare_exchange_weak(peak, live, std::memory_order_relaxed)) {
  }
}

void settle_live_bytes() noexcept {
  if (thread_cache.unreported_live_bytes.get() != 0) report_live_bytes(0);
}

MemoryStats host_memory_stats() { return shared_pool.stats(); }

void reset_host_peak() { peak_live_bytes = static_cast<std::int64_t>(host_memory_stats().live_bytes); }

void release_host_cache() {
  flush_thread_cache();
  shared_pool.release();
#ifdef __GLIBC__
  malloc_trim(0);  // free() alone keeps whatever lies below a block that is in use
#endif
}

void forget_other_threads() noexcept { shared_pool.keep_only(thread_cache); }

}  // namespace tape::detail
