// Matrices for the tests of <tape/linalg.h>, and what their factors must satisfy.
#pragma once

#include <tape/linalg.h>

#include "ops/layouts.h"
#include "ops/op_case.h"

namespace tape::testing {

inline Tensor flipped(const Tensor& a) { return einsum("...ij->...ji", {a}); }
inline Tensor gram_of(const Tensor& a) { return matmul(flipped(a), a); }

inline double rounding_unit_of(DType dtype) { return dtype == DType::float32 ? 0x1p-23 : 0x1p-52; }

// Within so many units of the rounding of the largest expected element.
inline Verdict within_units(const Tensor& actual, const Tensor& expected, double units) {
  if (actual.shape() != expected.shape()) return {"the shapes differ"};
  const Tensor exact = cast(expected, DType::float64);
  const auto error = max(abs(cast(actual, DType::float64) - exact)).item<double>();
  const double unit = rounding_unit_of(actual.dtype()) * max(abs(exact)).item<double>();
  return error <= units * unit ? Verdict{} : Verdict{"off by " + std::to_string(error / unit) + " units"};
}

inline double units_for(const Tensor& a) {
  return 16 + 3 * static_cast<double>(std::max(a.dim(-2), a.dim(-1)));
}

inline Verdict has_orthonormal_columns(const Tensor& q) {
  const Tensor gram = gram_of(q);
  return within_units(gram, broadcast_to(eye(q.dim(-1), q.dtype()), gram.shape()), units_for(q));
}

inline void check_qr(const Tensor& a) {
  const auto [q, r] = linalg::qr(a);
  CHECK(within_units(matmul(q, r), a, units_for(a)));
  CHECK(has_orthonormal_columns(q));
  CHECK(same(r, triu(r)));
  CHECK(all(linalg::diagonal(slice(r, -1, 0, r.dim(-2))) >= 0).item<bool>());
}

inline void check_eigh(const Tensor& a) {
  const auto [values, vectors] = linalg::eigh(a);
  CHECK(within_units(matmul(vectors * expand_dims(values, -2), flipped(vectors)), a / 2 + flipped(a) / 2,
                     2 * units_for(a)));
  CHECK(has_orthonormal_columns(vectors));
  CHECK(same(values, sort(values)));
}

inline void check_svd(const Tensor& a) {
  const auto [u, s, vt] = linalg::svd(a);
  CHECK(within_units(matmul(u * expand_dims(s, -2), vt), a, 2 * units_for(a)));
  CHECK(has_orthonormal_columns(u));
  CHECK(has_orthonormal_columns(flipped(vt)));
  CHECK(same(s, flip(sort(abs(s)), -1)));
}

}  // namespace tape::testing
