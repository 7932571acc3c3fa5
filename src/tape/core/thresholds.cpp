#include "tape/core/thresholds.h"

namespace tape::detail {

// Not inline, or each instruction set's kernels would get a private copy.
constinit Thresholds thresholds;

}  // namespace tape::detail
