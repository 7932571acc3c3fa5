#include "kernels/cpu/cpu_backend.h"

#include <cstring>

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "tape/core/allocator.h"

namespace tape::detail::cpu {

std::string CpuBackend::description() {
  return std::string("CPU: ") + simd().name + ", " + simd().eigen_version +
         (simd().has_libmvec ? ", libmvec, " : ", ") + onednn_description();
}

Storage* CpuBackend::allocate(std::int64_t bytes) { return allocate_host_storage(bytes); }
MemoryStats CpuBackend::memory_stats() { return host_memory_stats(); }
void CpuBackend::reset_peak_memory() { reset_host_peak(); }
void CpuBackend::release_cached_memory() { release_host_cache(); }

void CpuBackend::upload(const void* host, const View& out) {
  if (out.size > thresholds.copy_tile_elements)
    return copy(View(out.with(out.dtype), const_cast<void*>(host)), out);
  if (out.size > 0) std::memcpy(out.data, host, out.bytes());
}

void CpuBackend::download(const View& x, DType dtype, void* host) { copy(x, View(x.with(dtype), host)); }

void CpuBackend::ramp(std::int64_t start, std::int64_t step, const View& out) {
  // Unsigned, because the products may wrap on the way to values that fit.
  auto* values = out.as<std::uint64_t>();
  parallel_for(out.size, out.size, [=](std::int64_t first, std::int64_t last) {
    simd().write_ramp(start + static_cast<std::uint64_t>(first) * step, step, last - first, values + first);
  });
}

}  // namespace tape::detail::cpu
