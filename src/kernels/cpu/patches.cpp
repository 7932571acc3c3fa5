// The portable convolution. A patch is what the window shows of one group's channels at one pixel of the
// result, so result = patches * filter, and the gradients are the transposes of that product.
#include <algorithm>

#include "kernels/common/long_sum.h"
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

template <class T>
class PatchConvolution {
 public:
  explicit PatchConvolution(const ConvProblem& problem) : problem_(problem) {}

  void run() const {
    switch (problem_.wanted) {
      case ConvPart::result: return write_result();
      case ConvPart::image: return write_image();
      case ConvPart::filter: return write_filter();
    }
  }

 private:
  // Some pixels of the result, counted through the whole batch, and one group of channels.
  struct Part {
    std::int64_t first, count, group;
  };

  void write_result() const {
    parallel_for(pixels_, work_, [&](std::int64_t first, std::int64_t last) {
      for_parts(first, last, [&](const Part& part, T* patches) {
        unfold(part, patches);
        multiply(part.count, group_outputs_, patch_size_, matrix(patches, patch_size_, false),
                 matrix(filter_of(part), outputs_, false), result_of(part), outputs_);
      });
    });
  }

  // Patches overlap, so each thread takes whole images.
  void write_image() const {
    const std::int64_t images = problem_.image.shape[0];
    const std::int64_t image_size = problem_.image.size / images;
    // An element is a running sum over the taps.
    const bool long_sums = patch_size_ / group_inputs_ > thresholds.longest_running_sum / 16;
    parallel_for(images, work_, [&](std::int64_t first, std::int64_t last) {
      T* share = image_ + first * image_size;
      const std::int64_t count = (last - first) * image_size;
      const Scratch<LongSum<T>> totals(long_sums ? count : 0);
      std::fill_n(share, count, T{0});
      if (long_sums) std::fill_n(totals.data(), count, LongSum<T>());
      for_parts(first * (pixels_ / images), last * (pixels_ / images), [&](const Part& part, T* patches) {
        multiply(part.count, patch_size_, group_outputs_, matrix(result_of(part), outputs_, false),
                 matrix(filter_of(part), outputs_, true), patches, patch_size_);
        if (!long_sums) return fold(part, patches);
        for_taps(part, patches, [&](const T* pixel, const T* tap) {
          for (std::int64_t i = 0; pixel != nullptr && i < group_inputs_; ++i)
            totals[pixel - share + i].add(tap[i]);
        });
      });
      for (std::int64_t i = 0; long_sums && i < count; ++i) share[i] = static_cast<T>(totals[i].value());
    });
  }

  // Every block adds to the same filter, so the threads share each block in turn.
  void write_filter() const {
    std::fill_n(problem_.filter.as<T>(), problem_.filter.size, T{0});
    const Tensor terms = workspace(patch_size_, group_outputs_);
    T* term = impl_of(terms).as<T>();
    for_parts(0, pixels_, [&](const Part& part, T* patches) {
      parallel_for(part.count, part.count * patch_size_, [&](std::int64_t first, std::int64_t last) {
        unfold({part.first + first, last - first, part.group}, patches + first * patch_size_);
      });
      multiply(patch_size_, group_outputs_, part.count, matrix(patches, patch_size_, true),
               matrix(result_of(part), outputs_, false), term, group_outputs_);
      for (std::int64_t row = 0; row < patch_size_; ++row)
        add_to(filter_of(part) + row * outputs_, term + row * group_outputs_, group_outputs_);
    });
  }

  // Calls body(part, room for its patches) for every group of pixels [first, last).
  template <class Body>
  void for_parts(std::int64_t first, std::int64_t last, Body body) const {
    // Patches that are vast do without the least count of rows.
    const std::int64_t block = thresholds.patch_block_elements;
    const std::int64_t least_rows =
        std::clamp<std::int64_t>(16 * block / patch_size_, 1, thresholds.least_patch_block_rows);
    const std::int64_t rows = std::min(last - first, std::max(block / patch_size_, least_rows));
    const Tensor patches = workspace(rows, patch_size_);
    for (; first < last; first += rows) {
      for (std::int64_t group = 0; group < problem_.groups(); ++group)
        body(Part{first, std::min(rows, last - first), group}, impl_of(patches).as<T>());
    }
  }

