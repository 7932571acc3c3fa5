// What attention does to a tile of scores between its products. A row stays in the first-level cache.
#include <algorithm>

#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T>
class ScoreRows {
 public:
  [[gnu::flatten]] static void weigh(const ScoreTile& tile, void* results, std::int64_t width) {
    for (std::int64_t i = 0; i < tile.rows; ++i) {
      T* row = static_cast<T*>(tile.scores) + i * tile.leading;
      T* note = static_cast<T*>(tile.notes) + 2 * i;
      const std::int64_t seen = seen_by(tile, i);
      // Until a row has met a key, its sum is 0 and its reference means nothing.
      const T highest = std::max(adjust(tile, i, row, seen), note[1] == 0 ? hidden : note[0]);
      const T reference = highest == hidden ? 0 : highest;
      V sums{};
      Math::for_each(0, seen, [&](std::int64_t j, std::int64_t n) {
        const V term = first_of(Math::exp(first_of(Math::load(row + j, n) - reference, n, 0)), n, 0);
        Math::store(row + j, term, n);
        sums += term;
      });
      const T earlier = note[1] == 0 ? 0 : note[1] * Math::exp(Math::all(note[0] - reference))[0];
      note[0] = reference;
      note[1] = earlier + Math::fold_lanes(sums, std::plus());
      const T inverse = note[1] == 0 ? 0 : 1 / note[1];
      scale(row, seen, inverse);
      std::fill(row + seen, row + tile.columns, T{0});
      T* result = static_cast<T*>(results) + i * width;
      if (earlier == 0 && tile.zeros_absorb) {
        std::fill_n(result, width, T{0});
      } else {
        scale(result, width, earlier * inverse);
      }
    }
  }

  [[gnu::flatten]] static void pull_back(const ScoreTile& tile, void* slopes, const void* means) {
    for (std::int64_t i = 0; i < tile.rows; ++i) {
      T* row = static_cast<T*>(tile.scores) + i * tile.leading;
      const T* note = static_cast<const T*>(tile.notes) + 2 * i;
      const std::int64_t seen = seen_by(tile, i);
      if (tile.bias.data != nullptr || tile.mask.data != nullptr) adjust(tile, i, row, seen);
      Math::for_each(
          0, seen, [=, reference = note[0], inverse = 1 / note[1]](std::int64_t j, std::int64_t n) {
            const V score = Math::load(row + j, n);
            Math::store(row + j, score == hidden ? V{} : Math::exp(score - reference) * inverse, n);
          });
      std::fill(row + seen, row + tile.columns, T{0});
      if (slopes == nullptr) continue;
      T* slope = static_cast<T*>(slopes) + i * tile.leading;
      Math::for_each(0, seen, [=, mean = static_cast<const T*>(means)[i]](std::int64_t j, std::int64_t n) {
        const V excess = Math::load(slope + j, n) - mean;
        Math::store(slope + j, FloatFunctions<Math>::chain(excess, Math::load(row + j, n)), n);
      });
      std::fill(slope + seen, slope + tile.columns, T{0});
    }
  }

 private:
  using Math = VectorMath<T>;
  using V = typename Math::Value;
  static constexpr T hidden = -Math::infinity;

  static std::int64_t seen_by(const ScoreTile& tile, std::int64_t row) {
    return std::clamp<std::int64_t>(tile.visible + row, 0, tile.columns);
  }
  static V first_of(V x, std::int64_t count, T others) {
    return count == Math::lanes ? x : Math::first_lanes(count) ? x : Math::all(others);
  }
  static void scale(T* row, std::int64_t count, T factor) {
    Math::for_each(0, count, [=](std::int64_t j, std::int64_t n) {
      Math::store(row + j, Math::load(row + j, n) * factor, n);
    });
  }

  template <class Stored, class Element = Stored>
  static auto lanes_of(const Block& block, std::int64_t row, std::int64_t column, std::int64_t count) {
    const std::byte* first = block.data + row * block.row_step + column * block.column_step;
    typename Register<Stored, Math::lanes * sizeof(Stored)>::Type lanes{};
    if (count == Math::lanes && block.column_step == sizeof(Stored)) {
      std::memcpy(&lanes, first, sizeof lanes);
    } else {
      for (int i = 0; i < count; ++i)
        lanes[i] = *reinterpret_cast<const Stored*>(first + i * block.column_step);
    }
    return __builtin_convertvector(lanes, typename Register<Element>::Type);
  }

  // Applies the bias and the mask. It gives the highest score that is not NaN.
  static T adjust(const ScoreTile tile, std::int64_t i, T* row, std::int64_t seen) {
    V highest = Math::all(hidden);
    const auto higher = [](V a, V b) { return a > b ? a : b; };
    Math::for_each(0, seen, [&](std::int64_t j, std::int64_t n) {
      V score = Math::load(row + j, n);
      if (tile.bias.data != nullptr) score += lanes_of<T>(tile.bias, i, j, n);
      if (tile.mask.data != nullptr)
        score =
            lanes_of<std::uint8_t, typename Math::Bits>(tile.mask, i, j, n) != 0 ? score : Math::all(hidden);
      Math::store(row + j, score, n);
      highest = higher(first_of(score, n, hidden), highest);
    });
    return Math::fold_lanes(highest, higher);
  }
};

}  // namespace

const AttentionLoops& find_attention_loops(DType dtype) {
  static constexpr AttentionLoops single{ScoreRows<float>::weigh, ScoreRows<float>::pull_back};
  static constexpr AttentionLoops twice{ScoreRows<double>::weigh, ScoreRows<double>::pull_back};
  return dtype == DType::float32 ? single : twice;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
