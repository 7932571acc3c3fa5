#include "kernels/cpu/onednn.h"

#ifdef TAPE_WITH_ONEDNN
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#endif

#include "tape/core/fail.h"

namespace tape::detail::cpu {

#ifdef TAPE_WITH_ONEDNN

OnednnThreads::OnednnThreads(int threads) : previous_(omp_get_max_threads()) { omp_set_num_threads(threads); }
OnednnThreads::~OnednnThreads() { omp_set_num_threads(previous_); }

bool onednn_in_use() { return !baseline_forced(); }

std::string onednn_description() {
  if (!onednn_in_use()) return "portable products";
  return fmt::format("oneDNN {}.{}.{}", dnnl_version()->major, dnnl_version()->minor, dnnl_version()->patch);
}

void onednn_gemm(const Gemm& product, int threads) {
  const OnednnThreads scope(threads);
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
std::string onednn_description() { return "portable products"; }
void onednn_gemm(const Gemm& /*product*/, int /*threads*/) { fail<DeviceError>("this build has no oneDNN"); }

#endif

}  // namespace tape::detail::cpu
