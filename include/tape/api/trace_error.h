#pragma once

#include "tape/api/errors.h"

namespace tape {

/// A function did what cannot be traced. It names the user's line, and what to write instead.
struct TraceError : Error {
  using Error::Error;
};

}  // namespace tape
