#include "kernels/common/widening.h"

#include <array>

#include "kernels/common/element_ops.h"
#include "tape/core/dense_input.h"

namespace tape::detail {
namespace {

// Counted from the end. It is 1 where the view has no such axis.
std::int64_t extent_from_end(const View& x, int axis) { return -axis <= x.rank() ? x.shape[axis] : 1; }

// The first or the second half of an axis that is made of `units`. An axis that broadcasts stays whole.
View half_of(const View& x, int axis, int which, std::int64_t units) {
  const std::int64_t extent = extent_from_end(x, axis);
  if (extent == 1) return x;
  const std::int64_t middle = units / 2 * (extent / units);
  return x.sliced(x.rank() + axis, which == 0 ? 0 : middle, which == 0 ? middle : extent - middle);
}

}  // namespace

ConvertedMatrix::ConvertedMatrix(const View& x, DType dtype) : view_(x) {
  if (x.dtype == dtype) return;
  const int last = x.rank() - 1;
  const bool transposed = x.strides[last - 1] == 1 && x.strides[last] != 1;
  const View distinct = without_repeated_matrices(x);
  copy_ = copy_of(transposed ? with_matrices_transposed(distinct) : distinct, dtype);
  view_ = (transposed ? with_matrices_transposed(impl_of(copy_)) : View(impl_of(copy_))).broadcast(x.shape);
}

// Halves the longest axis of whichever operand has too large a copy, batches first.
void multiply_widened(Backend& backend, Widening widening, const View& a, const View& b, const View& out) {
  const auto recurse = [&](const View& left, const View& right, const View& to) {
    multiply_widened(backend, widening, left, right, to);
  };
  const std::int64_t most = widening.most_elements;
  const std::int64_t of_a = widening.spares_a || !is_half(a.dtype) ? 0 : a.size;
  const std::int64_t of_b = widening.spares_b || !is_half(b.dtype) ? 0 : b.size;
  if (std::max(of_a, of_b) <= most && (out.size <= most || (out.dense && !is_half(out.dtype)))) {
    return write_widened(backend, out, [&](const View& room) {
      backend.matmul(*ConvertedMatrix(a, of_a > 0 ? DType::float32 : a.dtype),
                     *ConvertedMatrix(b, of_b > 0 ? DType::float32 : b.dtype), room, widening.precision);
    });
  }

  const View& largest = out.size > most ? out : of_a > of_b ? a : b;
  int axis = -largest.rank();
  while (axis < -2 && largest.shape[axis] == 1) ++axis;
  if (axis == -2 && largest.shape[-1] > largest.shape[-2]) axis = -1;
  const std::int64_t extent = largest.shape[axis];
  if ((&largest == &a && axis == -1) || (&largest == &b && axis == -2)) {
    return write_widened(backend, out, [&](const View& room) {
      recurse(half_of(a, -1, 0, extent), half_of(b, -2, 0, extent), room);
      const Tensor rest = allocate(room);
      recurse(half_of(a, -1, 1, extent), half_of(b, -2, 1, extent), impl_of(rest));
      backend.elementwise(ElementOp::add, std::array<const View*, 2>{&room, &impl_of(rest)}, room);
    });
  }
  for (const int which : {0, 1}) {
    const auto half = [&](const View& x) { return half_of(x, axis, which, extent); };
    recurse(axis == -1 ? a : half(a), axis == -2 ? b : half(b), half(out));
  }
}

// Halves the groups, or else the channels that are not summed over.
void convolve_widened(Backend& backend, std::int64_t most_elements, ConvPart wanted, const Window& window,
                      const View& image, const View& filter, const View& result) {
  const std::int64_t groups = image.shape[-1] / filter.shape[-2];
  const bool by_inputs = groups == 1 && wanted == ConvPart::image;
  const std::int64_t units = groups > 1 ? groups : filter.shape[by_inputs ? -2 : -1];
  if (is_half(filter.dtype) && filter.size > most_elements && units > 1) {
    for (const int which : {0, 1}) {
      backend.convolve(wanted, window, groups > 1 || by_inputs ? half_of(image, -1, which, units) : image,
                       half_of(filter, by_inputs ? -2 : -1, which, units),
                       by_inputs ? result : half_of(result, -1, which, units), Precision::full);
    }
    return;
  }
  const View& out = wanted == ConvPart::image ? image : wanted == ConvPart::filter ? filter : result;
  write_widened(backend, out, [&](const View& room) {
    const auto wide = [&](ConvPart part, const View& x) {
      return DenseInput(part == wanted ? room : x, DType::float32);
    };
    backend.convolve(wanted, window, *wide(ConvPart::image, image), *wide(ConvPart::filter, filter),
                     *wide(ConvPart::result, result), Precision::full);
  });
}

}  // namespace tape::detail
