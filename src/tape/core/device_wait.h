#pragma once

#include "tape/api/runtime.h"

namespace tape::detail {

// Waits as synchronize() does, but leaves a late IndexError for a call that can throw it.
void wait_for_device(Device device);

}  // namespace tape::detail
