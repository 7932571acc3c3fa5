#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/common/element_ops.h"
#include "kernels/common/widening.h"
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/half_products.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

bool reaches(const ConvProblem& problem, std::int64_t multiplications) {
  return static_cast<double>(problem.pixels()) * static_cast<double>(problem.filter.size) >=
         static_cast<double>(multiplications);
}

// oneDNN keeps one running sum for each element. The filter's gradient is split before it gets there.
bool onednn_may_convolve(const ConvProblem& problem) {
  const std::int64_t channels = problem.wanted == ConvPart::image ? problem.filter.shape[3] / problem.groups()
                                                                  : problem.filter.shape[2];
  const bool sums_are_short =
      problem.wanted == ConvPart::filter ||
      extent_product(problem.filter.shape, 0, 2) * channels <= 8 * thresholds.longest_running_sum;
  return problem.image.dtype != DType::float64 && reaches(problem, thresholds.least_onednn_convolution) &&
         sums_are_short && onednn_in_use();
}

// For the image's gradient under strided windows that overlap, one thread of oneDNN 2.6 is no faster than our
// products, and with AVX-512 it is slower.
bool suits_patches(const ConvProblem& problem, int threads) {
  const auto overlaps = [](const WindowAxis& axis) { return axis.stride > 1 && axis.taps > axis.stride; };
  return threads == 1 && !problem.is_bfloat16() && problem.wanted == ConvPart::image &&
         problem.groups() == 1 && problem.result.shape[3] >= thresholds.least_patched_channels &&
         overlaps(problem.window.height) && overlaps(problem.window.width);
}

DenseInput computed(const View& x) { return {x, compute_dtype(x.dtype)}; }

void convolve_on_threads(Backend& backend, const ConvProblem& problem, int threads);

// The part of the filter's gradient that comes from positions [first, last) of one axis of the result.
void write_filter_part(Backend& backend, const ConvProblem& problem, int threads, int axis,
                       std::int64_t first, std::int64_t last, const View& part) {
  Window window = problem.window;
  WindowAxis batch;
  WindowAxis& along = axis == 0 ? batch : axis == 1 ? window.height : window.width;
  const std::int64_t start = along.start(first);
  const std::int64_t end = along.start(last - 1) + (along.taps - 1) * along.dilation + 1;
  along.before = std::max<std::int64_t>(-start, 0);
  along.after = std::max<std::int64_t>(end - problem.image.shape[axis], 0);
  const View image =
      problem.image.sliced(axis, start + along.before, end - start - along.before - along.after);
  const View result = problem.result.sliced(axis, first, last - first);
  convolve_on_threads(backend, {ConvPart::filter, window, *DenseInput(image), part, *DenseInput(result)},
                      threads);
}

// The filter's gradient is a sum over all pixels, so a long one is the sum of its halves.
void convolve_on_threads(Backend& backend, const ConvProblem& problem, int threads) {
  if (problem.wanted != ConvPart::filter || problem.pixels() <= thresholds.longest_running_sum) {
    if (suits_patches(problem, threads) || !onednn_may_convolve(problem) ||
        !onednn_convolve(problem, threads))
      convolve_by_patches({problem.wanted, problem.window, *computed(problem.image),
                           *computed(problem.filter), *computed(problem.result)});
    return;
  }
  int axis = 0;
  while (problem.result.shape[axis] == 1) ++axis;
  const std::int64_t extent = problem.result.shape[axis];
  write_filter_part(backend, problem, threads, axis, 0, extent / 2, problem.filter);
  const Tensor rest = allocate(problem.filter);
  write_filter_part(backend, problem, threads, axis, extent / 2, extent, impl_of(rest));
  backend.elementwise(ElementOp::add, std::array<const View*, 2>{&problem.filter, &impl_of(rest)},
                      problem.filter);
}

// Each of our own threads takes a share of the images, because unlike oneDNN's they give way on a busy host.
void convolve_in_shares(Backend& backend, const ConvProblem& problem, std::int64_t shares) {
  const View& filter = problem.filter;
  const bool summed = problem.wanted == ConvPart::filter;
  const Tensor terms = summed ? allocate(filter.with(joined({shares}, dims_of(filter.shape)))) : Tensor();
  const std::int64_t batch = problem.image.shape[0];
  parallel_for(shares, shares * thresholds.least_parallel_work, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t share = first; share < last; ++share) {
      const std::int64_t start = part_start(batch, shares, share);
      const std::int64_t count = part_start(batch, shares, share + 1) - start;
      const View own_filter = summed ? impl_of(terms).sliced(0, share, 1).without_axis(0) : filter;
      convolve_on_threads(backend,
                          {problem.wanted, problem.window, problem.image.sliced(0, start, count), own_filter,
                           problem.result.sliced(0, start, count)},
                          1);
    }
  });
  if (summed) backend.reduce(Reduction::sum, impl_of(terms), AxisSet(0, terms.shape()), filter);
}

