#include "tape/core/cpu_quota.h"

#include <map>

#include "support/checks.h"
#include "support/files.h"

namespace {

// -1 for no quota.
std::int64_t quota_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  const ScratchFolder root;
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root / path).parent_path());
    write_file(root / path, text);
  };
  write("proc/self/cgroup", groups);
  for (const auto& [path, text] : files) write("sys/fs/cgroup/" + path, text);
  return detail::cpu_quota(root.path()).value_or(-1);
}

}  // namespace

TEST_CASE("the least CPU quota of a cgroup and its ancestors counts") {
  CHECK(quota_with("0::/\n", {{"cpu.max", "250000 100000\n"}}) == 3);
  CHECK(quota_with("0::/a/b\n", {{"a/cpu.max", "200000 100000\n"}, {"a/b/cpu.max", "max 100000\n"}}) == 2);
  CHECK(quota_with("0::/a/b\n", {{"a/cpu.max", "800000 100000\n"}, {"a/b/cpu.max", "5000 10000\n"}}) == 1);
  CHECK(quota_with("0::/a\n", {{"a/cpu.max", "max 100000\n"}, {"b/cpu.max", "1 1\n"}}) == -1);
  CHECK(quota_with("", {}) == -1);
}

TEST_CASE("version 1 quotas count, also where a container sees only its own part of the tree") {
  const std::string groups = "5:cpuset:/other\n4:cpu,cpuacct:/docker/id/job\n0::/\n";
  for (const std::string folder : {"cpu,cpuacct/docker/id/job/", "cpu,cpuacct/", "cpu/job/", "cpu/"}) {
    CHECK(quota_with(groups, {{folder + "cpu.cfs_quota_us", "400000\n"},
                              {folder + "cpu.cfs_period_us", "100000\n"}}) == 4);
    CHECK(quota_with(groups, {{folder + "cpu.cfs_quota_us", "-1\n"},
                              {folder + "cpu.cfs_period_us", "100000\n"}}) == -1);
  }
}
