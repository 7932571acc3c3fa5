#include "tape/core/cpu_quota.h"

#include <algorithm>
#include <fstream>

#include "tape/core/layout.h"

namespace tape::detail {
namespace {

constexpr std::int64_t no_cpu_quota = INT64_MAX;

// No limit reads "max" in version 2, and -1 in version 1.
std::int64_t quota_in(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  const bool read = std::ifstream(folder + "/cpu.max") >> quota >> period ||
                    (std::ifstream(folder + "/cpu.cfs_quota_us") >> quota &&
                     std::ifstream(folder + "/cpu.cfs_period_us") >> period);
  return read && quota > 0 && period > 0 ? divide_up(quota, period) : no_cpu_quota;
}

std::int64_t least_quota_above(const std::string& mount, std::string group) {
  // A container may see only its own part of the tree, while its group is named from the host's root.
  while (!group.empty() && !std::ifstream(mount + group)) group.erase(0, group.find('/', 1));
  std::int64_t least = quota_in(mount);
  for (; group.starts_with('/'); group.erase(group.rfind('/')))
    least = std::min(least, quota_in(mount + group));
  return least;
}

}  // namespace

std::optional<std::int64_t> cpu_quota(const std::string& root) {
  const std::string mount = root + "/sys/fs/cgroup";
  std::int64_t least = quota_in(mount);
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty()) {
      least = std::min(least, least_quota_above(mount, group));
    } else if ((',' + controllers + ',').find(",cpu,") != std::string::npos) {
      for (const std::string& folder : {controllers, std::string("cpu")})
        least = std::min(least, least_quota_above((mount + '/').append(folder), group));
    }
  }
  return least == no_cpu_quota ? std::nullopt : std::optional(least);
}

}  // namespace tape::detail
