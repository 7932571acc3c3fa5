#pragma once

#include <cfenv>
#include <cstdint>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace tape::detail::cpu {

// A thread's rounding direction and its treatment of subnormals. Pooled threads keep the mode that they were
// born with, so they must be given their caller's.
class FloatMode {
 public:
  static FloatMode current() {
    FloatMode mode;
#ifdef __SSE2__
    mode.bits_ = _mm_getcsr() & ~unsigned{_MM_EXCEPT_MASK};
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode.bits_));
#else
    mode.bits_ = std::fegetround();
#endif
    return mode;
  }

  // Puts this thread into the mode, and returns the one that it had.
  FloatMode enter() const {
    const FloatMode previous = current();
    if (previous == *this) return previous;
#ifdef __SSE2__
    _mm_setcsr(static_cast<unsigned>(bits_) | _MM_GET_EXCEPTION_STATE());
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(bits_));
#else
    std::fesetround(static_cast<int>(bits_));
#endif
    return previous;
  }

  bool operator==(const FloatMode&) const = default;

 private:
  std::uint64_t bits_ = 0;
};

}  // namespace tape::detail::cpu
