// The OpTape: the recorded ops, in order.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tape/core/prefetch.h"
#include "tape/dispatch/observer.h"

namespace tape::detail {

struct TapeChunk {
  std::size_t capacity;
  std::size_t used = sizeof(TapeChunk);
  std::size_t holders = 1;  // its entries, and the tape while it appends here
};

// One recorded op. Its outputs' slots, its inputs' edges, its twins and its attributes follow it in memory.
// Its `uses` are the handles to its outputs, and the edges of later entries that lead to them.
struct Entry : Record {
  std::span<Slot> outputs() { return {reinterpret_cast<Slot*>(this + 1), output_count}; }
  std::span<Edge> inputs() { return {reinterpret_cast<Edge*>(outputs().data() + output_count), input_count}; }
  // See siblings.h.
  std::span<Tensor> twins() { return {reinterpret_cast<Tensor*>(inputs().data() + input_count), twin_count}; }
  void* attributes() { return twins().data() + twin_count; }
  OpRef op() { return {type, attributes()}; }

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
  TapeChunk* chunk = nullptr;
  std::uint64_t sequence = 0;
  std::uint32_t input_count = 0;
  std::uint32_t output_count = 0;
  CallSite site;
  std::uint32_t twin_count = 0;
  bool pending = false;  // reached by prepare_backprop(), and not yet visited
};

// A long tape has left the nearer caches, so its passes fetch ahead.
[[gnu::always_inline]] inline void prefetch_entry(const void* entry, std::ptrdiff_t shift = 0) {
  prefetch(entry, shift, 4 * block_alignment);
}
inline constexpr std::ptrdiff_t prefetch_distance = 1024;

inline Entry& producer_of(const Slot& slot) { return static_cast<Entry&>(*slot.producer); }

// An append-only arena, so an entry costs a pointer bump and never moves. A chunk is freed with its last
// entry.
class OpTape : Pinned {
 public:
  OpTape() = default;
  ~OpTape() { clear(); }

  // The edges are left empty.
  Entry& append(OpRef op, std::size_t input_count, std::span<const TensorSpec> outputs);
  Entry& append_slots(std::span<const TensorSpec> outputs) { return append({nullptr, nullptr}, 0, outputs); }
  void erase(Entry& entry) noexcept;
  void clear() noexcept;

  Entry* newest() const { return newest_; }
  std::size_t op_count() const { return op_count_; }

 private:
  void start_chunk(std::size_t bytes);

  Entry* newest_ = nullptr;
  TapeChunk* chunk_ = nullptr;
  std::uint64_t appended_ = 0;
  std::size_t op_count_ = 0;
};

[[gnu::always_inline]] inline Entry& OpTape::append(OpRef op, std::size_t input_count,
                                                    std::span<const TensorSpec> outputs) {
  const std::size_t attribute_bytes = op.type != nullptr ? op.type->attribute_bytes : 0;
  const std::size_t twin_count = outputs.size() > 1 ? outputs.size() : 0;
  const std::size_t bytes = sizeof(Entry) + outputs.size() * sizeof(Slot) + input_count * sizeof(Edge) +
                            twin_count * sizeof(Tensor) +
                            (attribute_bytes + alignof(Entry) - 1) / alignof(Entry) * alignof(Entry);
  if (chunk_ == nullptr || chunk_->used + bytes > chunk_->capacity) start_chunk(bytes);
  Entry& entry = *new (reinterpret_cast<std::byte*>(chunk_) + chunk_->used) Entry;
  chunk_->used += bytes;
  prefetch_entry(&entry, prefetch_distance);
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
    entry.twin_count = static_cast<std::uint32_t>(twin_count);
    std::uninitialized_default_construct_n(entry.twins().data(), twin_count);
    if (input_count > 0) ++op_count_;
    if (attribute_bytes > 0) op.type->copy(op.attributes, entry.attributes());
  } catch (...) {
    erase(entry);
    throw;
  }
  entry.type = op.type;
  return entry;
}

}  // namespace tape::detail
