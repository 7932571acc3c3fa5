// A long tape copies the tiny values that it saves, which must not show.
#include "support/checks.h"
#include "tape/core/thread_state.h"
#include "tape/core/thresholds.h"

namespace {

void check_packing_is_unseen(const std::function<Tensors()>& derivatives) {
  const Tensors held = derivatives();
  const detail::ScopedValue from_the_start(detail::thresholds.least_packing_ops, 0);
  const Tensors packed = derivatives();
  for (std::size_t i = 0; i < held.size(); ++i) CHECK(same(packed[i], held[i]));
}

// Saves inputs, outputs, numbers, a mask and a strided view, and overwrites what it has saved.
Tensor saving_all_kinds(const Tensor& x) {
  Tensor y = x;
  for (int i = 1; i < 4; ++i) {
    y = exp(sin(std::move(y)) * x) / (square(transpose(transpose(x) + 1)) + i);
    y = where(y > 0.5, pow(y, 1.5), hypot(y, x)) * 0.5;
  }
  return tanh(y);
}

}  // namespace

TEST_CASE("packed values give the same gradients, pass after pass") {
  const DType dtype = GENERATE(DType::float16, DType::float32, DType::float64);
  const Shape shape = GENERATE(Shape{}, Shape{0}, Shape{3}, Shape{4, 4}, Shape{17}, Shape{1, 2, 1, 2, 3},
                               Shape{1, 1, 1, 1, 1, 2});
  const Variable x(cast(Rng(1).normal(shape) / 4, dtype));
  check_packing_is_unseen([&] {
    GradientTape tape({.persistent = true});
    const Tensor middle = saving_all_kinds(x);
    static_cast<void>(middle * 2);  // a consumer that comes and goes
    const Tensor last = saving_all_kinds(middle);
    return Tensors{tape.gradient(last, x), tape.gradient(middle, x), tape.gradient(last, middle),
                   tape.gradient(last, x)};
  });
}

TEST_CASE("a packed value is still known to other tapes, older or newer") {
  const Tensor x = tensor<double>({0.3, -0.2});
  const bool outer_is_older = GENERATE(true, false);
  check_packing_is_unseen([&] {
    GradientTape older;
    if (outer_is_older) older.watch(x);
    GradientTape inner;
    inner.watch(x);
    const Tensor y = saving_all_kinds(x);
    GradientTape newer;
    newer.watch(x);
    const Tensor g = inner.gradient(y, x);
    return Tensors{g, (outer_is_older ? older : newer).gradient(g, x)};
  });
}

TEST_CASE("a tape that packs keeps no tiny tensor, even after a pass") {
  const detail::ScopedValue from_the_start(detail::thresholds.least_packing_ops, 0);
  const Variable x(tensor<double>(0.5));
  GradientTape tape({.persistent = true});
  const std::size_t before = memory_stats().live_bytes;
  const Tensor y = sin(exp(x * 3) * x);
  tape.gradient(y, x);
  CHECK(memory_stats().live_bytes == before + sizeof(double));
}
