#pragma once

#include <array>
#include <cstdint>

namespace tape::detail {

// A generator's position.
struct RngState {
  std::uint64_t key;
  std::uint64_t draws;
};

// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). A word is the low half of a 64-bit number, or of each
// in a vector of them. `product` multiplies two words without loss.
template <class Wide, class Product>
constexpr auto philox_rounds(RngState state, Wide block, Product product) {
  struct Words {
    Wide at[4];
    constexpr Wide operator[](int i) const { return at[i]; }
  };
  Words words = {{block, block >> 32, Wide{} + state.draws, Wide{} + (state.draws >> 32)}};
  std::uint64_t key_low = state.key;
  std::uint64_t key_high = state.key >> 32;
  for (int round = 0; round < 10; ++round, key_low += 0x9E3779B9, key_high += 0xBB67AE85) {
    const Wide first = product(0xD2511F53, words[0]);
    const Wide second = product(0xCD9E8D57, words[2]);
    words = {{(second >> 32) ^ (words[1] ^ key_low), second, (first >> 32) ^ (words[3] ^ key_high), first}};
  }
  return words;
}

// 128 random bits for block `block` of one draw.
constexpr std::array<std::uint32_t, 4> philox(RngState state, std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto words = philox_rounds(
      state, block, [=](std::uint32_t factor, std::uint64_t x) { return std::uint64_t{factor} * low(x); });
  return {low(words[0]), low(words[1]), low(words[2]), low(words[3])};
}

constexpr std::uint64_t join_words(std::uint32_t high, std::uint32_t low) {
  return (std::uint64_t{high} << 32) | low;
}

}  // namespace tape::detail
