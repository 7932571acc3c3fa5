// Linear algebra on the last two axes, in float32 and float64, with the batches broadcast.
// docs/linalg.md is the reference.
#pragma once

#include <cstdint>

#include "tape/tape.h"

namespace tape::linalg {

struct Options {
  bool check = true;  ///< false gives NaN instead of a NumericsError, for samplers and line searches
};
enum class Triangle : std::uint8_t { lower, upper };

/// The lower factor of (a + a^T) / 2.
Tensor cholesky(Operand a, Options options = {});
/// Reads one triangle of a. Here and in the next two, b is a vector only if it has one axis.
Tensor solve_triangular(Operand a, Operand b, Triangle triangle = Triangle::lower);
Tensor solve(Operand a, Operand b, Options options = {});
/// The shortest x that minimises |a x - b|, at any shape and rank of a.
Tensor lstsq(Operand a, Operand b);
Tensor inverse(Operand a, Options options = {});

Tensor det(Operand a);
struct Slogdet {
  Tensor sign, log_abs;
};
Slogdet slogdet(Operand a);

struct Qr {
  Tensor q, r;
};
/// Reduced. The diagonal of r is not negative.
Qr qr(Operand a);
struct Eigh {
  Tensor values, vectors;
};
/// Of (a + a^T) / 2: ascending, with the vectors in columns.
Eigh eigh(Operand a);
struct Svd {
  Tensor u, s, vt;
};
/// Reduced, and descending.
Svd svd(Operand a);

/// The matrix exponential.
Tensor expm(Operand a);

// These take integers and 16-bit floats too.
Tensor diagonal(Operand a);  ///< [..., n, n] to [..., n]
Tensor diag(Operand v);      ///< [..., n] to [..., n, n]
Tensor trace(Operand a);
Tensor outer(Operand a, Operand b);  ///< [..., m] and [..., n] to [..., m, n]
Tensor cross(Operand a, Operand b);  ///< along the last axis

}  // namespace tape::linalg
