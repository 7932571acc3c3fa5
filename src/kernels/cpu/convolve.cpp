#include <algorithm>

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

// In multiplications. Below the first, making a oneDNN primitive would cost more than it could ever save.
constexpr double least_onednn_convolution = 1 << 12;
constexpr double least_threaded_convolution = 1 << 19;

void convolve_dense(const ConvProblem& problem) {
  const double multiplications = static_cast<double>(extent_product(problem.result.shape, 0, 3)) *
                                 static_cast<double>(problem.filter.size);
  const int threads = multiplications >= least_threaded_convolution ? available_threads() : 1;
  const bool suits_onednn =
      problem.image.dtype == DType::float32 && multiplications >= least_onednn_convolution;
  if (!suits_onednn || !onednn_convolve(problem, threads)) convolve_by_patches(problem);
}

}  // namespace

void CpuBackend::convolve(ConvPart wanted, const Window& window, const View& image, const View& filter,
                          const View& result) {
  const std::array parts = {&image, &filter, &result};
  const View& out = *parts[static_cast<std::size_t>(wanted)];
  if (image.size == 0 || filter.size == 0 || result.size == 0)
    return static_cast<void>(std::fill_n(out.data, out.bytes(), std::byte{0}));

  const DType dtype = compute_dtype(out.dtype);
  const Tensor widened = dtype != out.dtype ? detail::allocate(out.with(dtype)) : Tensor();
  const auto dense = [&](ConvPart part) {
    const View& given = *parts[static_cast<std::size_t>(part)];
    return DenseInput(part == wanted && widened.defined() ? impl_of(widened) : given, dtype);
  };
  convolve_dense(
      {wanted, window, *dense(ConvPart::image), *dense(ConvPart::filter), *dense(ConvPart::result)});
  if (widened.defined()) copy(impl_of(widened), out);
}

}  // namespace tape::detail::cpu
