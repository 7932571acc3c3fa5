#include "kernels/cpu/onednn.h"

#ifdef TAPE_WITH_ONEDNN
#include <oneapi/dnnl/dnnl.h>
#include <sys/mman.h>
#endif

#include "kernels/cpu/parallel.h"
#include "tape/core/fail.h"
#include "tape/core/fork.h"

namespace tape::detail::cpu {

#ifdef TAPE_WITH_ONEDNN

// A build on another runtime would start threads that we cannot count, or put into the caller's mode.
bool onednn_in_use() {
  constexpr unsigned runtime = DNNL_CPU_THREADING_RUNTIME;
  return (runtime == DNNL_RUNTIME_OMP || runtime == DNNL_RUNTIME_SEQ) && !baseline_forced();
}

std::string onednn_description() {
  if (!onednn_in_use()) return "portable products";
  return fmt::format("oneDNN {}.{}.{}", dnnl_version()->major, dnnl_version()->minor, dnnl_version()->patch);
}

bool onednn_has_room() {
  constexpr std::size_t plenty = std::size_t{64} << 20;
  void* room = mmap(nullptr, plenty, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, plenty) == 0;
}

void onednn_gemm(const Gemm& product, int threads) {
  const ForkBarrier barrier;
  const LibraryTeam team(threads);
  const MatrixOperand& a = product.a;
  const MatrixOperand& b = product.b;
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', product.m, product.n, product.k, 1,
                 reinterpret_cast<const float*>(a.data), a.leading, reinterpret_cast<const float*>(b.data),
                 b.leading, 0, reinterpret_cast<float*>(product.out), product.out_leading);
  if (status == dnnl_out_of_memory) fail<OutOfMemory>("oneDNN ran out of memory");
  if (status != dnnl_success)
    fail<DeviceError>("oneDNN's product failed with status {}", static_cast<int>(status));
}

#else

bool onednn_in_use() { return false; }
bool onednn_has_room() { return false; }
std::string onednn_description() { return "portable products"; }
void onednn_gemm(const Gemm& /*product*/, int /*threads*/) { fail<DeviceError>("this build has no oneDNN"); }

#endif

}  // namespace tape::detail::cpu
