// The host's steps for products and layers, with what they have taken in.
#pragma once

#include "tape/compile/plain_steps.h"

namespace tape::detail {

Step product_step(const Structure& structure, const BufferViews& inputs, const BufferView& out,
                  Schedule& schedule);
Step layer_step(const Operation& operation, const BufferViews& inputs, const BufferView& out,
                const Program& program, Schedule& schedule);

}  // namespace tape::detail
