// A word holds a position, and above it the leading bits in which the keys differ. A few passes sort the
// words by the first of those bits, and the rare runs that tie in them are sorted again by the next ones.
#include "kernels/cpu/radix_sort.h"

#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "kernels/cpu/parallel.h"
#include "tape/core/allocator.h"
#include "tape/core/layout.h"

namespace tape::detail::cpu {
namespace {

class KeySorter {
 public:
  KeySorter(const std::uint64_t* keys, std::int64_t count, int dull_bits)
      : keys_(keys),
        dull_bits_(dull_bits),
        position_bits_(std::bit_width(static_cast<std::uint64_t>(count))) {}

  // `order` holds ascending positions.
  void sort(std::uint64_t* order, std::int64_t count, std::uint64_t* spare) const {
    if (count <= thresholds.most_counted_keys) return sort_by_counting(order, count);
    const auto [least, most] = range_of(order, count);
    const int range_bits = std::bit_width(most - least);
    if (range_bits == 0) return;
    const int widest_digit = count < thresholds.least_wide_digit_keys ? 8 : 11;
    // With eight times as many values as keys, few of them tie.
    const int wanted_bits =
        static_cast<int>(std::bit_width(static_cast<std::uint64_t>(8 * count))) + dull_bits_;
    const int passes = static_cast<int>(divide_up(std::min(range_bits, wanted_bits), widest_digit));
    const int bits = std::min({range_bits, passes * widest_digit, 64 - position_bits_});
    const int digit_bits = (bits + passes - 1) / passes;
    const int held_bits = std::min(range_bits, 64 - position_bits_);
    const int unsorted_bits = position_bits_ + held_bits - bits;

    // An odd count of passes starts in the spare room, so that the last ends in `order`.
    std::uint64_t* from = passes % 2 == 0 ? order : spare;
    std::uint64_t* to = passes % 2 == 0 ? spare : order;
    parallel_for(count, 2 * count, [=, base = least, *this](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i)
        from[i] = (((keys_[order[i]] - base) >> (range_bits - held_bits)) << position_bits_) | order[i];
    });
    for (int pass = 0; pass < passes; ++pass, std::swap(from, to))
      distribute(from, count, unsorted_bits + pass * digit_bits, digit_bits, to);

    settle_ties(order, count, unsorted_bits, bits < range_bits, spare);
  }

 private:
  struct Range {
    std::uint64_t least = UINT64_MAX, most = 0;
  };
  Range range_of(const std::uint64_t* order, std::int64_t count) const {
    const std::int64_t parts = parallel_parts(count, 2 * count);
    SmallVector<Range, 4> ranges(parts);
    parallel_for(parts, 2 * count, [&](std::int64_t first, std::int64_t last) {
      Range own;
      for (std::int64_t i = part_start(count, parts, first), end = part_start(count, parts, last); i < end;
           ++i)
        own = {std::min(own.least, keys_[order[i]]), std::max(own.most, keys_[order[i]])};
      ranges[first] = own;
    });
    Range whole;
    for (const Range& own : ranges)
      whole = {std::min(whole.least, own.least), std::max(whole.most, own.most)};
    return whole;
  }

  // Turns sorted words into positions. Threads take whole runs.
  void settle_ties(std::uint64_t* words, std::int64_t count, int unsorted_bits, bool has_more_bits,
                   std::uint64_t* spare) const {
    const std::uint64_t positions = (std::uint64_t{1} << position_bits_) - 1;
    const std::uint64_t unsorted = (std::uint64_t{1} << unsorted_bits) - 1;
    const std::int64_t parts = parallel_parts(count, 2 * count);
    SmallVector<std::int64_t, 4> starts(parts + 1);
    for (std::int64_t part = 1; part <= parts; ++part)
      starts[part] =
          std::upper_bound(words, words + count, words[part_start(count, parts, part) - 1] | unsorted) -
          words;
    parallel_for(parts, 2 * count,
                 [&, words, positions, unsorted](std::int64_t first_part, std::int64_t last_part) {
                   const std::int64_t end = starts[last_part];
                   for (std::int64_t first = starts[first_part], last = first; first < end; first = last) {
                     const std::uint64_t head = words[last++];
                     while (has_more_bits && last < end && (words[last] ^ head) <= unsorted) ++last;
                     const std::uint64_t tail = words[last - 1];
                     // Most runs are one word, or two whose other bits tell their order.
                     if (last - first == 1 || (last - first == 2 && (head ^ tail) > positions)) {
                       words[first] = std::min(head, tail) & positions;
                       words[last - 1] = std::max(head, tail) & positions;
                     } else {
                       for (std::int64_t i = first; i < last; ++i) words[i] &= positions;
                       sort(words + first, last - first, spare + first);
                     }
                   }
                 });
  }

  // It has no branch to mispredict.
  void sort_by_counting(std::uint64_t* order, std::int64_t count) const {
    std::array<std::uint64_t, usual_thresholds.most_counted_keys> keys, positions;
    for (std::int64_t i = 0; i < count; ++i) {
      positions[i] = order[i];
      keys[i] = keys_[order[i]];
    }
    std::array<std::int64_t, usual_thresholds.most_counted_keys> ranks;
    for (std::int64_t i = 0; i < count; ++i) {
      std::int64_t rank = i;
      for (std::int64_t j = 0; j < i; ++j) {
        const auto overtakes = static_cast<std::int64_t>(keys[i] < keys[j]);
        ranks[j] += overtakes;
        rank -= overtakes;
      }
      ranks[i] = rank;
    }
    for (std::int64_t i = 0; i < count; ++i) order[ranks[i]] = positions[i];
  }

  // One stable pass. Each thread's share of a digit's words goes after that of the thread before it.
  static void distribute(const std::uint64_t* from, std::int64_t count, int shift, int digit_bits,
                         std::uint64_t* to) {
    const std::int64_t digits = std::int64_t{1} << digit_bits;
    const std::int64_t parts = parallel_parts(count, 2 * count);
    const Scratch<std::int64_t> places(parts * digits);
    const auto each_word = [&](auto body) {
      parallel_for(parts, 2 * count, [&](std::int64_t first, std::int64_t last) {
        for (std::int64_t part = first; part < last; ++part) {
          std::int64_t* own = places.data() + part * digits;
          const std::uint64_t* end = from + part_start(count, parts, part + 1);
          const std::uint64_t mask = digits - 1;
          const int low = shift;
          for (const std::uint64_t* word = from + part_start(count, parts, part); word < end; ++word)
            body(*word, own[(*word >> low) & mask]);
        }
      });
    };
    std::fill_n(places.data(), parts * digits, 0);
    each_word([](std::uint64_t /*word*/, std::int64_t& tally) { ++tally; });
    for (std::int64_t digit = 0, next = 0; digit < digits; ++digit) {
      for (std::int64_t part = 0; part < parts; ++part) {
        const std::int64_t tally = std::exchange(places[part * digits + digit], next);
        next += tally;
      }
    }
    each_word([to](std::uint64_t word, std::int64_t& place) { to[place++] = word; });
  }

  const std::uint64_t* keys_;
  int dull_bits_;
  int position_bits_;
};

}  // namespace

void order_by_keys(const std::uint64_t* keys, std::int64_t count, int dull_bits, std::uint64_t* order,
                   std::uint64_t* spare) {
  parallel_for(count, count, [=](std::int64_t first, std::int64_t last) {
    std::iota(order + first, order + last, static_cast<std::uint64_t>(first));
  });
  KeySorter(keys, count, dull_bits).sort(order, count, spare);
}

}  // namespace tape::detail::cpu
