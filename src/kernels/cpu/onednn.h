// oneDNN, where the build has it. Its headers and its version differences stay behind this file.
#pragma once

#include <string>

#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

bool onednn_in_use();
std::string onednn_description();
// float32 only, and only if onednn_in_use().
void onednn_gemm(const Gemm& product, int threads);

}  // namespace tape::detail::cpu
