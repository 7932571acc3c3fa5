#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tape::detail {

class RefCount {
 public:
  bool unique() const { return count_.load(std::memory_order_acquire) == 1; }
  void add() { count_.fetch_add(1, std::memory_order_relaxed); }
  // True for the last reference. A sole owner skips the locked instruction: nobody can race with it.
  bool drop() { return unique() || count_.fetch_sub(1, std::memory_order_acq_rel) == 1; }

 private:
  std::atomic<std::int64_t> count_ = 1;
};

// A buffer that tensors share.
struct Storage {
  RefCount references;
  std::byte* data = nullptr;
  std::int64_t bytes = 0;
  void (*destroy)(Storage*) noexcept = nullptr;
  bool writable = true;  // false for memory that is not the library's own
  // A scatter wrote it, and more may follow. A small slice of it is then copied, because a view would force
  // the next scatter to copy everything.
  bool updated_piecewise = false;
};

Storage* allocate_host_storage(std::int64_t bytes);
using StorageSource = Storage* (*)(std::int64_t bytes);
// If a test sets it, every tensor buffer and workspace on the host comes from here.
inline constinit StorageSource substitute_host_storage = nullptr;

}  // namespace tape::detail
