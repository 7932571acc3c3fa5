// An application with its own Eigen. It instantiates what the kernels do, but with other vector flags, so the
// linker would mix the two up if they shared any symbol.
#include <tape/eigen.h>

#include <unsupported/Eigen/SpecialFunctions>

#include "embedding/host.h"

namespace {

template <class T>
void compare_with_eigen(tape::DType dtype) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;
  const auto close = [](const tape::Tensor& ours, const tape::Tensor& theirs) {
    return max(abs(ours - theirs)).item<double>() < 1e-4;
  };
  const Matrix a = Matrix::Random(37, 37);
  const Vector v = Vector::Random(37);
  const tape::Tensor x = tape::from_eigen(a);
  expect(close(matmul(x, x), tape::from_eigen(Matrix(a * a))), "products agree");
  expect(close(matmul(x, tape::from_eigen(v)), tape::from_eigen(Vector(a * v))),
         "products with a vector agree");

  const Eigen::Array<T, 32 / sizeof(T), 1> lanes = v.template head<32 / sizeof(T)>();
  expect(close(exp(tape::from_eigen(lanes)), tape::from_eigen(lanes.exp().eval())), "exponentials agree");
  expect(close(erf(tape::from_eigen(lanes)), tape::from_eigen(lanes.erf().eval())), "error functions agree");
  run_large_kernels(dtype);
}

[[gnu::noinline]] void compare_both_dtypes() {
  std::puts(tape::build_info().c_str());
  compare_with_eigen<float>(tape::DType::float32);
  compare_with_eigen<double>(tape::DType::float64);
}

}  // namespace

int main() {
#ifdef __AVX2__
  constexpr int skipped = 77;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return skipped;
#endif
  compare_both_dtypes();
}
