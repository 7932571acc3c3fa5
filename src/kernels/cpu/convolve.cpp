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

void convolve_on_threads(const ConvProblem& problem, int threads) {
  if (!onednn_convolve(problem, threads)) convolve_by_patches(problem);
}

// Each of our own threads takes a share of the images, because unlike oneDNN's they give way on a busy host.
void convolve_in_shares(Backend& backend, const ConvProblem& problem, std::int64_t shares) {
  const View& filter = problem.filter;
  const bool summed = problem.wanted == ConvPart::filter;
  const Tensor terms = summed ? allocate(filter.with(joined({shares}, dims_of(filter.shape)))) : Tensor();
  const std::int64_t batch = problem.image.shape[0];
  parallel_for(shares, shares * least_parallel_work, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t share = first; share < last; ++share) {
      const std::int64_t start = part_start(batch, shares, share);
      const std::int64_t count = part_start(batch, shares, share + 1) - start;
      const View own_filter = summed ? impl_of(terms).sliced(0, share, 1).without_axis(0) : filter;
      convolve_on_threads({problem.wanted, problem.window, problem.image.sliced(0, start, count), own_filter,
                           problem.result.sliced(0, start, count)},
                          1);
    }
  });
  if (summed) backend.reduce(Reduction::sum, impl_of(terms), AxisSet(0, terms.shape()), filter);
}

void convolve_dense(Backend& backend, const ConvProblem& problem) {
  const double multiplications = static_cast<double>(extent_product(problem.result.shape, 0, 3)) *
                                 static_cast<double>(problem.filter.size);
  if (problem.image.dtype != DType::float32 || multiplications < least_onednn_convolution || !onednn_in_use())
    return convolve_by_patches(problem);
  const int threads = multiplications >= least_threaded_convolution ? available_threads() : 1;
  // Every share handles the whole filter, so that must be small beside the images.
  const std::int64_t batch = problem.image.shape[0];
  const bool shares_evenly = batch % threads == 0 || batch >= 8 * threads;
  if (threads > 1 && shares_evenly && threads * problem.filter.size <= problem.result.size)
    return convolve_in_shares(backend, problem, threads);
  convolve_on_threads(problem, threads);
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
      *this, {wanted, window, *dense(ConvPart::image), *dense(ConvPart::filter), *dense(ConvPart::result)});
  if (widened.defined()) copy(impl_of(widened), out);
}

}  // namespace tape::detail::cpu
