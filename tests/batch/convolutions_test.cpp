// Every way in which vmap joins the examples of a convolution, against a loop.
#include <tape/functional.h>

#include "support/checks.h"
#include "tape/core/thread_state.h"
#include "tape/core/thresholds.h"

TEST_CASE("mapped convolutions and their gradients are those of a loop", "[vmap]") {
  const detail::ScopedValue threshold(detail::thresholds.least_separate_convolution, GENERATE(1, INT32_MAX));
  const detail::ScopedValue threaded(detail::thresholds.least_parallel_work, 1);
  const ThreadCount threads(2);
  const int groups = GENERATE(1, 3);
  const DType dtype = GENERATE(DType::float16, DType::float32, DType::float64);
  Rng rng(1);
  // The examples lie along axis 1, so no operand is dense.
  const Tensors all = {rng.normal({2, 3, 7, 6, 2 * groups}, dtype), rng.normal({3, 3, 2, 2, 9}, dtype),
                       rng.normal({2, 3, 4, 3, 9}, dtype)};
  const auto everything = [](const Tensor& image, const Tensor& filter, const Tensor& seed) {
    const MultiFunction convolve = [](const Tensors& in) {
      return Tensors{conv2d(in[0], in[1], {.strides = 2, .padding = Padding::same})};
    };
    const auto [values, gradients] = vjps(convolve, {image, filter}, {seed});
    return concat({reshape(values[0], {-1}), reshape(gradients[0], {-1}), reshape(gradients[1], {-1})}, 0);
  };
  for (unsigned subset = 1; subset < 8; ++subset) {
    INFO("groups " << groups << ", " << dtype << ", subset " << subset);
    Tensors given = all;
    VmapOptions options{{1, 1, 1}};
    for (std::size_t i = 0; i < 3; ++i) {
      if ((subset >> i & 1U) != 0) continue;
      given[i] = unstack(all[i], 1)[0];
      options.in_axes[i].reset();
    }
    Tensors looped(3);
    for (int example = 0; example < 3; ++example) {
      const auto own = [&](std::size_t i) {
        return options.in_axes[i] ? unstack(all[i], 1)[example] : given[i];
      };
      looped[example] = everything(own(0), own(1), own(2));
    }
    const double tolerance = dtype == DType::float16 ? 2e-3 : 1e-5;
    const auto mapped = vmap(everything, options);
    CHECK(same(mapped(given[0], given[1], given[2]), stack(looped), tolerance));
    const Tensor twice =
        vmap(mapped, {{0, std::nullopt, std::nullopt}})(stack({-given[0], given[0]}), given[1], given[2]);
    CHECK(same(twice[1], stack(looped), tolerance));
  }
}
