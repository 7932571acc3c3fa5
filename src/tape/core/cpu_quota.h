#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tape::detail {

// The CPUs' worth of time, rounded up, that this process's cgroups and their ancestors allow, in either
// version. `root` stands before every path.
std::optional<std::int64_t> cpu_quota(const std::string& root = "");

}  // namespace tape::detail
