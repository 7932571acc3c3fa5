// Summing the gradients that reach a slot. The sums are recorded ops like any other, and work in place.
#pragma once

#include "tape/dispatch/rule.h"

namespace tape::detail {

void accumulate(Slot& slot, Tensor gradient);
// The sum so far in the slot's dtype, or undefined. It stays in the slot only if that is a source.
Tensor take_total(Slot& slot);

}  // namespace tape::detail
