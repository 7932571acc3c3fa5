// The OpTape: the recorded ops, in order.
#pragma once

#include <cstddef>
#include <span>

#include "tape/dispatch/observer.h"

namespace tape::detail {

struct TapeChunk;

// One recorded op. Its outputs' slots, its inputs' edges and its attributes follow it in memory.
// Its `uses` are the handles to its outputs, and the edges of later entries that lead to them.
struct Entry : Record {
  std::span<Slot> outputs() { return {reinterpret_cast<Slot*>(this + 1), output_count}; }
  std::span<Edge> inputs() { return {reinterpret_cast<Edge*>(outputs().data() + output_count), input_count}; }
  void* attributes() { return inputs().data() + input_count; }
  OpRef op() { return {type, attributes()}; }

  // Lets go of the values that the rule needed.
  void release_saved() noexcept;

  const OpType* type = nullptr;  // null for an entry that only holds slots, such as a watched leaf's
  Entry* older = nullptr;
  Entry* newer = nullptr;
  TapeChunk* chunk = nullptr;
  std::uint64_t sequence = 0;
  std::uint32_t input_count = 0;
  std::uint32_t output_count = 0;
  CallSite site;
  bool pending = false;  // reached by prepare_backprop(), and not yet visited
};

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
  std::byte* reserve(std::size_t bytes);

  Entry* newest_ = nullptr;
  TapeChunk* chunk_ = nullptr;
  std::uint64_t appended_ = 0;
  std::size_t op_count_ = 0;
};

}  // namespace tape::detail
