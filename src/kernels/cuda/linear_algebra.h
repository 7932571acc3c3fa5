#pragma once

#include "kernels/cuda/queue.h"
#include "tape/core/linear_algebra.h"

namespace tape::detail::cuda {

// LU factors and pivots are LAPACK's: column-major, and counted from 1.
class CudaLinearAlgebra final : public LinearAlgebra {
 public:
  explicit CudaLinearAlgebra(Gpu& gpu) : gpu_(gpu) {}

  void cholesky(const View& a, OnFailure on_failure, const View& lower) override;
  void lu(const View& a, OnFailure on_failure, const View& factors, const View& pivots) override;
  void determinant(const View& factors, const View& pivots, Views out) override;
  void solve_factored(const View& factors, const View& pivots, bool transposed, const View& b,
                      const View& x) override;
  void solve_triangular(const View& a, bool upper, bool checks, const View& b, const View& x) override;
  void qr(const View& a, const View& q, const View& r) override;
  void eigh(const View& a, const View& values, const View& vectors) override;
  void svd(const View& a, const View& u, const View& s, const View& vt) override;

 private:
  Gpu& gpu_;
};

}  // namespace tape::detail::cuda
