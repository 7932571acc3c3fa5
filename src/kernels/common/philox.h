#pragma once

#include <array>
#include <cstdint>

namespace tape::detail {

// A generator's position.
struct RngState {
  std::uint64_t key;
  std::uint64_t draws;
};

// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits for block `block` of one draw.
constexpr std::array<std::uint32_t, 4> philox(RngState state, std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto high = [](std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); };
  std::array<std::uint32_t, 4> words = {low(block), high(block), low(state.draws), high(state.draws)};
  std::uint32_t key_low = low(state.key);
  std::uint32_t key_high = high(state.key);
  for (int round = 0; round < 10; ++round, key_low += 0x9E3779B9, key_high += 0xBB67AE85) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * words[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * words[2];
    words = {high(second) ^ words[1] ^ key_low, low(second), high(first) ^ words[3] ^ key_high, low(first)};
  }
  return words;
}

constexpr std::uint64_t join_words(std::uint32_t high, std::uint32_t low) {
  return (std::uint64_t{high} << 32) | low;
}

}  // namespace tape::detail
