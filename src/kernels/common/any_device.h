#pragma once

// Marks a function that GPU kernels call too. A constexpr one needs no mark.
#ifdef __CUDACC__
#define TAPE_ANY_DEVICE __host__ __device__
#else
#define TAPE_ANY_DEVICE
#endif
