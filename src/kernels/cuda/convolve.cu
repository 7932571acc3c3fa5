// A patch is what the window shows of one group's channels at one pixel of the result. So the result is the
// patches times the filter, with the groups as a batch, and the gradients are the transposes of that product.
// The patches of a bounded band of pixels are laid out at a time, as [pixel, group, tap, channel].
#include "kernels/common/long_sum.h"
#include "kernels/common/widening.h"
#include "kernels/cuda/long_product.h"
#include "kernels/cuda/move.cuh"
#include "kernels/cuda/pixels.cuh"
#include "tape/core/dense_input.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cuda {
namespace {

struct PatchBand {
  Window window;
  Pixels image, result;
  Divisor groups, taps_down, taps_across;
  std::int64_t first = 0, count = 0;  // pixels of the result, counted through the whole batch
};

struct PatchSource {
  PatchBand band;
  Divisor group_units;
  const std::byte* image;

  template <class Bits>
  __device__ std::int64_t fetch(std::int64_t i, Bits& value) const {
    std::int64_t rest = i;
    const std::int64_t unit = group_units.split(rest);
    const std::int64_t across = band.taps_across.split(rest);
    const std::int64_t down = band.taps_down.split(rest);
    const std::int64_t group = band.groups.split(rest);
    const Pixels::Place place = band.result.place_of_pixel(band.first + rest, 0);
    const std::int64_t y = band.window.height.start(place.y) + down * band.window.height.dilation;
    const std::int64_t x = band.window.width.start(place.x) + across * band.window.width.dilation;
    if (y >= 0 && y < band.image.height.value() && x >= 0 && x < band.image.width.value()) {
      const std::int64_t pixel = band.image.pixel_at(place.image, y, x);
      value = reinterpret_cast<const Bits*>(
          image)[(pixel * band.groups.value() + group) * group_units.value() + unit];
    }
    return i;
  }
};

struct FoldPlan {
  PatchBand band;
  Divisor group_channels, down_stride, across_stride;
  std::int64_t first, count;  // the elements of the image that the band can reach
};

// The output whose `tap` stands on `position`, or -1 if there is none.
__device__ std::int64_t output_through(const WindowAxis& axis, const Divisor& stride, std::int64_t tap,
                                       std::int64_t position, std::int64_t outputs) {
  std::int64_t output = position + axis.before - tap * axis.dilation;
  return output >= 0 && stride.split(output) == 0 && output < outputs ? output : -1;
}

// Adds to each element of the image all its places in the patches, in order.
template <class T>
__global__ void fold_patches_kernel(const __grid_constant__ FoldPlan plan, const T* patches, T* image) {
  const PatchBand& band = plan.band;
  for (const std::int64_t i : thread_share(plan.count)) {
    const Pixels::Place place = band.image.place_of(plan.first + i);
    std::int64_t group = place.channel;
    const std::int64_t channel = plan.group_channels.split(group);
    LongSum<T> total{image[plan.first + i]};
    for (std::int64_t down = 0; down < band.taps_down.value(); ++down) {
      const std::int64_t y =
          output_through(band.window.height, plan.down_stride, down, place.y, band.result.height.value());
#pragma unroll 1
      for (std::int64_t across = 0; y >= 0 && across < band.taps_across.value(); ++across) {
        const std::int64_t x =
            output_through(band.window.width, plan.across_stride, across, place.x, band.result.width.value());
        const std::int64_t pixel = band.result.pixel_at(place.image, y, x) - band.first;
        if (x < 0 || pixel < 0 || pixel >= band.count) continue;
        const std::int64_t patch = pixel * band.groups.value() + group;
        const std::int64_t tap = (patch * band.taps_down.value() + down) * band.taps_across.value() + across;
        total.add(patches[tap * plan.group_channels.value() + channel]);
      }
    }
    image[plan.first + i] = static_cast<T>(total.value());
  }
}

// The views are dense, not empty, and of one dtype, but that a wanted result may be wider.
class LoweredConvolution {
 public:
  LoweredConvolution(Backend& backend, const Queue& queue, const Window& window, const View& image,
                     const View& filter, const View& result, Precision precision)
      : precision_(precision),
        backend_(backend),
        queue_(queue),
        image_(image),
        filter_(filter),
        result_(result),
        band_{window,           Pixels(image.shape),      Pixels(result.shape),
              Divisor(groups_), Divisor(filter.shape[0]), Divisor(filter.shape[1])} {}

