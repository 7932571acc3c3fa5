// Tensors in files. A missing, damaged or foreign file gets a FileError with its name and the cause.
#pragma once

#include <filesystem>

#include "tape/tape.h"

namespace tape {

/// Reads the MNIST format, gzipped or not. int8 and int16 data widen to int32.
Tensor load_idx(const std::filesystem::path& path);

}  // namespace tape
