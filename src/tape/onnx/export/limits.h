#pragma once

#include <cstdint>

namespace tape::detail::exporter {

// Past this, a model gets external data. Only tests write it.
extern constinit std::uint64_t most_model_bytes;

}  // namespace tape::detail::exporter
