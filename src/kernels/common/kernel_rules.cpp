#include "kernels/common/kernel_rules.h"

#include "kernels/common/element_ops.h"
#include "kernels/common/matrix_rules.h"
#include "tape/core/fail.h"
#include "tape/core/fusion.h"

namespace tape::detail {
namespace {

Dims coordinates_in(const Shape& shape, std::int64_t position) {
  Dims coordinates(shape.size());
  for (int axis = rank_of(shape); axis-- > 0; position /= shape[axis])
    coordinates[axis] = position % shape[axis];
  return coordinates;
}

}  // namespace

int LoopNest::Value::arity() const {
  return kind == Kind::map ? traits_of(element).arity : kind == Kind::convert ? 1 : 0;
}

void fail_index(const Shape& shape, std::int64_t position, std::int64_t value, std::int64_t bound) {
  fail<IndexError>("the index at position {} is {}, which is not in [0, {})", coordinates_in(shape, position),
                   value, bound);
}

void fail_matrix(MatrixFault fault, const Shape& batch, std::int64_t position) {
  const char* problem = fault == MatrixFault::not_positive_definite ? "is not positive definite"
                        : fault == MatrixFault::singular            ? "is singular"
                                                                    : "did not converge";
  if (rank_of(batch) == 0) fail<NumericsError>("the matrix {}", problem);
  fail<NumericsError>("the matrix at batch entry {} {}", coordinates_in(batch, position), problem);
}

}  // namespace tape::detail