  void write(ConvPart wanted) {
    if (wanted == ConvPart::image) queue_->stream.fill(image_.data, 0, image_.bytes());
    const std::int64_t group_outputs = outputs_ / groups_;
    const Matrices patches{patches_.data(), groups_ * patch_size_, patch_size_};
    const Matrices filter{filter_.data, outputs_, group_outputs};
    for (band_.first = 0; band_.first < pixels_; band_.first += band_pixels_) {
      band_.count = std::min(band_pixels_, pixels_ - band_.first);
      const Matrices result{result_.data + band_.first * outputs_ * size_of(result_.dtype), outputs_,
                            group_outputs};
      if (wanted == ConvPart::image) {
        multiply({image_.dtype, result_.dtype, groups_, band_.count, patch_size_, group_outputs, result,
                  flipped(filter), patches});
        fold();
      } else if (wanted == ConvPart::filter) {
        unfold();
        multiply({image_.dtype, result_.dtype, groups_, patch_size_, group_outputs, band_.count,
                  flipped(patches), result, filter, band_.first > 0});
      } else {
        unfold();
        multiply({image_.dtype, result_.dtype, groups_, band_.count, group_outputs, patch_size_, patches,
                  filter, result});
      }
    }
  }

 private:
  static Matrices flipped(Matrices x) { return {x.data, x.leading, x.batch_step, true}; }

  void multiply(Product product) const {
    product.precision = precision_;
    multiply_in_parts(backend_, queue_, product);
  }

  void unfold() const {
    const std::int64_t group_bytes = filter_.shape[2] * element_;
    const std::int64_t unit = Alignment(image_.data, patches_.data(), group_bytes).bytes();
    move_units(queue_, PatchSource{band_, Divisor(group_bytes / unit), image_.data}, unit,
               band_.count * pixel_bytes_ / unit, patches_.data());
  }

  // The line of the image, counted through the batch, that is `below` the top of a pixel's window.
  std::int64_t line_under(std::int64_t pixel, std::int64_t below) const {
    const std::int64_t line = pixel / result_.shape[2];
    const std::int64_t y = band_.window.height.start(line % result_.shape[1]) + below;
    return line / result_.shape[1] * image_.shape[1] + std::clamp<std::int64_t>(y, 0, image_.shape[1]);
  }

  void fold() const {
    const WindowAxis& down = band_.window.height;
    const std::int64_t line_size = image_.shape[2] * image_.shape[3];
    const std::int64_t first = line_under(band_.first, 0);
    const std::int64_t end = line_under(band_.first + band_.count - 1, (down.taps - 1) * down.dilation + 1);
    const FoldPlan plan{band_,
                        Divisor(filter_.shape[2]),
                        Divisor(down.stride),
                        Divisor(band_.window.width.stride),
                        first * line_size,
                        (end - first) * line_size};
    if (image_.dtype == DType::float32) {
      queue_.launch(fold_patches_kernel<float>, grid_for(plan.count), plan, patches_.data<float>(),
                    image_.as<float>());
    } else {
      queue_.launch(fold_patches_kernel<double>, grid_for(plan.count), plan, patches_.data<double>(),
                    image_.as<double>());
    }
  }

  Precision precision_;
  Backend& backend_;
  const Queue& queue_;
  const View &image_, &filter_, &result_;
  std::int64_t element_ = size_of(image_.dtype);
  std::int64_t groups_ = image_.shape[3] / filter_.shape[2];
  std::int64_t outputs_ = filter_.shape[3];
  std::int64_t pixels_ = result_.size / outputs_;
  std::int64_t patch_size_ = filter_.size / outputs_;
  std::int64_t pixel_bytes_ = groups_ * patch_size_ * element_;
  std::int64_t band_pixels_ =
      std::clamp<std::int64_t>(thresholds.device_patch_bytes / pixel_bytes_, 1, pixels_);
  Workspace patches_ = queue_.workspace(band_pixels_ * pixel_bytes_);
  PatchBand band_;
};

}  // namespace

void CudaBackend::convolve(ConvPart wanted, const Window& window, const View& image, const View& filter,
                           const View& result, Precision precision) {
  const Queue queue(gpu_);
  const View& out = wanted == ConvPart::image ? image : wanted == ConvPart::filter ? filter : result;
  if (image.size == 0 || filter.size == 0 || result.size == 0)
    return queue->stream.fill(out.data, 0, out.bytes());
  // The gradients are summed over several steps, which must not each round to 16 bits.
  const bool direct = wanted == ConvPart::result
                          ? queue->blas.takes(image.dtype, filter.dtype, result.dtype)
                          : !is_half(image.dtype) && !is_half(filter.dtype) && !is_half(result.dtype);
  if (!direct)
    return convolve_widened(*this, thresholds.device_widened_elements, wanted, window, image, filter, result);
  LoweredConvolution(*this, queue, window, *DenseInput(image), *DenseInput(filter), *DenseInput(result),
                     precision)
      .write(wanted);
}

}  // namespace tape::detail::cuda
