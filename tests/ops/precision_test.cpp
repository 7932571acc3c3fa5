// PrecisionScope. Where the hardware ignores it, every result here is simply the exact one.
#include <tape/compile.h>
#include <tape/linalg.h>
#include <tape/nn.h>

#include "ops/layouts.h"

namespace {

Tensor rounded_under(Precision precision, const Function& function, const Tensor& x) {
  const PrecisionScope scope(precision);
  return function(x);
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  return (norm(actual - expected) / norm(expected)).item<double>();
}

// The gradient of a call under one precision, taken under another.
Tensor gradient_across(Precision forward, Precision backward, const Function& function, const Tensor& x) {
  GradientTape tape;
  tape.watch(x);
  const Tensor y = sum(square(rounded_under(forward, function, x)));
  const PrecisionScope scope(backward);
  return tape.gradient(y, x);
}

}  // namespace

TEST_CASE("a scope rounds at most the factors, and ends", "[precision]") {
  const Precision precision = GENERATE(Precision::tf32, Precision::bfloat16);
  Rng rng(1);
  const Tensor w = rng.normal({131, 117}), filter = rng.normal({3, 3, 16, 64});
  const std::vector<std::pair<Function, Tensor>> cases = {
      {[&](const Tensor& x) { return matmul(x, w); }, rng.normal({99, 131})},
      {[&](const Tensor& x) { return einsum("bik,jk->bij", {x, w}); }, rng.normal({2, 70, 117})},
      {[&](const Tensor& x) { return conv2d(x, filter); }, rng.normal({2, 11, 13, 16})}};
  for (const auto& [function, x] : cases) {
    const Tensor exact = function(x);
    const Tensor rounded = rounded_under(precision, function, x);
    REQUIRE(rounded.dtype() == DType::float32);
    CHECK(relative_error(rounded, exact) < (precision == Precision::tf32 ? 1e-3 : 5e-3));
    CHECK(relative_error(gradient_across(precision, precision, function, x),
                         gradient_across(Precision::full, Precision::full, function, x)) < 1e-2);
    CHECK(same_bits(function(x), exact));
  }
  // Whole numbers survive the rounding, and their sums would not.
  const Tensor whole = cast(rng.integers({120, 131}, 0, 200), DType::float32);
  const Function gram = [](const Tensor& x) { return matmul(x, transpose(x)); };
  CHECK(same(rounded_under(precision, gram, whole), gram(whole)));
}

TEST_CASE("backward products and recomputation follow the forward call", "[precision]") {
  Rng rng(2);
  const Tensor w = rng.normal({128, 128}), x = rng.normal({128, 128});
  const MultiFunction plain = [&](const Tensors& in) { return Tensors{matmul(in[0], w)}; };
  const std::vector<Function> forms = {
      [&](const Tensor& in) { return plain({in})[0]; },
      [&](const Tensor& in) { return recompute(plain, {in})[0]; },
      [&](const Tensor& in) {
        return custom_op("product", {in}, plain, [&](const Tensors& g, const Tensors&, const Tensors&) {
          return Tensors{matmul(g[0], transpose(w))};
        })[0];
      }};
  for (const Precision forward : {Precision::full, Precision::bfloat16}) {
    const Precision other = forward == Precision::full ? Precision::bfloat16 : Precision::full;
    const Tensor expected = gradient_across(forward, forward, forms[0], x);
    for (const Function& form : forms) {
      const Function across = [&](const Tensor& in) { return gradient_across(forward, other, form, in); };
      CHECK(relative_error(across(x), expected) < 1e-4);
      CHECK(relative_error(compile(across)(x), expected) < 1e-4);
    }
  }
}

TEST_CASE("a compiled function has a trace for each precision, and follows assignments", "[precision]") {
  Rng rng(3);
  Variable w(rng.normal({128, 128}));
  const Tensor x = rng.normal({128, 128});
  const Function layer = [&](const Tensor& in) { return relu(matmul(in, w) + 1); };
  const auto fast = compile(layer);
  for (int turn = 0; turn < 4; ++turn) {
    const PrecisionScope scope(turn % 2 == 0 ? Precision::bfloat16 : Precision::full);
    CHECK(relative_error(fast(x), layer(x)) < 1e-5);
    w.assign(rng.normal({128, 128}));
  }
  CHECK(fast.stats().traces == 2);
}

TEST_CASE("a scope leaves float64 and linear algebra alone", "[precision]") {
  const Tensor x = Rng(4).normal({110, 110}) / 20;
  const std::vector<Function> functions = {
      [](const Tensor& a) { return matmul(cast(a, DType::float64), cast(a, DType::float64)); },
      [](const Tensor& a) { return linalg::expm(a); }};
  for (const Function& function : functions)
    CHECK(same_bits(rounded_under(Precision::bfloat16, function, x), function(x)));
}
