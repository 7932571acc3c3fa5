// The seam between the ops of <tape/linalg.h> and devices. It stands apart from Backend, so that a program
// which factors nothing neither compiles nor links it.
#pragma once

#include "tape/core/view.h"

namespace tape::detail {

// What becomes of a matrix that is not positive definite, or has a pivot of 0.
enum class OnFailure : std::uint8_t { raise, give_nan, go_on };

// Kernels on the last two axes, in float32 or float64. Inputs may be strided, and outputs are dense. Neither
// is empty, except for a determinant's factors. A matrix that holds NaN or infinity is factored into NaN,
// which is no failure.
class LinearAlgebra : Pinned {
 public:
  // Of (a + a^T) / 2, as is eigh.
  virtual void cholesky(const View& a, OnFailure on_failure, const View& lower) = 0;
  // With partial pivoting. `pivots` is int32 [..., 1, n], and only the same device knows either's format.
  virtual void lu(const View& a, OnFailure on_failure, const View& factors, const View& pivots) = 0;
  // One output is the determinant. Two are its sign and the log of its size.
  virtual void determinant(const View& factors, const View& pivots, Views out) = 0;

  // In these two, the inputs' batches broadcast to x's.
  virtual void solve_factored(const View& factors, const View& pivots, bool transposed, const View& b,
                              const View& x) = 0;
  virtual void solve_triangular(const View& a, bool upper, bool checks, const View& b, const View& x) = 0;

  virtual void qr(const View& a, const View& q, const View& r) = 0;
  virtual void eigh(const View& a, const View& values, const View& vectors) = 0;
  virtual void svd(const View& a, const View& u, const View& s, const View& vt) = 0;

 protected:
  ~LinearAlgebra() = default;
};

LinearAlgebra& linear_algebra_for(Device device);

inline Shape batch_shape(const TensorSpec& matrices) {
  return dims_of(matrices.shape, 0, matrices.rank() - 2);
}

}  // namespace tape::detail
