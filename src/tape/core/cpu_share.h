#pragma once

#include <bitset>

namespace tape::detail {

using CpuSet = std::bitset<1024>;

// The CPUs that this process's threads may run on. Only the CPU backend can ask OpenMP, so it defines this.
CpuSet allowed_cpus();

// Lowers the default count of threads for a process that runs beside others of its job. Both counts include
// this process: those that may run on one of its CPUs, and those that draw on the host's CPU quota.
void share_cpus(int on_same_cpus, int on_same_host);

}  // namespace tape::detail
