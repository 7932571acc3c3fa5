#include "kernels/common/kernel_rules.h"

#include "tape/core/fail.h"

namespace tape::detail {

void fail_index(const Shape& shape, std::int64_t position, std::int64_t value, std::int64_t bound) {
  Dims coordinates(shape.size());
  for (int axis = rank_of(shape); axis-- > 0; position /= shape[axis])
    coordinates[axis] = position % shape[axis];
  fail<IndexError>("the index at position {} is {}, which is not in [0, {})", coordinates, value, bound);
}

}  // namespace tape::detail
