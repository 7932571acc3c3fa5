#include "tape/autodiff/op_tape.h"

#include <memory>

namespace tape::detail {
namespace {

void release_chunk(TapeChunk* chunk) noexcept {
  if (chunk == nullptr || --chunk->holders > 0) return;
  while (chunk->newest_spec != nullptr)
    std::destroy_at(std::exchange(chunk->newest_spec, chunk->newest_spec->older));
  tape_arena_bytes.fetch_sub(chunk->capacity, std::memory_order_relaxed);
  free_block(chunk, chunk->capacity);
}

void destroy_entry(Entry& entry) noexcept {
  if (entry.type != nullptr && entry.type->destroy != nullptr) entry.type->destroy(entry.attributes());
  std::destroy_n(entry.twins().data(), entry.twins().size());
  std::destroy_n(entry.inputs().data(), entry.input_count);
  std::destroy_n(entry.outputs().data(), entry.output_count);
  release_chunk(&entry.chunk());
}

}  // namespace

[[gnu::noinline]] const KeyedSpec& TapeChunk::find_or_add(const TensorSpec& spec, std::uint64_t small_key) {
  constexpr int most_compared = 8;
  const ChunkSpec* known = newest_spec;
  for (int i = 0; i < most_compared && known != nullptr; ++i, known = known->older) {
    if (small_key != 0 ? known->small_key == small_key : *known == spec) return *known;
  }
  newest_spec = new (free_space()) ChunkSpec{{spec, small_key}, newest_spec};
  used += sizeof(ChunkSpec);
  return *newest_spec;
}

void OpTape::start_chunk(std::size_t bytes) {
  const std::size_t capacity = std::max(TapeChunk::usual_capacity, sizeof(TapeChunk) + bytes);
  release_chunk(std::exchange(chunk_, new (allocate_block(capacity)) TapeChunk{capacity, ++chunks_started_}));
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
