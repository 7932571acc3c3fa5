#include "kernels/common/interpolation.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {

void CpuBackend::linspace(double first, double last, const View& out) {
  if (out.size == 0) return;
  const EvenSteps steps(first, last, out.size);
  const ElementLoop narrow = simd().convert_loop(DType::float64, out.dtype);
  parallel_for(out.size, out.size, [&, steps](std::int64_t done, std::int64_t end) {
    std::array<double, usual_thresholds.converted_elements> values;
    for (int count = 0; done < end; done += count) {
      count = static_cast<int>(std::min(thresholds.converted_elements, end - done));
      const auto start = static_cast<double>(done);
      for (int i = 0; i < count; ++i) values[i] = steps.between_ends(start + i);
      for (const int i : {0, count - 1}) values[i] = steps.at(start + i);
      narrow(std::array<const void*, 1>{values.data()}.data(), out.data + done * size_of(out.dtype), count);
    }
  });
}

void CpuBackend::resample(const Resampling& resampling, int axis, const View& x, const View& out) {
  if (out.size == 0) return;
  const ResizedLine line(resampling);
  const std::int64_t extent = out.shape[axis];
  // Each resized pixel has at most two sources.
  const Scratch<double> weights(2 * resampling.to);
  const Scratch<Blend> blends(extent);
  std::int64_t most_taps = 0;
  for (std::int64_t i = 0, listed = 0; i < extent; ++i) {
    const auto [first, count] = line.taps_of(i);
    blends[i] = {first, count, weights.data() + listed};
    for (std::int64_t tap = first; tap < first + count; ++tap) weights[listed++] = line.weight(i, tap);
    most_taps = std::max(most_taps, count);
  }
  const bool long_sums = most_taps > 2 * thresholds.longest_plain_segment;
  const DenseInput source(x, long_sums ? DType::float64 : x.dtype);
  const Tensor widened = source->dtype != out.dtype ? detail::allocate(out.with(source->dtype)) : Tensor();
  const View& written = widened.defined() ? impl_of(widened) : out;
  const std::int64_t inner = extent_product(out.shape, axis + 1, out.rank());
  const BlendArguments arguments{blends.data(), x.shape[axis], extent, inner, source->data, written.data};
  const BlendLoop loop = simd().blend_loop(source->dtype);
  parallel_for(out.size / inner, x.size + out.size,
               [&](std::int64_t first, std::int64_t last) { loop(arguments, first, last); });
  if (widened.defined()) copy(written, out);
}

}  // namespace tape::detail::cpu
