#include "kernels/cuda/memory_pool.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/cuda/devices.h"
#include "tape/core/fail.h"

namespace tape::detail::cuda {
namespace {

constexpr std::size_t smallest_device_block = 512;
constexpr std::size_t device_cache_floor = std::size_t{256} << 20;

// Rounded sizes would hide a small overrun from compute-sanitizer and from the emulator.
bool wants_exact_sizes() {
  const char* variable = std::getenv("TAPE_CUDA_POOL");
  const std::string_view setting = variable != nullptr ? variable : "";
  if (!setting.empty() && setting != "exact")
    fail("TAPE_CUDA_POOL is '{}', but must be 'exact' or empty", setting);
  return setting == "exact";
}

}  // namespace

struct MemoryPool::Block : Storage {
  MemoryPool* pool = nullptr;
  Bin* bin = nullptr;
  Block* next = nullptr;
  std::size_t capacity = 0, counted = 0;
};

MemoryPool::MemoryPool(int device, cudaStream_t stream)
    : device_(device), stream_(stream), exact_(wants_exact_sizes()) {}

// Eight classes to each doubling.
std::size_t MemoryPool::size_class(std::size_t bytes) const {
  bytes = std::max<std::size_t>(bytes, 1);
  const std::size_t step = exact_ ? 1 : std::max(smallest_device_block, std::bit_floor(bytes) / 8);
  return (bytes + step - 1) / step * step;
}

Storage* MemoryPool::allocate(std::int64_t bytes, Use use) {
  const std::size_t capacity = size_class(bytes);
  const std::lock_guard lock(mutex_);
  Block* block = nullptr;
  if (const auto found = bins_.find(capacity); found != bins_.end() && found->second.free != nullptr) {
    block = std::exchange(found->second.free, found->second.free->next);
    stats_.cached_bytes -= capacity;
  } else {
    block = make_block(capacity);
  }
  block->bin->last_used = ++clock_;
  std::construct_at(&block->references);
  block->bytes = bytes;
  block->writable = true;
  block->updated_piecewise = false;
  block->counted = use == Use::op ? bytes : 0;
  lent_ += capacity;
  peak_lent_ = std::max(peak_lent_, lent_);
  stats_.live_bytes += block->counted;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes);
  return block;
}

MemoryPool::Block* MemoryPool::make_block(std::size_t capacity) {
  const CurrentDevice current(device_);
  // When shapes keep changing, old sizes make way. Freeing waits for the device, so it goes well below the
  // bound.
  const std::size_t bound = std::max(device_cache_floor, 2 * peak_lent_);
  if (stats_.cached_bytes > bound) trim(bound / 2);

  auto block = std::make_unique<Block>();
  void* data = nullptr;
  cudaError_t status = cudaMalloc(&data, capacity);
  if (status == cudaErrorMemoryAllocation) {
    trim(0);
    status = cudaMalloc(&data, capacity);
    static_cast<void>(cudaGetLastError());
  }
  if (status == cudaErrorMemoryAllocation) {
    fail<OutOfMemory>("cuda:{} is out of memory for {} bytes, with {} in use", device_, capacity,
                      stats_.live_bytes);
  }
  check(status, "allocate memory");
  ++stats_.system_allocations;
  block->data = static_cast<std::byte*>(data);
  block->destroy = [](Storage* storage) noexcept {
    auto* self = static_cast<Block*>(storage);
    self->pool->take_back(self);
  };
  block->pool = this;
  block->capacity = capacity;
  block->bin = &bins_[capacity];
  ++block->bin->blocks;
  return block.release();
}

void MemoryPool::take_back(Block* block) noexcept {
  if (inherited_by_fork()) return;  // the lock may be held by a thread that stayed in the parent
  const std::lock_guard lock(mutex_);
  block->next = std::exchange(block->bin->free, block);
  lent_ -= block->capacity;
  stats_.cached_bytes += block->capacity;
  stats_.live_bytes -= block->counted;
}

// Frees blocks of the classes that were asked for longest ago.
void MemoryPool::trim(std::size_t limit) {
  check(cudaStreamSynchronize(stream_), "finish its work");
  std::vector<std::pair<std::uint64_t, std::size_t>> by_age;
  by_age.reserve(bins_.size());
  for (const auto& [capacity, bin] : bins_) by_age.emplace_back(bin.last_used, capacity);
  std::ranges::sort(by_age);
  for (const auto& [age, capacity] : by_age) {
    Bin& bin = bins_[capacity];
    while (bin.free != nullptr && stats_.cached_bytes > limit) {
      const std::unique_ptr<Block> block(std::exchange(bin.free, bin.free->next));
      --bin.blocks;
      stats_.cached_bytes -= capacity;
      check(cudaFree(block->data), "free memory");
    }
    if (bin.blocks == 0) bins_.erase(capacity);
  }
}

MemoryStats MemoryPool::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void MemoryPool::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_bytes = stats_.live_bytes;
}

void MemoryPool::release() {
  const std::lock_guard lock(mutex_);
  const CurrentDevice current(device_);
  trim(0);
  peak_lent_ = lent_;
}

}  // namespace tape::detail::cuda
