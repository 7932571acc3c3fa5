#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

#include "tape/core/cpu_share.h"

namespace tape::detail {

CpuSet allowed_cpus() {
  CpuSet cpus;
#ifdef _OPENMP
  // A runtime that binds threads has bound this one already, so only its places still tell.
  for (int place = 0; omp_get_proc_bind() != omp_proc_bind_false && place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) cpus.set(id % cpus.size());
  }
  if (cpus.any()) return cpus;
#endif
#ifdef __linux__
  if (cpu_set_t mask; sched_getaffinity(0, sizeof mask, &mask) == 0) {
    for (std::size_t id = 0; id < cpus.size(); ++id) cpus[id] = CPU_ISSET(id, &mask);
    return cpus;
  }
#endif
  for (std::size_t id = 0, count = std::thread::hardware_concurrency(); id < count; ++id)
    cpus.set(id % cpus.size());
  return cpus;
}

}  // namespace tape::detail
