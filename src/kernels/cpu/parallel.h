#pragma once

#include <algorithm>
#include <cstdint>

#include "tape/core/thresholds.h"
#include "tape/detail/arguments.h"

namespace tape::detail::cpu {

// Work is counted in elements copied.
using RangeFunction = void (*)(const void* context, std::int64_t first, std::int64_t last);
void run_on_threads(std::int64_t count, std::int64_t work, RangeFunction function, const void* context);

// The threads that a kernel may use from here: 1 inside another parallel region.
int available_threads();

// How many ranges parallel_for() makes, at most.
inline std::int64_t parallel_parts(std::int64_t count, std::int64_t work) {
  if (work < thresholds.least_parallel_work) return 1;
  return std::min({std::int64_t{available_threads()}, count, 2 * (work / thresholds.least_parallel_work)});
}
inline std::int64_t part_start(std::int64_t count, std::int64_t parts, std::int64_t part) {
  return part * (count / parts) + std::min(part, count % parts);
}

// Calls body(first, last) on disjoint ranges that cover [0, count). `work` is that of the whole range.
// An exception from any thread is thrown again here.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t work, const Body& body) {
  if (count <= 0) return;
  if (count == 1 || work < thresholds.least_parallel_work) return body(std::int64_t{0}, count);
  const auto call = [](const void* context, std::int64_t first, std::int64_t last) {
    (*static_cast<const Body*>(context))(first, last);
  };
  run_on_threads(count, work, call, &body);
}

// Readies this thread's OpenMP team for a library that opens regions of its own, and then puts the host's
// settings back. Such a library divides its work by the count that it asks for, so that must be granted.
class LibraryTeam : Pinned {
 public:
  explicit LibraryTeam(int wanted);
  ~LibraryTeam();
  int size() const { return size_; }

 private:
  int size_ = 1;
  int host_threads_, host_dynamic_;
  bool lent_float_mode_ = false;
};

}  // namespace tape::detail::cpu
