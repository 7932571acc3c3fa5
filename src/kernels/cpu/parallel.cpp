#include "kernels/cpu/parallel.h"

#include <chrono>
#include <exception>
#include <optional>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "kernels/cpu/float_mode.h"
#include "tape/core/allocator.h"
#include "tape/core/fork.h"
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
    // A quiet host stalls now and then too, so only a loss that soon recurs brings a pause.
    const bool recurs = now < alone_until_ + longest_pause;
    alone_until_ = now + std::min<Clock::duration>(-balance_ * (recurs ? pause_per_loss : 0), longest_pause);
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
constinit thread_local std::uint64_t team_generation = 0;  // of the process in which this thread led a team
constinit thread_local std::optional<FloatMode> own_float_mode;  // while a LibraryTeam has lent another

// In a forked child, GNU OpenMP would wait for the team that stayed in the parent. LLVM's starts a new one.
bool has_lost_team() {
#ifdef KMP_VERSION_MAJOR
  return false;
#else
  return team_generation != 0 && team_generation != process_generation();
#endif
}

}  // namespace

int available_threads() {
  return in_parallel_range || omp_in_parallel() != 0 || has_lost_team() ? 1 : num_threads();
}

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
  const FloatMode float_mode = FloatMode::current();
  team_generation = process_generation();
  // The team is always whole, because OpenMP runtimes end and restart threads when its size changes.
#pragma omp parallel num_threads(num_threads())
  for (std::int64_t part = omp_get_thread_num(); part < parts; part += omp_get_num_threads()) {
    const FloatMode own_mode = float_mode.enter();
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
    own_mode.enter();
    settle_live_bytes();
  }
  if (failure) std::rethrow_exception(failure);
  const Clock::time_point end = Clock::now();
  threading_account.book(parts * first_part_time - (end - start), end);
}

// Only a region can tell what the runtime grants. Without dynamic adjustment, the next ones get the same.
LibraryTeam::LibraryTeam(int wanted)
    : host_threads_(omp_get_max_threads()), host_dynamic_(omp_get_dynamic()) {
  omp_set_dynamic(0);
  if (wanted > 1) {
    const FloatMode float_mode = FloatMode::current();
    team_generation = process_generation();
    bool lent = false;
#pragma omp parallel num_threads(wanted) reduction(|| : lent)
    {
      if (omp_get_thread_num() == 0) size_ = omp_get_num_threads();
      if (const FloatMode own = float_mode.enter(); own != float_mode) own_float_mode = own;
      lent = own_float_mode.has_value();
    }
    lent_float_mode_ = lent;
  }
  omp_set_num_threads(size_);
}

LibraryTeam::~LibraryTeam() {
  if (lent_float_mode_) {
#pragma omp parallel num_threads(size_)
    if (own_float_mode) std::exchange(own_float_mode, std::nullopt)->enter();
  }
  omp_set_num_threads(host_threads_);
  omp_set_dynamic(host_dynamic_);
}

#else

int available_threads() { return 1; }

void run_on_threads(std::int64_t count, std::int64_t /*work*/, RangeFunction function, const void* context) {
  function(context, 0, count);
}

#endif

}  // namespace tape::detail::cpu
