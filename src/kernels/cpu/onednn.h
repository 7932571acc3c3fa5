// oneDNN, where the build has it. Its headers and its version differences stay behind this file.
#pragma once

#include <string>

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

bool onednn_in_use();
std::string onednn_description();
// float32 only, and only if onednn_in_use().
void onednn_gemm(const Gemm& product, int threads);
// float32 only. False, with nothing written, where oneDNN is not in use or has no fast code for the problem.
bool onednn_convolve(const ConvProblem& problem, int threads);

// oneDNN takes its thread count from OpenMP's setting, which belongs to the host.
class OnednnThreads : Pinned {
 public:
  explicit OnednnThreads(int threads);
  ~OnednnThreads();

 private:
  int previous_;
};

}  // namespace tape::detail::cpu
