#include "kernels/cpu/parallel.h"

#include <chrono>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "tape/core/allocator.h"
#include "tape/core/thread_state.h"

namespace tape::detail::cpu {

#ifdef _OPENMP
namespace {

// An OpenMP region waits for its last thread, and on a busy host that wait is a whole time slice. So what
// the regions save and lose is kept in an account. While it is overdrawn this thread runs the same ranges
// in turn, which gives the same bits and lets the other threads fall asleep.
class ThreadingAccount {
 public:
  using Clock = std::chrono::steady_clock;

  bool overdrawn(Clock::time_point now) const { return now < alone_until_; }

  void book(Clock::duration saved, Clock::time_point now) {
    balance_ = std::min<Clock::duration>(balance_ + saved, most_credit);
    if (balance_ >= Clock::duration::zero()) return;
    alone_until_ = now + std::min<Clock::duration>(-balance_ * pause_per_loss, longest_pause);
    balance_ = {};
  }

 private:
  static constexpr std::chrono::milliseconds most_credit{5};
  static constexpr std::chrono::milliseconds longest_pause{500};
  static constexpr int pause_per_loss = 20;

  Clock::duration balance_{};
  Clock::time_point alone_until_{};
};

constinit thread_local ThreadingAccount threading_account;
constinit thread_local bool in_parallel_range = false;

}  // namespace

int available_threads() { return in_parallel_range || omp_in_parallel() != 0 ? 1 : num_threads(); }

void run_on_threads(std::int64_t count, std::int64_t work, RangeFunction function, const void* context) {
  using Clock = ThreadingAccount::Clock;
  const std::int64_t parts = parallel_parts(count, work);
  if (parts == 1) return function(context, 0, count);
  const auto run_part = [&](std::int64_t part) {
    const ScopedValue nested(in_parallel_range, true);
    function(context, part_start(count, parts, part), part_start(count, parts, part + 1));
  };
  const Clock::time_point start = Clock::now();
  if (threading_account.overdrawn(start)) {
    for (std::int64_t part = 0; part < parts; ++part) run_part(part);
    return;
  }

  const CallSite* call = this_thread.call;
  std::exception_ptr failure;
  std::int64_t failed_part = parts;
  Clock::duration first_part_time{};
  // The team is always whole, because OpenMP runtimes end and restart threads when its size changes.
#pragma omp parallel num_threads(num_threads())
  for (std::int64_t part = omp_get_thread_num(); part < parts; part += omp_get_num_threads()) {
    try {
      const ScopedValue same_call(this_thread.call, call);
      const Clock::time_point begun = part == 0 ? Clock::now() : start;
      run_part(part);
      if (part == 0) first_part_time = Clock::now() - begun;
    } catch (...) {
      // The earliest range wins, so that the error is the one that a single thread would meet.
#pragma omp critical(tape_failure)
      if (part < failed_part) {
        failed_part = part;
        failure = std::current_exception();
      }
    }
    settle_live_bytes();
  }
  if (failure) std::rethrow_exception(failure);
  const Clock::time_point end = Clock::now();
  threading_account.book(parts * first_part_time - (end - start), end);
}

#else

int available_threads() { return 1; }

void run_on_threads(std::int64_t count, std::int64_t /*work*/, RangeFunction function, const void* context) {
  function(context, 0, count);
}

#endif

}  // namespace tape::detail::cpu