void convolve_dense(Backend& backend, const ConvProblem& problem);

// oneDNN is slow on groups that do not fill a register, so neighbours are merged, with zeros between them. If
// a result is then not finite, a zero may be to blame, and this gives false.
bool convolved_with_merged_groups(Backend& backend, const ConvProblem& problem) {
  constexpr std::int64_t full = 8;
  const Shape& hwio = problem.filter.shape;
  const std::int64_t groups = problem.groups();
  const std::int64_t inputs = hwio[2];
  const std::int64_t outputs = hwio[3] / groups;
  const std::int64_t merged = full / std::gcd(full, std::gcd(inputs, outputs));
  if (merged == 1 || merged == full || groups % merged != 0 || !onednn_may_convolve(problem)) return false;

  const Tensor room = allocate(problem.filter.with(with_extent(hwio, 2, merged * inputs)));
  const View& wide = impl_of(room);
  const TensorSpec blocks = wide.with(Shape{hwio[0] * hwio[1], inputs, groups / merged, merged, outputs});
  const View own(blocks, problem.filter.data);
  const View diagonal(blocks, wide.data,
                      {merged * inputs * hwio[3], hwio[3], merged * outputs, inputs * hwio[3] + outputs, 1});
  if (problem.wanted != ConvPart::filter) {
    std::fill_n(wide.data, wide.bytes(), std::byte{0});
    backend.copy(own, diagonal);
  }
  convolve_dense(backend, {problem.wanted, problem.window, problem.image, wide, problem.result});
  if (problem.wanted == ConvPart::filter) {
    backend.copy(diagonal, own);
    return true;
  }
  const View& out = problem.wanted == ConvPart::image ? problem.image : problem.result;
  double total = 0;
  backend.reduce(Reduction::sum, out, AxisSet(Axes::all(), out.shape), View({{}, DType::float64}, &total));
  return std::isfinite(total);
}

void convolve_dense(Backend& backend, const ConvProblem& problem) {
  if (convolved_with_merged_groups(backend, problem)) return;
  const bool threaded =
      onednn_may_convolve(problem) && reaches(problem, thresholds.least_threaded_convolution);
  const int threads = threaded ? available_threads() : 1;
  // Every share handles the whole filter, so that must be small beside the images.
  const std::int64_t batch = problem.image.shape[0];
  const bool shares_evenly = batch % threads == 0 || batch >= 8 * threads;
  if (threads > 1 && shares_evenly && threads * problem.filter.size <= problem.result.size)
    return convolve_in_shares(backend, problem, threads);
  convolve_on_threads(backend, problem, threads);
}

// With too few to go round, each is threaded instead.
void convolve_each(Backend& backend, ConvPart wanted, const Window& window, const View& images,
                   const View& filters, const View& results, Precision precision) {
  const auto convolve_some = [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i) {
      const auto own = [i](const View& all) { return all.sliced(0, i, 1).without_axis(0); };
      backend.convolve(wanted, window, own(images), own(filters), own(results), precision);
    }
  };
  const std::int64_t count = images.shape[0];
  if (count < available_threads()) return convolve_some(0, count);
  parallel_for(count, product_work(results.size, filters.size / count / filters.shape[-1]), convolve_some);
}

}  // namespace

void CpuBackend::convolve(ConvPart wanted, const Window& window, const View& image, const View& filter,
                          const View& result, Precision precision) {
  const View& out = wanted == ConvPart::image ? image : wanted == ConvPart::filter ? filter : result;
  if (image.size == 0 || filter.size == 0 || result.size == 0)
    return static_cast<void>(std::fill_n(out.data, out.bytes(), std::byte{0}));
  if (out.rank() > 4) return convolve_each(*this, wanted, window, image, filter, result, precision);
  const View& first = wanted == ConvPart::image ? filter : image;
  const View& second = wanted == ConvPart::result ? filter : result;
  if (image.shape[3] == filter.shape[2] &&
      convolves_in_bfloat16(first, second, filter, result.size / result.shape[3], precision)) {
    return write_widened(*this, out, [&](const View& room) {
      const auto part = [&](const View& x) {
        return &x == &out ? DenseInput(room) : DenseInput(x, DType::bfloat16);
      };
      convolve_dense(*this, {wanted, window, *part(image), *part(filter), *part(result)});
    });
  }
  if (is_half(image.dtype) || is_half(filter.dtype) || is_half(result.dtype))
    return convolve_widened(*this, thresholds.most_widened_elements, wanted, window, image, filter, result);
  convolve_dense(*this, {wanted, window, *DenseInput(image), *DenseInput(filter), *DenseInput(result)});
}

}  // namespace tape::detail::cpu
