#pragma once

namespace bench {

// The most float32 FLOP a second that so many threads reach, in the widest registers of this processor.
double fma_peak(int threads, double seconds);

}  // namespace bench
