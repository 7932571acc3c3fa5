#include "kernels/common/kernel_rules.h"

#include "kernels/common/element_ops.h"
#include "tape/core/fusion.h"

#include "tape/core/fail.h"

namespace tape::detail {

int LoopNest::Value::arity() const {
  return kind == Kind::map ? traits_of(element).arity : kind == Kind::convert ? 1 : 0;
}

void fail_index(const Shape& shape, std::int64_t position, std::int64_t value, std::int64_t bound) {
  Dims coordinates(shape.size());
  for (int axis = rank_of(shape); axis-- > 0; position /= shape[axis])
    coordinates[axis] = position % shape[axis];
  fail<IndexError>("the index at position {} is {}, which is not in [0, {})", coordinates, value, bound);
}

}  // namespace tape::detail
