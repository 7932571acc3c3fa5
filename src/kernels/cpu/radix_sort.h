#pragma once

#include <cstdint>

namespace tape::detail::cpu {

// Writes the positions of `keys` in ascending order, and of equal keys in their own. `spare` is as long.
void order_by_keys(const std::uint64_t* keys, std::int64_t count, std::uint64_t* order, std::uint64_t* spare);

}  // namespace tape::detail::cpu
