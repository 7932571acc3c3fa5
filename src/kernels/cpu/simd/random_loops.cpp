// Random words are made a few blocks at a time, so that Philox's rounds and the samplers both vectorise.
#include <algorithm>

#include "kernels/common/samplers.h"
#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

constexpr std::int64_t blocks_at_once = 32;

// Each of the four words, for neighbouring blocks.
struct WordColumns {
  std::array<std::array<std::uint32_t, blocks_at_once>, 4> words;

  RandomWords operator[](std::int64_t i) const {
    return {words[0][i], words[1][i], words[2][i], words[3][i]};
  }
};

// A lane of 64 bits for each word, as the wide product needs.
using PhiloxLanes = Register<std::uint64_t>::Type;
constexpr int philox_lanes = register_bytes / 8;

// Each round waits for the last, so two registers take them together.
struct PhiloxPair {
  PhiloxLanes low, high;

  PhiloxPair operator+(std::uint64_t x) const { return {low + x, high + x}; }
  PhiloxPair operator>>(int bits) const { return {low >> bits, high >> bits}; }
  PhiloxPair operator^(std::uint64_t x) const { return {low ^ x, high ^ x}; }
  PhiloxPair operator^(const PhiloxPair& x) const { return {low ^ x.low, high ^ x.high}; }
};

PhiloxLanes word_products(std::uint32_t factor, PhiloxLanes x) {
#ifdef TAPE_WIDE_REGISTERS
  return reinterpret_cast<PhiloxLanes>(
      _mm512_mul_epu32(reinterpret_cast<__m512i>(x), _mm512_set1_epi64(factor)));
#elif defined(__AVX2__)
  return reinterpret_cast<PhiloxLanes>(
      _mm256_mul_epu32(reinterpret_cast<__m256i>(x), _mm256_set1_epi64x(factor)));
#elif defined(__aarch64__)
  return reinterpret_cast<PhiloxLanes>(vmull_n_u32(vmovn_u64(reinterpret_cast<uint64x2_t>(x)), factor));
#else
  for (int lane = 0; lane < philox_lanes; ++lane) x[lane] = (x[lane] & UINT32_MAX) * factor;
  return x;
#endif
}

[[gnu::flatten, gnu::noinline]] void make_words(const RngState state, std::uint64_t first, std::int64_t count,
                                                WordColumns& columns) {
  const auto product = [](std::uint32_t factor, const PhiloxPair& x) {
    return PhiloxPair{word_products(factor, x.low), word_products(factor, x.high)};
  };
  using Words = Register<std::uint32_t>::Type;
  const auto low_words = []<int... i>(const PhiloxPair& x, std::integer_sequence<int, i...>) {
    return __builtin_shufflevector(reinterpret_cast<Words>(x.low), reinterpret_cast<Words>(x.high),
                                   (2 * i)...);
  };
  PhiloxLanes ramp{};
  for (int lane = 0; lane < philox_lanes; ++lane) ramp[lane] = lane;
  for (std::int64_t i = 0; i < count; i += std::int64_t{2} * philox_lanes) {
    const auto made = philox_rounds(state, PhiloxPair{ramp, ramp + philox_lanes} + (first + i), product);
    for (int word = 0; word < 4; ++word) {
      const Words narrow = low_words(made[word], std::make_integer_sequence<int, 2 * philox_lanes>());
      std::memcpy(&columns.words[word][i], &narrow, sizeof narrow);
    }
  }
}

// The Box-Muller transform of each pair of fractions.
template <class Real>
[[gnu::flatten, gnu::noinline]] void make_normal(const WordColumns& columns, std::int64_t count, Real* out) {
  using Math = VectorMath<Real>;
  constexpr int per_block = RealSampler<Real>::per_block;
  for (int i = 0; i < per_block; i += 2) {
    std::array<Real, blocks_at_once> first, second;
    for (std::int64_t block = 0; block < count; ++block) {
      first[block] = RealSampler<Real>::fraction(columns[block], i);
      second[block] = RealSampler<Real>::fraction(columns[block], i + 1);
    }
    for (std::int64_t block = 0; block < count; block += Math::lanes) {
      const std::int64_t n = std::min<std::int64_t>(Math::lanes, count - block);
      const auto radius = Math::sqrt(-2 * Math::log(1 - Math::load(&first[block], n)));
      const auto angle = 2 * std::numbers::pi_v<Real> * Math::load(&second[block], n);
      Math::store(&first[block], radius * Math::cos(angle), Math::lanes);
      Math::store(&second[block], radius * Math::sin(angle), Math::lanes);
    }
    for (std::int64_t block = 0; block < count; ++block) {
      out[block * per_block + i] = first[block];
      out[block * per_block + i + 1] = second[block];
    }
  }
}

template <class Sampler>
void sample(const Sampler& sampler, bool is_normal, const WordColumns& columns, std::int64_t count,
            typename Sampler::Element* out) {
  using T = typename Sampler::Element;
  constexpr int per_block = Sampler::per_block;
  if constexpr (std::integral<T>) {
    for (std::int64_t block = 0; block < count; ++block) out[block] = sampler(columns[block])[0];
  } else if (is_normal) {
    std::array<typename Sampler::Real, blocks_at_once * per_block> reals;
    make_normal(columns, count, reals.data());
    for (std::int64_t i = 0; i < count * per_block; ++i) out[i] = convert<T>(reals[i]);
  } else {
    for (std::int64_t block = 0; block < count; ++block) {
      for (int i = 0; i < per_block; ++i)
        out[block * per_block + i] = sampler.uniform(Sampler::fraction(columns[block], i));
    }
  }
}

}  // namespace

void draw_elements(const Distribution& distribution, DType dtype, const RngState& state, std::int64_t first,
                   std::int64_t last, void* elements) {
  visit_sampler(distribution, dtype, [&]<class Sampler>(const Sampler& sampler) {
    constexpr std::int64_t most = blocks_at_once * Sampler::per_block;
    WordColumns columns;
    std::array<typename Sampler::Element, most> made;
    for (std::int64_t at = first; at < last; at += most) {
      const std::int64_t count = std::min(most, last - at);
      const std::int64_t blocks = divide_up(count, Sampler::per_block);
      make_words(state, at / Sampler::per_block, blocks, columns);
      sample(sampler, distribution.kind == Distribution::Kind::normal, columns, blocks, made.data());
      std::copy_n(made.begin(), count, static_cast<typename Sampler::Element*>(elements) + at);
    }
  });
}

}  // namespace tape::detail::cpu::TAPE_SIMD
