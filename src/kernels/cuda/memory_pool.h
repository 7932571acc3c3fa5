#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "kernels/cuda/runtime.h"
#include "tape/api/runtime.h"
#include "tape/core/storage.h"

namespace tape::detail::cuda {

// The caching allocator of one device. All work is on one stream, so a block can be lent again as soon as it
// is given back, even while queued kernels still use it.
class MemoryPool : Pinned {
 public:
  MemoryPool(int device, cudaStream_t stream);

  enum class Use : std::uint8_t {
    op,
    backend
  };  // what the backend keeps for itself is not in the live bytes
  // Throws OutOfMemory.
  Storage* allocate(std::int64_t bytes, Use use);

  MemoryStats stats();
  void reset_peak();
  void release();

 private:
  struct Block;
  struct Bin {
    Block* free = nullptr;
    std::size_t blocks = 0;  // free or lent
    std::uint64_t last_used = 0;
  };

  std::size_t size_class(std::size_t bytes) const;
  Block* make_block(std::size_t capacity);
  void take_back(Block* block) noexcept;
  void trim(std::size_t limit);

  int device_;
  cudaStream_t stream_;
  bool exact_;
  std::mutex mutex_;
  std::map<std::size_t, Bin> bins_;
  MemoryStats stats_{};
  std::size_t lent_ = 0, peak_lent_ = 0;
  std::uint64_t clock_ = 0;
};

// Uninitialised device memory for the kernels that are queued while it lives.
class Workspace {
 public:
  Workspace(MemoryPool& pool, std::int64_t bytes, MemoryPool::Use use = MemoryPool::Use::op)
      : storage_(pool.allocate(bytes, use)) {}

  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(storage_->data);
  }

 private:
  struct GiveBack {
    void operator()(Storage* storage) const { storage->destroy(storage); }
  };
  std::unique_ptr<Storage, GiveBack> storage_;
};

}  // namespace tape::detail::cuda
