// Products and convolutions in which something has 16 bits, or may be rounded to them.
#pragma once

#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

// With the processor's bfloat16 instructions. False, with nothing written, if it has none, if the factors may
// not be rounded, or if that would not pay.
bool multiplied_in_bfloat16(Backend& backend, const View& a, const View& b, const View& out,
                            Precision precision);
// Whether to convolve these two inputs so. Each element of the filter meets `pixels` others.
bool convolves_in_bfloat16(const View& first, const View& second, const View& filter, std::int64_t pixels,
                           Precision precision);
// One product of two bfloat16 factors.
void bfloat16_gemm(const Gemm& product);

// With float32 arithmetic. The larger factor is widened only as it is laid out for the registers.
void multiply_halves(Backend& backend, const View& a, const View& b, const View& out);

}  // namespace tape::detail::cpu
