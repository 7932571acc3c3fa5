#pragma once

#include <cstdint>

namespace tape::detail::cpu {

// Work is counted in elements copied. Below this much, waking threads costs more than they save.
inline constexpr std::int64_t least_parallel_work = std::int64_t{1} << 16;

using RangeFunction = void (*)(const void* context, std::int64_t first, std::int64_t last);
void run_on_threads(std::int64_t count, std::int64_t work, RangeFunction function, const void* context);

// The threads that a kernel may use from here: 1 inside another parallel region.
int available_threads();

// Calls body(first, last) on disjoint ranges that cover [0, count). `work` is that of the whole range.
// An exception from any thread is thrown again here.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t work, const Body& body) {
  if (count <= 0) return;
  if (count == 1 || work < least_parallel_work) return body(std::int64_t{0}, count);
  const auto call = [](const void* context, std::int64_t first, std::int64_t last) {
    (*static_cast<const Body*>(context))(first, last);
  };
  run_on_threads(count, work, call, &body);
}

}  // namespace tape::detail::cpu
