#pragma once

#include <cstdint>

namespace tape::detail::cpu {

// Writes the positions of `keys` in ascending order, and of equal keys in their own. `spare` is as long.
// `dull_bits` is a guess of how many leading bits tell little, as those of an exponent do.
void order_by_keys(const std::uint64_t* keys, std::int64_t count, int dull_bits, std::uint64_t* order,
                   std::uint64_t* spare);

}  // namespace tape::detail::cpu
