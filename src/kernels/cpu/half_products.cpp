#include "kernels/cpu/half_products.h"

#include <algorithm>
#include <bit>

#include "kernels/common/widening.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu {
namespace {

// Layers pass on the gradient of a bfloat16 result in float32, where rounding it again loses nothing.
bool is_widened_bfloat16(const View& x) {
  if (!x.dense && !with_matrices_transposed(x).dense) return false;
  constexpr std::int64_t run = 1024;
  for (std::int64_t first = 0; first < x.size; first += run) {
    std::uint32_t bits = 0;
    for (std::int64_t i = first; i < std::min(first + run, x.size); ++i)
      bits |= std::bit_cast<std::uint32_t>(x.as<float>()[i]);
    if ((bits & 0xffff) != 0) return false;
  }
  return true;
}

// `uses` says how many multiplications each element of that factor takes part in.
bool suit_bfloat16(const View& a, std::int64_t uses_of_a, const View& b, std::int64_t uses_of_b,
                   Precision precision) {
  const bool rounds = precision == Precision::bfloat16;
  if ((!rounds && a.dtype != DType::bfloat16 && b.dtype != DType::bfloat16) || !onednn_has_bfloat16())
    return false;
  const auto suits = [&](const View& x, std::int64_t uses) {
    return x.dtype == DType::bfloat16 ||
           (x.dtype == DType::float32 && uses >= thresholds.least_uses_of_rounded_factor &&
            (rounds || is_widened_bfloat16(x)));
  };
  return suits(a, uses_of_a) && suits(b, uses_of_b);
}

bool is_worth_a_primitive(std::int64_t results, std::int64_t terms) {
  return results >= thresholds.least_bfloat16_product / terms;
}

}  // namespace

bool CpuBackend::gains_from(Precision precision) {
  return precision == Precision::bfloat16 && onednn_has_bfloat16();
}

bool multiplied_in_bfloat16(Backend& backend, const View& a, const View& b, const View& out,
                            Precision precision) {
  const std::int64_t m = out.shape[-2];
  const std::int64_t n = out.shape[-1];
  // A vector's product waits for memory, and ours needs no primitive.
  if (std::min({m, n, a.shape[-1]}) == 1 || !is_worth_a_primitive(m * n, a.shape[-1]) ||
      !suit_bfloat16(a, n, b, m, precision))
    return false;
  const ConvertedMatrix left(a, DType::bfloat16), right(b, DType::bfloat16);
  if (out.dtype == DType::float32) {
    multiply_batches(*left, *right, out);
  } else {
    multiply_widened(backend, {thresholds.most_widened_elements, true, true}, *left, *right, out);
  }
  return true;
}

// oneDNN's kernels are tried only on whole registers of channels, in one group.
bool convolves_in_bfloat16(const View& first, const View& second, const View& filter, std::int64_t pixels,
                           Precision precision) {
  const Shape& hwio = filter.shape;
  if (hwio[2] % 16 != 0 || hwio[3] % 16 != 0) return false;
  // They lay the whole filter out anew. A few pixels would not repay that, and a large one comes in blocks.
  if (pixels < thresholds.least_uses_of_rounded_factor ||
      (is_half(filter.dtype) && filter.size > thresholds.most_widened_elements))
    return false;
  const std::int64_t uses = std::min(pixels, extent_product(hwio, 0, 2) * std::min(hwio[2], hwio[3]));
  return is_worth_a_primitive(pixels, filter.size) && suit_bfloat16(first, uses, second, uses, precision);
}

void bfloat16_gemm(const Gemm& product) {
  if (onednn_bfloat16_gemm(product, available_threads())) return;
  const MatrixOperand& a = product.a;
  const View left({{product.m, product.k}, product.a_dtype}, const_cast<std::byte*>(a.data),
                  {a.transposed ? 1 : a.leading, a.transposed ? a.leading : 1});
  const Tensor wide = copy_of(left, product.dtype);
  Gemm own = product;
  own.a = {impl_of(wide).data, product.k, false};
  own.a_dtype = product.dtype;
  gemm(own);
}

void multiply_halves(Backend& backend, const View& a, const View& b, const View& out) {
  const std::int64_t most = thresholds.most_widened_elements;
  const auto matrix_size = [](const View& x) { return x.shape[-2] * x.shape[-1]; };
  if (matrix_size(a) + matrix_size(b) <= thresholds.most_tiny_product_elements)
    return multiply_widened(backend, {most}, a, b, out);
  // A narrow b would not fill the registers, and one that a batch shares is better widened once.
  const bool is_shared = out.size / matrix_size(out) > b.size / matrix_size(b);
  const bool spares_b = std::min(b.shape[-2], b.shape[-1]) >= 2 * thresholds.shortest_vector_slice &&
                        (!is_shared || b.size > most);
  if (spares_b && !is_half(a.dtype) && !is_half(out.dtype)) return multiply_batches(a, b, out);
  // The transpose of the product reads a in place, and costs a copy of the result.
  if (is_half(a.dtype) && a.size / 4 > b.size + out.size) {
    return multiply_widened(backend, {.most_elements = most, .spares_b = true}, with_matrices_transposed(b),
                            with_matrices_transposed(a), with_matrices_transposed(out));
  }
  multiply_widened(backend, {.most_elements = most, .spares_b = spares_b}, a, b, out);
}

}  // namespace tape::detail::cpu
