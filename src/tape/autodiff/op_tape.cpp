#include "tape/autodiff/op_tape.h"

#include <memory>

namespace tape::detail {

struct TapeChunk {
  std::size_t capacity;
  std::size_t used = sizeof(TapeChunk);
  std::size_t holders = 1;  // its entries, and the tape while it appends here

  static void release(TapeChunk* chunk) noexcept {
    if (chunk != nullptr && --chunk->holders == 0) free_block(chunk, chunk->capacity);
  }
};

void Entry::release_saved() noexcept {
  for (Edge& edge : inputs()) edge.saved = Tensor();
  for (Slot& slot : outputs()) slot.value = Tensor();
  if (type != nullptr && type->destroy != nullptr) std::exchange(type, nullptr)->destroy(attributes());
}

std::byte* OpTape::reserve(std::size_t bytes) {
  // Small, because one surviving entry keeps a whole chunk.
  constexpr std::size_t usual_capacity = 8192;
  if (chunk_ == nullptr || chunk_->used + bytes > chunk_->capacity) {
    const std::size_t capacity = std::max(usual_capacity, sizeof(TapeChunk) + bytes);
    TapeChunk::release(std::exchange(chunk_, new (allocate_block(capacity)) TapeChunk{capacity}));
  }
  return reinterpret_cast<std::byte*>(chunk_) + std::exchange(chunk_->used, chunk_->used + bytes);
}

Entry& OpTape::append(OpRef op, std::size_t input_count, std::span<const TensorSpec> outputs) {
  const std::size_t attribute_bytes = op.type != nullptr ? op.type->attribute_bytes : 0;
  const std::size_t bytes = sizeof(Entry) + outputs.size() * sizeof(Slot) + input_count * sizeof(Edge) +
                            (attribute_bytes + alignof(Entry) - 1) / alignof(Entry) * alignof(Entry);
  Entry& entry = *new (reserve(bytes)) Entry;
  entry.chunk = chunk_;
  ++chunk_->holders;
  entry.sequence = ++appended_;
  entry.older = std::exchange(newest_, &entry);
  if (entry.older != nullptr) entry.older->newer = &entry;
  try {
    for (const TensorSpec& spec : outputs) {
      new (entry.outputs().data() + entry.output_count) Slot(spec, &entry);
      ++entry.output_count;
    }
    std::uninitialized_default_construct_n(entry.inputs().data(), input_count);
    entry.input_count = static_cast<std::uint32_t>(input_count);
    if (input_count > 0) ++op_count_;
    if (attribute_bytes > 0) op.type->copy(op.attributes, entry.attributes());
  } catch (...) {
    erase(entry);
    throw;
  }
  entry.type = op.type;
  return entry;
}

void OpTape::erase(Entry& entry) noexcept {
  (entry.newer != nullptr ? entry.newer->older : newest_) = entry.older;
  if (entry.older != nullptr) entry.older->newer = entry.newer;
  if (entry.input_count > 0) --op_count_;
  if (entry.type != nullptr && entry.type->destroy != nullptr) entry.type->destroy(entry.attributes());
  std::destroy_n(entry.inputs().data(), entry.input_count);
  std::destroy_n(entry.outputs().data(), entry.output_count);
  TapeChunk::release(entry.chunk);
}

void OpTape::clear() noexcept {
  while (newest_ != nullptr) erase(*newest_);
  TapeChunk::release(std::exchange(chunk_, nullptr));
}

}  // namespace tape::detail