  void unfold(const Part& part, T* patches) const {
    for_taps(part, patches, [&](const T* pixel, T* tap) {
      if (pixel == nullptr) return static_cast<void>(std::fill_n(tap, group_inputs_, T{0}));
      copy_bytes(reinterpret_cast<const std::byte*>(pixel), reinterpret_cast<std::byte*>(tap),
                 group_inputs_ * std::int64_t{sizeof(T)});
    });
  }

  void fold(const Part& part, T* patches) const {
    for_taps(part, patches, [&](T* pixel, const T* tap) {
      if (pixel != nullptr) add_to(pixel, tap, group_inputs_);
    });
  }

  // Calls body(channels in the image, or null in the padding; their place in the patches).
  template <class Body>
  void for_taps(const Part& part, T* tap, Body body) const {
    const auto [down, across] = problem_.window;
    const std::int64_t height = problem_.image.shape[1];
    const std::int64_t width = problem_.image.shape[2];
    const std::int64_t channels = problem_.image.shape[3];
    const std::int64_t result_height = problem_.result.shape[1];
    const std::int64_t result_width = problem_.result.shape[2];
    for (std::int64_t pixel = part.first; pixel < part.first + part.count; ++pixel) {
      const std::int64_t line = pixel / result_width;
      const std::int64_t top = down.start(line % result_height);
      const std::int64_t left = across.start(pixel % result_width);
      T* image = image_ + line / result_height * height * width * channels + part.group * group_inputs_;
      for (std::int64_t i = 0; i < down.taps; ++i) {
        const std::int64_t y = top + i * down.dilation;
        for (std::int64_t j = 0; j < across.taps; ++j, tap += group_inputs_) {
          const std::int64_t x = left + j * across.dilation;
          const bool inside = y >= 0 && y < height && x >= 0 && x < width;
          body(inside ? image + (y * width + x) * channels : nullptr, tap);
        }
      }
    }
  }

  T* filter_of(const Part& part) const { return problem_.filter.as<T>() + part.group * group_outputs_; }
  T* result_of(const Part& part) const {
    return problem_.result.as<T>() + part.first * outputs_ + part.group * group_outputs_;
  }
  Tensor workspace(std::int64_t rows, std::int64_t columns) const {
    return allocate(problem_.image.with(Shape{rows, columns}));
  }
  void multiply(std::int64_t m, std::int64_t n, std::int64_t k, MatrixOperand a, MatrixOperand b, T* out,
                std::int64_t leading) const {
    gemm({problem_.image.dtype, m, n, k, a, b, reinterpret_cast<std::byte*>(out), leading});
  }
  static MatrixOperand matrix(const T* data, std::int64_t leading, bool transposed) {
    return {reinterpret_cast<const std::byte*>(data), leading, transposed};
  }
  static void add_to(T* __restrict total, const T* __restrict term, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) total[i] += term[i];
  }

  const ConvProblem& problem_;
  T* image_ = problem_.image.as<T>();
  std::int64_t pixels_ = problem_.pixels();
  std::int64_t patch_size_ = extent_product(problem_.filter.shape, 0, 3);
  std::int64_t outputs_ = problem_.filter.shape[3];
  std::int64_t group_inputs_ = problem_.filter.shape[2];
  std::int64_t group_outputs_ = outputs_ / problem_.groups();
  std::int64_t work_ = product_work(problem_.result.size, patch_size_);
};

}  // namespace

void convolve_by_patches(const ConvProblem& problem) {
  if (problem.image.dtype == DType::float32) return PatchConvolution<float>(problem).run();
  PatchConvolution<double>(problem).run();
}

}  // namespace tape::detail::cpu
