#include "kernels/cpu/parallel.h"

#include <algorithm>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "tape/core/thread_state.h"

namespace tape::detail::cpu {

#ifdef _OPENMP

int available_threads() { return omp_in_parallel() != 0 ? 1 : num_threads(); }

void run_on_threads(std::int64_t count, std::int64_t work, RangeFunction function, const void* context) {
  const int threads = available_threads();
  if (threads == 1) return function(context, 0, count);
  const CallSite* call = this_thread.call;
  std::exception_ptr failure;
  std::int64_t failed_part = count;
  // The team is always whole, because OpenMP runtimes end and restart threads when its size changes.
#pragma omp parallel num_threads(threads)
  {
    const std::int64_t parts =
        std::min({std::int64_t{omp_get_num_threads()}, count, 2 * (work / least_parallel_work)});
    const std::int64_t part = omp_get_thread_num();
    const auto start_of = [&](std::int64_t i) { return i * (count / parts) + std::min(i, count % parts); };
    try {
      const ScopedValue same_call(this_thread.call, call);
      if (part < parts) function(context, start_of(part), start_of(part + 1));
    } catch (...) {
      // The earliest range wins, so that the error is the one that a single thread would meet.
#pragma omp critical(tape_failure)
      if (part < failed_part) {
        failed_part = part;
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

#else

int available_threads() { return 1; }

void run_on_threads(std::int64_t count, std::int64_t /*work*/, RangeFunction function, const void* context) {
  function(context, 0, count);
}

#endif

}  // namespace tape::detail::cpu
