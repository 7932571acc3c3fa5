// Fourier transforms, as products in float64, and their windows. A complex number is a last axis of 2.
#include <numbers>

#include "tape/onnx/import/ops/conversion.h"

namespace tape::detail::importer {
namespace {

// A transform of a prime length is one matrix, of 256 MiB at this length.
constexpr std::int64_t largest_prime_length = 4096;
// Up to this length, one matrix is quicker than splitting.
constexpr std::int64_t short_length = 64;

struct ComplexParts {
  Tensor real, imaginary;
};

// exp(-2 pi i j k / period), as [rows of j, columns of k].
ComplexParts unit_roots(std::int64_t rows, std::int64_t columns, std::int64_t period) {
  const Tensor steps = mod(expand_dims(arange(0, rows), 1) * arange(0, columns), period);
  const Tensor angles = cast(steps, DType::float64) * (-2 * std::numbers::pi / static_cast<double>(period));
  // Exact zeros, so that a real signal's first and middle terms are real, with a phase that is not noise.
  return {cos(angles), where(equal(steps * 2, period), 0, sin(angles))};
}

ComplexParts complex_product(const ComplexParts& a, const ComplexParts& b,
                             Tensor (*times)(Operand, Operand)) {
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

// The length itself, if it is short or prime.
std::int64_t first_factor(std::int64_t length) {
  for (std::int64_t factor = std::min(length, short_length); factor > 1; --factor) {
    if (length % factor == 0) return factor;
  }
  for (std::int64_t factor = short_length; factor <= largest_prime_length && length > 1; ++factor) {
    if (length % factor == 0) return factor;
  }
  if (length > 1) fail("a length with a prime factor above {} is not handled", largest_prime_length);
  return length;
}

// Of each row of a matrix, by Cooley and Tukey's splitting.
ComplexParts fourier_rows(const ComplexParts& x) {
  const std::int64_t rows = x.real.dim(0);
  const std::int64_t length = x.real.dim(1);
  const std::int64_t first = first_factor(length);
  const std::int64_t rest = length / first;
  if (rest == 1) return complex_product(x, unit_roots(length, length, length), matmul);
  const auto turned = [](const ComplexParts& z, const Shape& from, const Shape& to) {
    const auto part = [&](const Tensor& values) {
      return reshape(swap_axes(reshape(values, from), 1, 2), to);
    };
    return ComplexParts{part(z.real), part(z.imaginary)};
  };
  const ComplexParts coarse = complex_product(turned(x, {rows, first, rest}, {rows, rest, first}),
                                              unit_roots(first, first, first), matmul);
  const ComplexParts twiddled = complex_product(coarse, unit_roots(rest, first, length), multiply);
  const ComplexParts fine = fourier_rows(turned(twiddled, {rows, rest, first}, {rows * first, rest}));
  return turned(fine, {rows, first, rest}, {rows, length});
}

// Along the last axis but one, of real or complex float64.
Tensor fourier_transform(const Tensor& x) {
  const Shape shape = dims_of(x.shape(), 0, x.rank() - 1);
  const Tensors parts =
      unstack(reshape(x, {extent_product(shape, 0, x.rank() - 2), shape[-1], x.dim(-1)}), -1);
  const ComplexParts y = fourier_rows({parts[0], parts.size() > 1 ? parts[1] : zeros_like(parts[0])});
  return stack({reshape(y.real, shape), reshape(y.imaginary, shape)}, -1);
}

Tensor conjugate(const Tensor& x) { return x.dim(-1) == 1 ? x : x * tensor<double>({1, -1}); }

Tensor checked_signal(const Tensor& x, bool must_be_real) {
  require_float(x.dtype());
  if (x.rank() < 2 || x.dim(-1) < 1 || x.dim(-1) > 2)
    fail("a signal needs a last axis of 1 or 2, but has shape {}", x.shape());
  if (must_be_real && x.dim(-1) == 2) fail("the attribute 'onesided' needs a real signal");
  return narrowed(x, DType::float64);
}

// Cut, or padded with zeros.
Tensor with_signal_length(const Tensor& x, std::int64_t length) {
  Paddings widths(x.rank());
  widths[x.rank() - 2].second = length - x.dim(-2);
  return pad(x, widths);
}

Kernel build_dft(NodeReader& node) {
  if (node.opset() < 20) node.refuse_inputs_from(2);
  return [stated_axis = node.opset() < 20 ? node.integer("axis", 1) : -2, inverts = node.flag("inverse"),
          is_one_sided = node.flag("onesided")](Arguments& in) {
    Tensor x = checked_signal(in[0], is_one_sided && !inverts);
    const int axis = resolve_axis(in.has(2) ? in.integer(2) : stated_axis, x.shape());
    if (axis == x.rank() - 1) fail("the last axis holds the parts of a number, and cannot be transformed");
    x = swap_axes(x, axis, -2);
    const bool gives_reals = is_one_sided && inverts;
    const std::int64_t length = in.has(1) ? in.integer(1) : gives_reals ? 2 * (x.dim(-2) - 1) : x.dim(-2);
    check_count("the transform's length", length);
    const std::int64_t half = length / 2 + 1;
    x = with_signal_length(x, gives_reals ? half : length);
    if (gives_reals) x = concat({x, conjugate(slice(x, -2, length - half, 0, -1))}, -2);
    Tensor y = inverts ? conjugate(fourier_transform(conjugate(x))) / length : fourier_transform(x);
    if (is_one_sided) y = gives_reals ? slice(y, -1, 0, 1) : slice(y, -2, 0, half);
    return narrowed(swap_axes(y, axis, -2), in[0].dtype());
  };
}

Kernel build_stft(NodeReader& node) {
  return [is_one_sided = node.flag("onesided", true)](Arguments& in) {
    // PyTorch leaves out the last axis of a real signal.
    const Tensor x = checked_signal(in[0].rank() == 2 ? expand_dims(in[0], 2) : in[0], is_one_sided);
    const std::int64_t step = in.integer(1);
    const std::int64_t length = in.has(3) ? in.integer(3) : in.has(2) ? in[2].size() : x.dim(1);
    if (x.rank() != 3 || step < 1 || length < 1 || length > x.dim(1))
      fail("frames of {} every {} do not fit a signal of shape {}", length, step, x.shape());
    Tensor frames = gather(x, expand_dims(arange(0, x.dim(1) - length + 1, step), 1) + arange(0, length), 1);
    if (in.has(2)) {
      require_same_shape(in[2].shape(), {length});
      frames *= expand_dims(narrowed(in[2], DType::float64), 1);
    }
    const Tensor y = fourier_transform(frames);
    return narrowed(is_one_sided ? slice(y, 2, 0, length / 2 + 1) : y, in[0].dtype());
  };
}

// The sum of terms[k] cos(k angle), over one turn.
Kernel cosine_window(NodeReader& node, std::vector<double> terms) {
  const ElementFormat* stated = node.format("output_datatype");
  node.set_result_type(stated);
  return [terms = std::move(terms), is_periodic = node.flag("periodic", true),
          to = stated != nullptr ? stated : &element_format(DType::float32, nullptr)](Arguments& in) {
    const std::int64_t size = in.integer(0);
    if (size < 0) fail("the size is {}, but must not be negative", size);
    const Tensor angles =
        arange(0, size, 1, DType::float64) * (2 * std::numbers::pi) / (is_periodic ? size : size - 1);
    Tensor window = zeros_like(angles);
    for (std::size_t k = 0; k < terms.size(); ++k) window += cos(angles * k) * terms[k];
    return converted(window, *to);
  };
}

Kernel build_hann_window(NodeReader& node) { return cosine_window(node, {0.5, -0.5}); }
Kernel build_blackman_window(NodeReader& node) { return cosine_window(node, {0.42, -0.5, 0.08}); }
Kernel build_hamming_window(NodeReader& node) {
  if (node.opset() < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  return cosine_window(node, {node.real("alpha", 0.54F), -node.real("beta", 0.46F)});
}

}  // namespace

std::span<const OpSpec> signal_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"BlackmanWindow", "s", discrete, build_blackman_window},
      {"DFT", "x|ss", arithmetic, build_dft},
      {"HammingWindow", "s", discrete, build_hamming_window},
      {"HannWindow", "s", discrete, build_hann_window},
      {"STFT", "xs|fs", arithmetic, build_stft},
  };
  return table;
}

}  // namespace tape::detail::importer
