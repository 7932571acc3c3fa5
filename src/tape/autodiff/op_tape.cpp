#include "tape/autodiff/op_tape.h"

#include <memory>

namespace tape::detail {
namespace {

void release_chunk(TapeChunk* chunk) noexcept {
  if (chunk == nullptr || --chunk->holders > 0) return;
  tape_arena_bytes.fetch_sub(chunk->capacity, std::memory_order_relaxed);
  free_block(chunk, chunk->capacity);
}

void destroy_entry(Entry& entry) noexcept {
  if (entry.type != nullptr && entry.type->destroy != nullptr) entry.type->destroy(entry.attributes());
  std::destroy_n(entry.twins().data(), entry.twin_count);
  std::destroy_n(entry.inputs().data(), entry.input_count);
  std::destroy_n(entry.outputs().data(), entry.output_count);
  release_chunk(entry.chunk);
}

}  // namespace

void OpTape::start_chunk(std::size_t bytes) {
  // Small, because one surviving entry keeps a whole chunk.
  constexpr std::size_t usual_capacity = 8192;
  const std::size_t capacity = std::max(usual_capacity, sizeof(TapeChunk) + bytes);
  release_chunk(std::exchange(chunk_, new (allocate_block(capacity)) TapeChunk{capacity}));
  tape_arena_bytes.fetch_add(capacity, std::memory_order_relaxed);
}

void OpTape::erase(Entry& entry) noexcept {
  (entry.newer != nullptr ? entry.newer->older : newest_) = entry.older;
  if (entry.older != nullptr) entry.older->newer = entry.newer;
  if (entry.input_count > 0) --op_count_;
  destroy_entry(entry);
}

[[gnu::flatten]] void OpTape::clear() noexcept {
  while (newest_ != nullptr) {
    prefetch_entry(newest_, -prefetch_distance);
    destroy_entry(*std::exchange(newest_, newest_->older));
  }
  op_count_ = 0;
  release_chunk(std::exchange(chunk_, nullptr));
}

}  // namespace tape::detail
