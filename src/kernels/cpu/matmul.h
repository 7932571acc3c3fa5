#pragma once

#include <optional>
#include <span>

#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

// The last two axes as a library can read them in place, if it can.
std::optional<MatrixOperand> as_matrix(const View& x);
// The work, as parallel_for counts it, of `outputs` sums of `k` products each.
std::int64_t product_work(std::int64_t outputs, std::int64_t k);
// One product, by the library and on the threads that suit it.
// It takes memory of its own only if `workspace` is too small.
void gemm(const Gemm& product, std::span<std::byte> workspace = {});
// What suffices at the present count of threads. Nothing, if the product takes other memory too.
std::optional<std::int64_t> gemm_workspace(const Gemm& product);
// Where a float product has left NaN, sums again without the terms that have a factor of 0.
void mend(const Gemm& product);
// Products of factors of one dtype, or of those that a Gemm may mix, into a dense result.
void multiply_batches(const View& a, const View& b, const View& out);

}  // namespace tape::detail::cpu
