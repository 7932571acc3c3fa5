// The largest tenancies are packed one by one into the lowest gap, which is tight but quadratic. The others
// share a stretch above them, which is handed out in the order of time.
#include <map>
#include <set>

#include "tape/compile/memory_plan.h"

namespace tape::detail {
namespace {

constexpr std::size_t most_packed_tightly = 512;

std::int64_t pack_tightly(std::span<Tenancy* const> largest_first) {
  std::vector<const Tenancy*> placed;  // by offset
  std::int64_t end = 0;
  for (Tenancy* next : largest_first) {
    for (const Tenancy* other : placed) {
      if (other->last < next->first || other->first > next->last) continue;
      if (next->offset + next->bytes <= other->offset) break;
      next->offset = std::max(next->offset, other->offset + other->bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, next->offset, {}, &Tenancy::offset), next);
    end = std::max(end, checked_add(next->offset, next->bytes));
  }
  return end;
}

// Gaps, of which the smallest that fits is taken. Neighbours merge.
class Gaps {
 public:
  explicit Gaps(std::int64_t start) : end_(start) {}
  std::int64_t end() const { return end_; }

  std::int64_t take(std::int64_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      const auto top = by_offset_.rbegin();
      const std::int64_t offset =
          top != by_offset_.rend() && top->first + top->second == end_ ? top->first : end_;
      if (offset != end_) remove(offset);
      end_ = checked_add(offset, bytes);
      return offset;
    }
    const auto [size, offset] = *best;
    remove(offset);
    if (size > bytes) add(offset + bytes, size - bytes);
    return offset;
  }

  void give(std::int64_t offset, std::int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    const auto after = by_offset_.lower_bound(offset);
    if (after != by_offset_.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
      offset = std::prev(after)->first;
      bytes += remove(offset);
    }
    add(offset, bytes);
  }

 private:
  void add(std::int64_t offset, std::int64_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }
  std::int64_t remove(std::int64_t offset) {
    const std::int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::int64_t end_;
};

std::int64_t pack_in_time(std::span<Tenancy*> by_start, std::int64_t lowest) {
  std::ranges::stable_sort(by_start, {}, &Tenancy::first);
  std::vector<Tenancy*> by_end(by_start.begin(), by_start.end());
  std::ranges::stable_sort(by_end, {}, &Tenancy::last);
  Gaps gaps(lowest);
  auto leaving = by_end.begin();
  for (Tenancy* next : by_start) {
    for (; (*leaving)->last < next->first; ++leaving) gaps.give((*leaving)->offset, (*leaving)->bytes);
    next->offset = gaps.take(next->bytes);
  }
  return gaps.end();
}

}  // namespace

std::int64_t pack_arena(std::vector<Tenancy>& tenancies) {
  std::vector<Tenancy*> order;
  for (Tenancy& tenancy : tenancies) {
    if (tenancy.bytes > 0) order.push_back(&tenancy);
  }
  std::ranges::stable_sort(order, std::greater(), &Tenancy::bytes);
  // Those of one size stay together, or each part would need room for the moment when most of its own are
  // alive.
  std::size_t tight = std::min(order.size(), most_packed_tightly);
  while (tight > 0 && tight < order.size() && order[tight - 1]->bytes == order[tight]->bytes) --tight;
  return pack_in_time(std::span(order).subspan(tight), pack_tightly(std::span(order).first(tight)));
}

}  // namespace tape::detail
