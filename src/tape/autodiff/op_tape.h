// The OpTape: the recorded ops, in order.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tape/core/prefetch.h"
#include "tape/dispatch/observer.h"

namespace tape::detail {

// A spec that the slots of one chunk share. It lies among the chunk's entries.
struct ChunkSpec : KeyedSpec {
  ChunkSpec* older;
};

struct TapeChunk {
  // Small, because one surviving entry keeps a whole chunk. No entry starts beyond it.
  static constexpr std::size_t usual_capacity = 8192;

  std::byte* free_space() { return reinterpret_cast<std::byte*>(this) + used; }
  const KeyedSpec& share(const TensorSpec& spec, std::uint64_t small_key) {
    ChunkSpec* known = newest_spec;
    if (known != nullptr && small_key != 0 && known->small_key == small_key) return *known;
    return find_or_add(spec, small_key);
  }
  const KeyedSpec& find_or_add(const TensorSpec& spec, std::uint64_t small_key);

  std::size_t capacity;
  std::uint64_t sequence;
  std::size_t used = sizeof(TapeChunk);
  std::size_t holders = 1;  // its entries, and the tape while it appends here
  ChunkSpec* newest_spec = nullptr;
};

// One recorded op. Its outputs' slots, its inputs' edges, its twins, its attributes and its packed values
// follow it in memory. Its `uses` are the handles to its outputs, and the edges of later entries that lead to
// them.
struct Entry : Record {
  std::span<Slot> outputs() { return {reinterpret_cast<Slot*>(this + 1), output_count}; }
  std::span<Edge> inputs() { return {reinterpret_cast<Edge*>(outputs().data() + output_count), input_count}; }
  // See siblings.h.
  std::span<Tensor> twins() {
    return {reinterpret_cast<Tensor*>(inputs().data() + input_count), twin_count(output_count)};
  }
  void* attributes() { return twins().data() + twins().size(); }
  // See packed_values.h.
  std::byte* packed_values() { return static_cast<std::byte*>(attributes()) + padded(type->attribute_bytes); }
  OpRef op() { return {type, attributes()}; }
  CallSite site() const { return {called, {file, line}}; }
  TapeChunk& chunk() { return *reinterpret_cast<TapeChunk*>(reinterpret_cast<std::byte*>(this) - offset); }
  // Rises in the order of recording.
  std::uint64_t sequence() { return chunk().sequence * TapeChunk::usual_capacity + offset; }

  static constexpr std::size_t twin_count(std::size_t outputs) { return outputs > 1 ? outputs : 0; }
  static constexpr std::size_t padded(std::size_t bytes) {
    return (bytes + alignof(Record) - 1) / alignof(Record) * alignof(Record);
  }

  // Lets go of the values that the rule needed.
  void release_saved() noexcept {
    for (Edge& edge : inputs()) edge.saved = Tensor();
    for (Slot& slot : outputs()) slot.value = Tensor();
    for (Tensor& twin : twins()) twin = Tensor();
    if (type != nullptr && type->destroy != nullptr) std::exchange(type, nullptr)->destroy(attributes());
  }

  const OpType* type = nullptr;  // null for an entry that only holds slots, such as a watched leaf's
  Entry* older = nullptr;
  Entry* newer = nullptr;
  // A CallSite, less its padding.
  const char* called = nullptr;
  const char* file = nullptr;
  int line = 0;
  std::uint32_t input_count = 0;
  std::uint32_t output_count = 0;
  std::uint16_t offset = 0;  // in its chunk
  std::uint8_t packed = 0;   // a Packing's mask
  bool pending = false;      // reached by prepare_backprop(), and not yet visited
};
static_assert(sizeof(Entry) <= 64 && sizeof(Slot) <= 32 && sizeof(Edge) <= 16);
static_assert(TapeChunk::usual_capacity <= UINT16_MAX);

// A long tape has left the nearer caches, so its passes fetch ahead.
[[gnu::always_inline]] inline void prefetch_entry(const void* entry, std::ptrdiff_t shift = 0) {
  prefetch(entry, shift, 4 * block_alignment);
}
inline constexpr std::ptrdiff_t prefetch_distance = 1024;

// Only for a slot in an OpTape.
inline Entry& producer_of(Slot& slot) { return reinterpret_cast<Entry*>(&slot - slot.position)[-1]; }

// An append-only arena, so an entry costs a pointer bump and never moves. A chunk is freed with its last
// entry.
class OpTape : Pinned {
 public:
  OpTape() = default;
  ~OpTape() { clear(); }

  // The edges are left empty. `small_key` is that of the only output, or 0.
  Entry& append(OpRef op, std::size_t input_count, std::span<const TensorSpec> outputs,
                std::uint64_t small_key, std::size_t packed_bytes);
  Entry& append_slots(std::span<const TensorSpec> outputs, std::uint64_t small_key) {
    return append({nullptr, nullptr}, 0, outputs, small_key, 0);
  }
  void erase(Entry& entry) noexcept;
  void clear() noexcept;

  Entry* newest() const { return newest_; }
  std::size_t op_count() const { return op_count_; }

 private:
  void start_chunk(std::size_t bytes);

  Entry* newest_ = nullptr;
  TapeChunk* chunk_ = nullptr;
  std::uint64_t chunks_started_ = 0;
  std::size_t op_count_ = 0;
};

[[gnu::always_inline]] inline Entry& OpTape::append(OpRef op, std::size_t input_count,
                                                    std::span<const TensorSpec> outputs,
                                                    std::uint64_t small_key, std::size_t packed_bytes) {
  const std::size_t attribute_bytes = op.type != nullptr ? op.type->attribute_bytes : 0;
  const std::size_t twin_count = Entry::twin_count(outputs.size());
  const std::size_t bytes = sizeof(Entry) + outputs.size() * sizeof(Slot) + input_count * sizeof(Edge) +
                            twin_count * sizeof(Tensor) + Entry::padded(attribute_bytes) + packed_bytes;
  const std::size_t with_specs = bytes + outputs.size() * sizeof(ChunkSpec);
  if (chunk_ == nullptr || chunk_->used + with_specs > TapeChunk::usual_capacity) start_chunk(with_specs);
  TapeChunk& chunk = *chunk_;
  Entry& entry = *new (chunk.free_space()) Entry;
  entry.offset = static_cast<std::uint16_t>(chunk.used);
  entry.input_count = static_cast<std::uint32_t>(input_count);
  entry.output_count = static_cast<std::uint32_t>(outputs.size());
  chunk.used += bytes;
  prefetch_entry(&entry, prefetch_distance);
  std::uninitialized_default_construct_n(entry.inputs().data(), input_count);
  std::uninitialized_default_construct_n(entry.twins().data(), twin_count);
  // These may throw, but until they are done the entry owns nothing.
  for (std::uint32_t i = 0; i < outputs.size(); ++i)
    new (entry.outputs().data() + i) Slot(chunk.share(outputs[i], small_key), i);
  if (attribute_bytes > 0) op.type->copy(op.attributes, entry.attributes());

  entry.type = op.type;
  ++chunk.holders;
  entry.older = std::exchange(newest_, &entry);
  if (entry.older != nullptr) entry.older->newer = &entry;
  if (input_count > 0) ++op_count_;
  return entry;
}

}  // namespace tape::detail
