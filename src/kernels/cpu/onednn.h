// oneDNN, where the build has it. Its headers and its version differences stay behind this file.
#pragma once

#include <string>

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

bool onednn_in_use();
std::string onednn_description();
// oneDNN crashes if memory runs out while it generates code. This asks the system whether there is plenty.
bool onednn_has_room();
// float32 only, and only if onednn_in_use() and onednn_has_room().
void onednn_gemm(const Gemm& product, int threads);
// Whether it is in use, on a processor with bfloat16 instructions.
bool onednn_has_bfloat16();
// These two give false, with nothing written, where oneDNN is not in use or has no fast and safe code for the
// problem. Neither takes float64.
bool onednn_bfloat16_gemm(const Gemm& product, int threads);
bool onednn_convolve(const ConvProblem& problem, int threads);

}  // namespace tape::detail::cpu
