#pragma once

#include <optional>

#include "kernels/cpu/indices.h"

namespace tape::detail::cpu {

// For Combine::sum: the slots of `out` that get too many updates for a running sum. The constructor takes all
// the memory, so that a failure comes before the first write.
class LongSegments : Pinned {
 public:
  // Whether there can be any.
  static bool possible(const ResolvedIndices& indices, const View& updates, std::int64_t inner);
  // If it is false, every index has been checked.
  static bool possible(const ElementOffsets& indices);

  // `out` is dense, and seen as [outer, slots, inner].
  LongSegments(const ResolvedIndices& indices, const View& out, std::int64_t outer, std::int64_t inner);

  bool hold_every_update() const { return long_updates_ == indices_.count; }
  // Takes the slots' present values, and adds their updates. It writes nothing to `out`.
  void add_up(const View& updates) const;
  void write() const;

 private:
  template <class Body>
  void for_each_slot(const Body& body) const;

  const ResolvedIndices& indices_;
  const View& out_;
  std::int64_t outer_, inner_;
  Scratch<std::int64_t> segment_of_;  // each update's long segment, or -1
  std::int64_t count_ = 0, long_updates_ = 0;
  std::optional<Scratch<std::int64_t>> offsets_;
  std::optional<Scratch<std::byte>> totals_;
};

}  // namespace tape::detail::cpu
