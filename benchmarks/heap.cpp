// Stands in front of glibc's allocator, so that every library in the process is counted.
#include <malloc.h>

#include <atomic>
#include <cerrno>

#include "harness.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_realloc(void* block, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);
void __libc_free(void* block);
}

namespace {

constinit std::atomic<bool> counting = false;
constinit std::atomic<std::int64_t> allocations = 0, live_bytes = 0, peak_bytes = 0;

void* counted(void* block) {
  if (block == nullptr || !counting.load(std::memory_order_relaxed)) return block;
  ++allocations;
  const std::int64_t live = live_bytes += static_cast<std::int64_t>(malloc_usable_size(block));
  for (std::int64_t peak = peak_bytes; live > peak && !peak_bytes.compare_exchange_weak(peak, live);) {
  }
  return block;
}

void* uncounted(void* block) {
  if (counting.load(std::memory_order_relaxed))
    live_bytes -= static_cast<std::int64_t>(malloc_usable_size(block));
  return block;
}

}  // namespace

extern "C" {
void* malloc(std::size_t bytes) noexcept { return counted(__libc_malloc(bytes)); }
void* calloc(std::size_t count, std::size_t bytes) noexcept { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* block, std::size_t bytes) noexcept {
  return counted(__libc_realloc(uncounted(block), bytes));
}
void* memalign(std::size_t alignment, std::size_t bytes) noexcept {
  return counted(__libc_memalign(alignment, bytes));
}
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept { return memalign(alignment, bytes); }
int posix_memalign(void** block, std::size_t alignment, std::size_t bytes) noexcept {
  *block = memalign(alignment, bytes);
  return *block != nullptr ? 0 : ENOMEM;
}
void free(void* block) noexcept { __libc_free(uncounted(block)); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

void bench::start_counting_heap() { counting = true; }

bench::HeapUse bench::heap_use() { return {allocations, peak_bytes}; }
