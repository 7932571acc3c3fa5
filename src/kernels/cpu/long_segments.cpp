#include "kernels/cpu/long_segments.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "kernels/common/long_sum.h"
#include "kernels/cpu/parallel.h"

namespace tape::detail::cpu {
namespace {

// Counts the updates in a small table, whose entries slots share. So no slot has more than the result.
template <class Indices>
std::int64_t bound_on_duplicates(const Indices& indices, std::int64_t inner) {
  const std::int64_t updates = indices.count;
  const auto entries = static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(4 * updates / thresholds.longest_plain_segment)));
  const std::int64_t parts = std::min<std::int64_t>(parallel_parts(updates, 2 * updates), 8);
  const Scratch<std::uint32_t> tallies(parts * entries);
  parallel_for(parts, 2 * updates, [&](std::int64_t first, std::int64_t last) {
    // What is left of `inner` in the offsets is odd, and so spreads them over all the entries.
    const int shift = std::countr_zero(static_cast<std::uint64_t>(inner));
    const std::int64_t mask = entries - 1;
    for (std::int64_t part = first; part < last; ++part) {
      std::uint32_t* own = &tallies[part * entries];
      std::fill_n(own, entries, 0);
      indices.for_each(part_start(updates, parts, part), part_start(updates, parts, part + 1),
                       [=](std::int64_t /*i*/, std::int64_t offset) { ++own[(offset >> shift) & mask]; });
    }
  });
  std::uint32_t* __restrict totals = tallies.data();
  for (std::int64_t part = 1; part < parts; ++part)
    std::transform(totals, totals + entries, &tallies[part * entries], totals, std::plus());
  std::uint32_t most = 0;
  for (std::int64_t i = 0; i < entries; ++i) most = std::max(most, totals[i]);
  return most;
}

}  // namespace

bool LongSegments::possible(const ResolvedIndices& indices, const View& updates, std::int64_t inner) {
  if (!is_float(updates.dtype) || updates.size == 0 || indices.count <= thresholds.longest_plain_segment)
    return false;
  return indices.count > UINT32_MAX || bound_on_duplicates(indices, inner) > thresholds.longest_plain_segment;
}
bool LongSegments::possible(const ElementOffsets& indices) {
  return indices.count > UINT32_MAX || bound_on_duplicates(indices, 1) > thresholds.longest_plain_segment;
}

LongSegments::LongSegments(const ResolvedIndices& indices, const View& out, std::int64_t outer,
                           std::int64_t inner)
    : indices_(indices), out_(out), outer_(outer), inner_(inner), segment_of_(indices.count) {
  // Duplicates are counted by their slot, unless there are so many slots that the cost would follow them.
  const std::int64_t updates = indices.count;
  const std::int64_t slots = out.size / (outer * inner);
  const bool by_slot = slots <= 4 * updates;
  std::int64_t* groups = segment_of_.data();
  if (by_slot) {
    const double scale = 1 / static_cast<double>(inner);  // a division would take longer than the rest
    for (std::int64_t i = 0; i < updates; ++i)
      groups[i] = static_cast<std::int64_t>(static_cast<double>(indices.offsets[i]) * scale + 0.25);
  } else {
    indices.find_last_duplicates(groups);
  }
  const std::int64_t group_count = by_slot ? slots : updates;
  const Scratch<std::int64_t> tally(group_count);
  std::fill_n(tally.data(), group_count, 0);
  std::int64_t most = 0;
  for (std::int64_t i = 0; i < updates; ++i) most = std::max(most, ++tally[groups[i]]);
  if (most <= thresholds.longest_plain_segment) return;

  for (std::int64_t group = 0; group < group_count; ++group) {
    const bool is_long = tally[group] > thresholds.longest_plain_segment;
    if (is_long) long_updates_ += tally[group];
    tally[group] = is_long ? count_++ : -1;
  }
  offsets_.emplace(count_);
  for (std::int64_t i = 0; i < updates; ++i) {
    segment_of_[i] = tally[groups[i]];
    if (segment_of_[i] >= 0) (*offsets_)[segment_of_[i]] = indices.offsets[i];
  }
  totals_.emplace(outer * count_ * inner * 2 * size_of(out.dtype));
}

// Calls body(totals of one slot, its elements in `out`).
template <class Body>
void LongSegments::for_each_slot(const Body& body) const {
  visit_wide_float(out_.dtype, [&]<class T>() {
    static_assert(sizeof(LongSum<T>) == 2 * sizeof(T));
    for (std::int64_t i = 0; i < outer_ * count_; ++i) {
      body(reinterpret_cast<LongSum<T>*>(totals_->data()) + i * inner_,
           out_.as<T>() + i / count_ * (out_.size / outer_) + (*offsets_)[i % count_]);
    }
  });
}

// Each thread owns a range of the totals, so the order of their terms is that of the indices.
void LongSegments::add_up(const View& updates) const {
  if (count_ == 0) return;
  for_each_slot([&](auto* totals, const auto* elements) {
    for (std::int64_t j = 0; j < inner_; ++j) totals[j] = {elements[j]};
  });
  visit_wide_float(out_.dtype, [&]<class T>() {
    parallel_for(
        outer_ * count_, outer_ * long_updates_ * inner_, [&](std::int64_t first, std::int64_t last) {
          const std::int64_t inner = inner_;
          for (std::int64_t o = first / count_; o * count_ < last; ++o) {
            const std::int64_t low = std::max<std::int64_t>(first - o * count_, 0);
            const std::int64_t high = last - o * count_;
            for (std::int64_t i = 0; i < indices_.count; ++i) {
              if (segment_of_[i] < low || segment_of_[i] >= high) continue;
              auto* __restrict totals =
                  reinterpret_cast<LongSum<T>*>(totals_->data()) + (o * count_ + segment_of_[i]) * inner;
              const T* __restrict terms = updates.as<T>() + (o * indices_.count + i) * inner;
              for (std::int64_t j = 0; j < inner; ++j) totals[j].add(terms[j]);
            }
          }
        });
  });
}

void LongSegments::write() const {
  for_each_slot([&]<class T>(const LongSum<T>* totals, T* elements) {
    for (std::int64_t j = 0; j < inner_; ++j) elements[j] = static_cast<T>(totals[j].value());
  });
}

}  // namespace tape::detail::cpu
